/* Follows blocks that lie end to end.
 *
 * The heap is live, so the header that a block pointed to may have been merged away and overwritten
 * by the time it is read. At such a break the walk reads its last few blocks afresh, to find the
 * one that now covers the place. Failing that, it looks for the next place where several blocks in
 * a row agree, and what it steps over is counted as unwalked. Every step moves forward or spends
 * from a budget, so a walk always ends. */
#include "walk.h"

/* A free block keeps its header and list links, so the pages under them stay. */
#define FREE_BLOCK_HEAD 48
#define BLOCKS_TO_AGREE 4
#define FILLS_PER_SEARCH 256

static bool starts_a_run(const struct chain *chain, uint64_t at)
{
    struct chain_block block;

    for (int i = 0; i < BLOCKS_TO_AGREE && at < chain->limit; i++, at += block.size) {
        if (!chain->read_block(chain->context, at, &block))
            return false;
    }
    return true;
}

/* Data can look like headers that lead far away, so the reads spent here are rationed. */
static uint64_t find_next_run(struct reader *reader, const struct chain *chain, uint64_t at)
{
    uint64_t last_fill = reader->fills + FILLS_PER_SEARCH;

    for (; at < chain->limit && reader->fills < last_fill; at += GRAIN) {
        if (at % HEAP_PAGE_BYTES == 0 && !reader->backing.file)
            at = reader_skip_absent(reader, at, chain->limit);
        if (at >= chain->limit)
            break;
        if (reader->met_swap && reader_page_state(reader, at) == PAGE_SWAPPED)
            at = align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES - GRAIN;
        else if (starts_a_run(chain, at))
            return at;
    }
    return chain->limit;
}

/* What is left, from `at` on, of a recent block that has since grown over that place. */
static bool find_merged(const struct chain *chain, const uint64_t *recent, uint64_t at,
                        struct chain_block *block)
{
    for (int i = 0; i < RECENT_BLOCKS; i++) {
        if (recent[i] && chain->read_block(chain->context, recent[i], block) &&
            recent[i] + block->size > at) {
            block->size -= at - recent[i];
            return true;
        }
    }
    return false;
}

void chain_count_free(struct heap_draft *draft, struct tally *tally, uint64_t at, uint64_t size)
{
    uint64_t page = align_up(at, HEAP_PAGE_BYTES);

    draft_add_free(draft, tally, at, size);
    if (page - at < FREE_BLOCK_HEAD && page + HEAP_PAGE_BYTES <= at + size)
        tally_hold(tally, page, page + 1);
}

void chain_count_unused(struct heap_draft *draft, struct tally *tally, uint64_t at,
                        struct chain_block block)
{
    if (block.state == BLOCK_FREE) {
        chain_count_free(draft, tally, at, block.size);
    } else if (block.state == BLOCK_UNWALKED) {
        draft->summary.unwalked_bytes += (int64_t)block.size;
        tally_cover(tally, at, at + block.size);
    } else {
        draft->summary.overhead_bytes += (int64_t)block.size;
        tally_cover(tally, at, at + block.size);
    }
}

static struct chain_block recover(struct reader *reader, const struct chain *chain,
                                  const uint64_t *recent, uint64_t at, struct heap_summary *summary)
{
    struct chain_block block;

    if (chain->read_block(chain->context, at, &block) || find_merged(chain, recent, at, &block)) {
        summary->changing = true;
        return block;
    }
    return (struct chain_block){find_next_run(reader, chain, at + GRAIN) - at, BLOCK_UNWALKED};
}

struct chain_block chain_pass_break(struct reader *reader, struct chain chain,
                                    struct chain_history *history, uint64_t at,
                                    struct heap_summary *summary)
{
    uint64_t fills_before = reader->fills;

    reader_forget(reader);
    if (chain.ends_early && chain.ends_early(chain.context, at))
        return (struct chain_block){0};

    struct chain_block block = history->fills_left
                                   ? recover(reader, &chain, history->recent, at, summary)
                                   : (struct chain_block){chain.limit - at, BLOCK_UNWALKED};

    history->fills_left -= MIN(history->fills_left, reader->fills - fills_before);
    return block;
}
