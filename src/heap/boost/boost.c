/* Boost.Interprocess segments that use rbtree_best_fit.
 *
 * A segment has no magic number. It is recognised by its manager's size field, which must lead to
 * an end block whose own size is the distance back to the first block. */
#include "../walk.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"

#include <inttypes.h>
#include <sys/mman.h>

#define BLOCK_HEADER 16 /* the previous block's size if that one is free, then its own */
#define BLOCK_SIZE_FIELD 8
#define BLOCK_MIN 48
#define BLOCK_ALLOCATED (1ULL << 63)
#define BLOCK_PREVIOUS_ALLOCATED (1ULL << 62)
#define BLOCK_GRAINS (BLOCK_PREVIOUS_ALLOCATED - 1)

#define MAX_EXTRA_HEADER 2048
#define MAX_SEGMENTS 1024
#define QUICK_SEARCH_PAGES 4096

#define CHAINBASE_MAGIC "CHAINB01"
#define CHAINBASE_MANAGER 1024

extern const struct heap_walker boost_walker;

/* Managed files and shared memory, chainbase, and a buffer of the program's own. */
static const uint64_t manager_offsets[] = {16, CHAINBASE_MANAGER, 0};
/* mutex_family and null_mutex_family. */
static const uint64_t mutex_sizes[] = {40, 0};

/* What follows the mutex. */
struct manager {
    uint64_t free_count, free_tree[3], extra_header, allocated, size;
};

struct segment {
    uint64_t start; /* of its first page */
    uint64_t manager, first_block, end_block, end;
};

struct boost_search {
    struct walk *walk;
    struct table files; /* those already walked */
    size_t count;
};

struct segment_walk {
    struct reader *reader;
    const struct segment *segment;
};

enum recognition {
    NO_SEGMENT,
    SEGMENT,
    SEGMENT_WITHOUT_END,
};

static bool read_manager(struct reader *reader, uint64_t address, struct manager *manager)
{
    const struct manager *found = reader_peek(reader, address, sizeof(*found));

    if (found)
        *manager = *found;
    return found;
}

static enum recognition recognise_at(struct reader *reader, uint64_t address, uint64_t mutex_size,
                                     uint64_t limit, struct segment *segment)
{
    struct manager manager;

    if (!read_manager(reader, address + mutex_size, &manager) || manager.extra_header % 8 ||
        manager.extra_header > MAX_EXTRA_HEADER || manager.size > BLOCK_GRAINS ||
        manager.size < BLOCK_MIN)
        return NO_SEGMENT;
    segment->manager = address + mutex_size;
    segment->first_block =
        align_up(segment->manager + sizeof(manager) + manager.extra_header, GRAIN);
    segment->end = address + manager.size;
    segment->end_block = align_down(segment->end, GRAIN) - BLOCK_HEADER;
    if (segment->end_block < segment->first_block + BLOCK_MIN)
        return NO_SEGMENT;

    /* The first block and the end block each give the distance to the other. */
    uint64_t grains = (segment->end_block - segment->first_block) / GRAIN;

    if (reader_word(reader, segment->first_block) != grains ||
        !(reader_word(reader, segment->first_block + BLOCK_SIZE_FIELD) & BLOCK_PREVIOUS_ALLOCATED))
        return NO_SEGMENT;
    if (segment->end > limit)
        return SEGMENT_WITHOUT_END;

    uint64_t field = reader_word(reader, segment->end_block + BLOCK_SIZE_FIELD);

    return (field & ~BLOCK_PREVIOUS_ALLOCATED) == (BLOCK_ALLOCATED | grains) ? SEGMENT
                                                                             : SEGMENT_WITHOUT_END;
}

static enum recognition recognise(struct reader *reader, uint64_t page, uint64_t limit,
                                  struct segment *segment)
{
    segment->start = page;
    /* One read for all the places. A file may be shorter than this. */
    reader_peek(reader, page, CHAINBASE_MANAGER + 256);
    for (size_t i = 0; i < ARRAY_SIZE(manager_offsets); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(mutex_sizes); j++) {
            enum recognition found =
                recognise_at(reader, page + manager_offsets[i], mutex_sizes[j], limit, segment);

            if (found != NO_SEGMENT)
                return found;
        }
    }
    return NO_SEGMENT;
}

static __always_inline bool read_block(void *context, uint64_t at, struct chain_block *block)
{
    const struct segment_walk *state = context;
    uint64_t field = reader_word(state->reader, at + BLOCK_SIZE_FIELD);
    uint64_t grains = field & BLOCK_GRAINS;

    if (grains < BLOCK_MIN / GRAIN || grains > (state->segment->end_block - at) / GRAIN)
        return false;

    const uint64_t *next = reader_peek(state->reader, at + grains * GRAIN, BLOCK_HEADER);

    *block =
        (struct chain_block){grains * GRAIN, field & BLOCK_ALLOCATED ? BLOCK_USED : BLOCK_FREE};
    if (!next)
        return false;
    if (block->state == BLOCK_USED)
        return next[1] & BLOCK_PREVIOUS_ALLOCATED;
    return !(next[1] & BLOCK_PREVIOUS_ALLOCATED) && next[0] == grains;
}

static void attempt_walk(struct walk *walk, const struct segment *segment, struct heap_draft *draft)
{
    struct reader *reader = &walk->reader;
    struct heap_summary *summary = &draft->summary;
    struct segment_walk state = {reader, segment};
    struct chain chain = {segment->first_block, segment->end_block, &state,
                          .read_block = read_block};
    struct manager before = {0}, after = {0};
    struct tally tally;

    reader_forget(reader);
    read_manager(reader, segment->manager, &before);
    reader_begin_step(reader, "Walking a Boost segment", segment->end - segment->start);
    tally_init(&tally, segment->first_block, segment->end_block + BLOCK_HEADER, "segment");
    chain_walk(walk, chain, draft, &tally);
    tally_cover(&tally, segment->end_block, segment->end_block + BLOCK_HEADER);
    vec_push(&draft->tallies, tally);
    reader_forget(reader);
    read_manager(reader, segment->manager, &after);

    /* get_free_memory() counts all from the end block on as free. */
    summary->free_bytes += (int64_t)(segment->end - segment->end_block);
    summary->overhead_bytes = (int64_t)(segment->first_block - segment->start);
    summary->changing |= memcmp(&before, &after, sizeof(before)) != 0;
    summary->drift_bytes =
        (int64_t)MIN(distance(after.allocated, summary->used_bytes), segment->end - segment->start);
}

static bool is_chainbase(struct reader *reader, uint64_t page)
{
    const char *start = reader_peek(reader, page, 16);

    return start && memcmp(start, CHAINBASE_MAGIC, 8) == 0;
}

static void walk_segment(struct walk *walk, const struct segment *segment, const char *name)
{
    struct heap_draft draft = {0};
    int attempt = 0;

    do {
        draft_release(&draft);
        draft_init(&draft, &boost_walker.kind, name, walk->options);
        attempt_walk(walk, segment, &draft);
    } while (walk_should_retry(walk, &draft, ++attempt));
    /* The flag is set for as long as the database is open, so it says nothing of a process. */
    if (walk->source->is_file && !draft.summary.unwalked_bytes && !draft.summary.drift_bytes &&
        is_chainbase(&walk->reader, segment->start) &&
        (reader_word(&walk->reader, segment->start + 8) & 0xff))
        draft.summary.note = "chainbase has marked it dirty: it is in use or was not closed "
                             "cleanly, and may be out of date";
    walk_finish(walk, &draft);
    draft_release(&draft);
}

/* The size of the segment that starts on this page, or 0. */
static uint64_t try_page(struct boost_search *search, uint64_t page, uint64_t limit,
                         const char *name)
{
    struct walk *walk = search->walk;
    struct segment segment;

    if (search->count > MAX_SEGMENTS)
        return 0;

    enum recognition found = recognise(&walk->reader, page, limit, &segment);

    if (found == NO_SEGMENT && !is_chainbase(&walk->reader, page))
        return 0;

    AUTO_FREE char *anonymous = name ? NULL : mem_printf("anonymous memory at 0x%" PRIx64, page);
    uint64_t size = found == NO_SEGMENT ? 0 : segment.end - page;

    name = name ? name : anonymous;
    if (++search->count > MAX_SEGMENTS)
        walk_refuse(walk, "only the first %d Boost segments were walked", MAX_SEGMENTS);
    else if (found == NO_SEGMENT && !anonymous)
        walk_refuse(walk,
                    "%s is a chainbase database whose segment is damaged or has an unknown "
                    "layout",
                    name);
    else if (found == SEGMENT_WITHOUT_END && !anonymous)
        walk_refuse(walk,
                    "%s starts a Boost segment of %s, but lacks its end: it has been cut "
                    "short or damaged",
                    name, size_text((int64_t)size).text);
    else if (found == SEGMENT && size > walk->bytes_left)
        walk_refuse(walk, "%s is a Boost segment of %s, and at most %s can be walked", name,
                    size_text((int64_t)size).text, size_text(WALK_MAX_BYTES).text);
    else if (found == SEGMENT)
        walk_segment(walk, &segment, name);
    return found == SEGMENT ? size : 0;
}

static uint64_t probe_anonymous(void *context, uint64_t page, uint64_t limit)
{
    struct boost_search *search = context;
    struct reader *reader = &search->walk->reader;
    const char *step = reader->step;
    uint64_t done = reader->done, total = reader->total;
    uint64_t size = try_page(search, page, limit, NULL);

    reader_begin_step(reader, step, total);
    reader->done = done;
    return size;
}

/* mprotect and madvise split a mapping. */
static uint64_t file_run_end(const struct vma_list *maps, const struct vma *vma)
{
    while (vma < vec_last(&maps->vmas) && vma[1].start == vma->end && vma[1].inode == vma->inode &&
           vma[1].offset == vma->offset + (vma->end - vma->start))
        vma++;
    return vma->end;
}

static bool may_hold_segment(struct walk *walk, const struct vma *vma)
{
    struct segment segment;

    if (!(vma->prot & PROT_READ) || (vma->prot & PROT_EXEC) || vma_is_private_anonymous(vma) ||
        !(vma->shared || (vma->inode && !vma->offset)))
        return false;
    if (!walk->options->search_files &&
        reader_page_state(&walk->reader, vma->start) != PAGE_RESIDENT)
        return false;
    return reader_peek(&walk->reader, vma->start, HEAP_PAGE_BYTES) &&
           (recognise(&walk->reader, vma->start, vma->start, &segment) != NO_SEGMENT ||
            is_chainbase(&walk->reader, vma->start));
}

/* Read through the file, a segment can be followed past the mapping when another process has grown
 * it, and over pages that only other processes have touched. */
static void try_mapped_file(struct boost_search *search, const struct vma *vma)
{
    struct walk *walk = search->walk;
    const struct heap_source *source = walk->source;
    const uint64_t identity[] = {vma->device, vma->inode, vma->offset};
    uint64_t key = hash_bytes(0, identity, sizeof(identity));

    if ((vma->shared && table_get(&search->files, key)) || !may_hold_segment(walk, vma))
        return;

    struct backing backing = {
        source->open_mapped ? source->open_mapped(source->context, vma) : NULL, vma->start,
        file_run_end(source->maps, vma), vma->offset, vma->shared};

    reader_set_backing(&walk->reader, backing);
    if (try_page(search, vma->start, backing.file ? UINT64_MAX : backing.mapped_end, vma->path) &&
        vma->shared)
        table_put(&search->files, key, search);
    reader_set_backing(&walk->reader, (struct backing){0});
}

static void walk_boost(struct walk *walk)
{
    struct boost_search state = {.walk = walk};
    struct search search = {.step = "Looking for Boost segments",
                            .page_budget = QUICK_SEARCH_PAGES,
                            .context = &state,
                            .probe = probe_anonymous};

    if (walk->source->is_file) {
        const struct vma *file = walk->source->maps->vmas.items;

        try_page(&state, 0, file->end, file->path);
        return;
    }
    vec_for_each (vma, &walk->source->maps->vmas)
        try_mapped_file(&state, vma);
    table_release(&state.files);
    /* managed_heap_memory takes its buffer from malloc. */
    vec_for_each (range, &walk->set->malloc_ranges)
        vec_push(&search.hints, *range);
    search_hint_previous(&search, walk, &boost_walker.kind);
    search_run(walk, &search);
}

const struct heap_walker boost_walker = {
    .kind.name = "boost-rbtree",
    .kind.has_many = true,
    .kind.has_offsets = true,
    .kind.rounding = {.header = BLOCK_SIZE_FIELD, .step = GRAIN, .least = BLOCK_MIN},
    .kind.payload_offset = BLOCK_HEADER,
    .kind.title = "Boost segment in ",
    .kind.reclaimable.after = " is whole free pages, which Boost never gives back. Use "
                              "shrink_to_fit, or copy the data to a new segment.",
    .in_process = "Boost segment",
    .in_file = "a Boost.Interprocess rbtree_best_fit segment or a chainbase database",
    .walk_all = walk_boost,
};
