/* What the walkers share. A new kind of heap is a folder that defines NAME_walker, and one line
 * in registry.c. */
#pragma once

#include "tally.h"

/* All the heaps of one walk together. It bounds the page arrays, whatever a header claims. */
#define WALK_MAX_BYTES (1ULL << 40)
#define WALK_ATTEMPTS 3
/* By default no allocator gives a block a mapping of less. */
#define LIKELY_MAPPING_BYTES (128 << 10)

typedef VEC(struct heap_range) range_list;

struct walk {
    struct reader reader;
    const struct heap_source *source;
    const struct heap_walk_options *options;
    struct heap_set *set;
    range_list arenas; /* walked memory in which no other heap need be looked for */
    uint64_t bytes_left;
};

struct heap_walker {
    struct heap_kind kind;
    /* For "process 1 has no ..." and "FILE is not ...". NULL if it does not walk files. */
    const char *in_process, *in_file;
    /* Adds every heap of its kind to the set, or a refusal for one that it cannot read. */
    void (*walk_all)(struct walk *walk);
    const struct home_walker *home; /* in its place, for heaps whose roots are a file's variables */
    const struct memory_owner *owner; /* claims a heap that is no malloc's; may be NULL */
};

/* In the order in which they run, and ending in NULL. */
extern const struct heap_walker *const heap_walkers[];
/* The heap of an allocator that has no walker, as far as its tracked blocks show it. */
extern const struct heap_kind tracked_heap_kind;

/* Runs every walker. Returns 0 or -errno. */
int heap_walk_source(const struct heap_source *source, const struct heap_walk_options *options,
                     struct heap_set **out);

__attribute__((format(printf, 2, 3))) void walk_refuse(struct walk *walk, const char *format, ...);
/* Whether a changing heap hid so much from this attempt that another is worth its cost. */
bool walk_should_retry(const struct walk *walk, const struct heap_draft *draft, int attempt);
/* Notes what the reader of the figures should know, and adds the heap to the set. */
void walk_finish(struct walk *walk, struct heap_draft *draft);

int compare_ranges(const void *left, const void *right);

/* Chains: blocks that lie end to end, each giving its size (chain.c) */

/* The blocks of a chain start and end on multiples of this. */
#define GRAIN 16
#define RECENT_BLOCKS 8
#define SPARE_FILLS 4096

enum block_state {
    BLOCK_USED,
    BLOCK_FREE,
    BLOCK_OVERHEAD,
    BLOCK_UNWALKED,
};

struct chain_block {
    uint64_t size;
    enum block_state state;
};

struct chain {
    uint64_t first, limit; /* no block starts at or after the limit */
    void *context;
    /* False unless the block agrees with its successor. It ends within the tally. */
    bool (*read_block)(void *context, uint64_t at, struct chain_block *block);
    /* Both may be NULL. A block that looks used may yet turn out to be free. */
    void (*saw_used)(void *context, uint64_t at, uint64_t size);
    bool (*ends_early)(void *context, uint64_t at); /* asked at a break */
};

/* What it takes to get past a break. */
struct chain_history {
    uint64_t recent[RECENT_BLOCKS];
    uint64_t fills_left;
};

/* What to count at a break; of no size if the chain ends there. */
struct chain_block chain_pass_break(struct reader *reader, struct chain chain,
                                    struct chain_history *history, uint64_t at,
                                    struct heap_summary *summary);
void chain_count_unused(struct heap_draft *draft, struct tally *tally, uint64_t at,
                        struct chain_block block);
void chain_count_free(struct heap_draft *draft, struct tally *tally, uint64_t at, uint64_t size);

/* Counts the blocks, stepping over breaks. Returns where the last one ends. Inline, so that the
 * chain's functions are too: calls would take as long as the rest. */
static __always_inline uint64_t chain_walk(struct walk *walk, struct chain chain,
                                           struct heap_draft *draft, struct tally *tally)
{
    struct reader *reader = &walk->reader;
    struct chain_history history = {.fills_left = SPARE_FILLS +
                                                  (tally->end - tally->start) / HEAP_PAGE_BYTES};
    uint64_t at = chain.first;

    for (uint64_t count = 0; at < chain.limit && !reader->failure; count++) {
        struct chain_block block;

        if (chain.read_block(chain.context, at, &block))
            history.recent[count % RECENT_BLOCKS] = at;
        else
            block = chain_pass_break(reader, chain, &history, at, &draft->summary);
        if (!block.size)
            break;
        if (block.state == BLOCK_USED) {
            draft_add_used(draft, tally, at, block.size);
            if (chain.saw_used)
                chain.saw_used(chain.context, at, block.size);
        } else {
            chain_count_unused(draft, tally, at, block);
        }
        reader->done += block.size;
        at += block.size;
    }
    return at;
}

/* Searches: for what starts on some page of anonymous memory (search.c) */

struct search {
    const char *step;
    range_list hints;     /* their starts are tried first */
    uint64_t page_budget; /* of resident pages, beyond the hints and the starts of mappings */
    void *context;
    /* The size of what starts on this page and ends by `limit`, or 0. */
    uint64_t (*probe)(void *context, uint64_t page, uint64_t limit);
    bool (*is_done)(void *context); /* may be NULL */
};

/* Adds the regions of the previous walk's heaps of this kind. */
void search_hint_previous(struct search *search, const struct walk *walk,
                          const struct heap_kind *kind);
/* Frees the hints. */
void search_run(struct walk *walk, struct search *search);
/* The end of the run of private anonymous mappings that starts with `vma`. */
uint64_t anonymous_run_end(const struct vma_list *maps, const struct vma *vma);
