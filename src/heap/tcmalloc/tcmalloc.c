#include "tcmalloc.h"

#include "../homes.h"

#include "nmtbpf/base/text.h"

#define VERSION_PREFIX "gperftools 2."

extern const struct heap_walker tcmalloc_walker;

struct tcmalloc_notes {
    struct tcmalloc_roots roots;
    char version[32]; /* "gperftools 2.10", or empty */
};

_Static_assert(sizeof(struct tcmalloc_notes) <= HOME_NOTES_BYTES, "the notes fit");

/* Nothing lists the metadata, so this is the pages that the walk was led to. */
static void add_metadata(struct tcmalloc_heap *heap)
{
    struct heap_range run = {0};

    vec_sort(&heap->metadata, compare_ranges);
    vec_for_each (range, &heap->metadata) {
        uint64_t start = align_down(range->start, HEAP_PAGE_BYTES);

        if (start > run.end) {
            slab_heap_add_piece(heap->slabs, PIECE_OVERHEAD, run.start, run.end - run.start);
            run.start = start;
        }
        run.end = MAX(run.end, align_up(range->end, HEAP_PAGE_BYTES));
    }
    slab_heap_add_piece(heap->slabs, PIECE_OVERHEAD, run.start, run.end - run.start);
}

static void walk_heap(struct tcmalloc_heap *heap)
{
    struct reader *reader = &heap->walk->reader;
    struct heap_summary *summary = slab_heap_summary(heap->slabs);
    struct page_heap_stats before = {0}, after = {0};

    reader_copy(reader, heap->roots->stats, &before, sizeof(before));
    reader->met_swap = false;
    reader_begin_step(reader, "Walking tcmalloc's heap", before.system_bytes);

    uint64_t span_bytes = tcmalloc_add_spans(heap);
    bool spans_met_swap = reader->met_swap;

    reader->met_swap = false;
    tcmalloc_free_cached(heap);
    if (spans_met_swap && span_bytes < before.system_bytes)
        summary->note =
            "a part of its page map is in swap and was left there, so blocks are missing";
    else if (reader->met_swap && !spans_met_swap)
        summary->note = "some of its caches are in swap and were left there, so they count as used";
    reader->met_swap |= spans_met_swap;
    add_metadata(heap);
    reader_copy(reader, heap->roots->stats, &after, sizeof(after));
    summary->changing |= memcmp(&before, &after, sizeof(before)) != 0;
    summary->drift_bytes = (int64_t)MIN(distance(span_bytes, before.system_bytes), WALK_MAX_BYTES);
    slab_heap_finish(heap->slabs);
}

static void walk_tcmalloc(struct walk *walk, const struct heap_home *home)
{
    struct tcmalloc_notes *notes = home->notes;
    struct tcmalloc_heap heap = {.walk = walk, .roots = &notes->roots};

    walk->reader.met_swap = false;
    if (tcmalloc_find_roots(&heap)) {
        heap.slabs = slab_heap_create(walk, &tcmalloc_walker.kind, home->name);
        walk_heap(&heap);
        slab_heap_destroy(heap.slabs);
        vec_free(&heap.metadata);
        vec_free(&heap.rough.spans);
    } else if (walk->reader.met_swap) {
        walk_refuse(walk, "tcmalloc's heap was not walked, to leave its pages in swap");
    } else {
        walk_refuse(walk,
                    "the tcmalloc in %s (%s) is damaged or has an unknown layout, so its heap was "
                    "not walked; gperftools 2.9 to 2.18 are known, without TCMALLOC_SMALL_BUT_SLOW",
                    home->name, *notes->version ? notes->version : "version unknown");
    }
    walk->reader.met_swap = false;
}

static bool holds_tcmalloc(struct home_file *file, const struct heap_home *home)
{
    struct tcmalloc_notes *notes = home->notes;

    if (!home_find_text(file, "Bytes in transfer cache freelist"))
        return false;

    uint64_t version = home_find_text(file, VERSION_PREFIX);

    notes->roots.data = home->data;
    if (version)
        elf_file_read(home_elf(file), version, notes->version, sizeof(notes->version) - 1);
    return true;
}

const struct heap_walker tcmalloc_walker = {
    .kind.name = "tcmalloc",
    .kind.allocator = "tcmalloc",
    .kind.has_many = true,
    .kind.own_class = "MallocExtension",
    .kind.title = "tcmalloc in ",
    /* Classes are merged where a span would hold as many of either. */
    .kind.rounding = {.step = 16, .least = 8, .classes_per_doubling = 8, .error = 0.1},
    .kind.reclaimable = {"ReleaseFreeMemory would return ",
                         " that is free and still resident. Call "
                         "MallocExtension_ReleaseFreeMemory() after freeing in bulk, or set "
                         "TCMALLOC_AGGRESSIVE_DECOMMIT=true."},
    .kind.fragmentation_caveat = " ReleaseFreeMemory returns only spans that are wholly free.",
    .in_process = "heap of tcmalloc",
    .home = &(const struct home_walker){holds_tcmalloc, walk_tcmalloc},
};
