/* The kernel merges neighbouring anonymous mappings, so an mmapped chunk or a segment may start on
 * any page of one. The likely places are tried first, then the resident pages that remain. */
#include "walk.h"

#include <sys/mman.h>

/* Asking whether a page is resident is this much cheaper than reading it. */
#define STATES_PER_READ 64
/* The parts of the address space take turns in stripes of this size. */
#define STRIPE_BYTES (2ULL << 20)

uint64_t anonymous_run_end(const struct vma_list *maps, const struct vma *vma)
{
    while (vma < vec_last(&maps->vmas) && vma[1].start == vma->end &&
           vma_is_private_anonymous(&vma[1]))
        vma++;
    return vma->end;
}

void search_hint_previous(struct search *search, const struct walk *walk,
                          const struct heap_kind *kind)
{
    if (!walk->options->previous)
        return;
    vec_for_each (heap, &walk->options->previous->heaps) {
        for (size_t i = 0; heap->kind == kind && i < heap->region_count; i++)
            vec_push(&search->hints, (struct heap_range){.start = heap->regions[i].start});
    }
}

/* The runs of anonymous memory, less the arenas. */
static range_list list_candidates(struct walk *walk)
{
    const struct vma_list *maps = walk->source->maps;
    range_list gaps = {0};
    uint64_t at = 0;
    size_t next = 0;

    vec_sort(&walk->arenas, compare_ranges);
    vec_for_each (vma, &maps->vmas) {
        if (vma->end <= at || !vma_is_private_anonymous(vma))
            continue;

        uint64_t end = anonymous_run_end(maps, vma);

        at = MAX(at, vma->start);
        for (; next < walk->arenas.count && walk->arenas.items[next].start < end; next++) {
            if (at < walk->arenas.items[next].start)
                vec_push(&gaps, (struct heap_range){at, walk->arenas.items[next].start});
            at = MAX(at, walk->arenas.items[next].end);
        }
        if (at < end)
            vec_push(&gaps, (struct heap_range){at, end});
        at = MAX(at, end);
    }
    return gaps;
}

/* Steps over whatever lies end to end from `at`. */
static uint64_t probe_from(struct walk *walk, const struct search *search, uint64_t at,
                           uint64_t limit)
{
    uint64_t size;

    while (at < limit && reader_page_state(&walk->reader, at) != PAGE_ABSENT &&
           (size = search->probe(search->context, at, limit)))
        at += align_up(size, HEAP_PAGE_BYTES);
    return at;
}

static bool is_over(const struct walk *walk, const struct search *search)
{
    return walk->reader.failure || (search->is_done && search->is_done(search->context));
}

/* A process may have many thousands of smaller mappings, whose starts count against the budget like
 * any other page. */
static void hint_if_likely(struct search *search, uint64_t start, uint64_t end)
{
    if (end - start >= LIKELY_MAPPING_BYTES)
        vec_push(&search->hints, (struct heap_range){.start = start});
}

/* Returns what is left of the candidates. */
static range_list try_hints(struct walk *walk, struct search *search, const range_list *candidates)
{
    range_list rest = {0};
    size_t next = 0;

    vec_for_each (vma, &walk->source->maps->vmas)
        hint_if_likely(search, vma->start, vma->end);
    vec_for_each (gap, candidates)
        hint_if_likely(search, gap->start, gap->end);
    vec_sort(&search->hints, compare_ranges);
    vec_for_each (gap, candidates) {
        uint64_t at = gap->start;

        for (; next < search->hints.count && search->hints.items[next].start < gap->end; next++) {
            uint64_t hint = search->hints.items[next].start;

            if (hint < at || is_over(walk, search))
                continue;

            uint64_t end = probe_from(walk, search, hint, gap->end);

            if (end > hint && hint > at)
                vec_push(&rest, (struct heap_range){at, hint});
            if (end > hint)
                at = end;
        }
        if (at < gap->end)
            vec_push(&rest, (struct heap_range){at, gap->end});
    }
    return rest;
}

static int smallest_first(const void *left, const void *right)
{
    const struct heap_range *a = left, *b = right;

    return COMPARE(a->end - a->start, b->end - b->start);
}

/* The next stretch of `gap` to look at: all of it while the budget lasts, and then only a stripe of
 * this walk's part. */
static struct heap_range next_stretch(const struct walk *walk, const struct search *search,
                                      struct heap_range gap)
{
    uint64_t stripe = gap.start / STRIPE_BYTES, part = walk->options->search_part;

    if (search->page_budget)
        return gap;
    if (!part)
        return (struct heap_range){gap.end, gap.end};
    stripe += (part - stripe) % HEAP_SEARCH_PARTS;
    return (struct heap_range){MAX(gap.start, stripe * STRIPE_BYTES),
                               MIN(gap.end, (stripe + 1) * STRIPE_BYTES)};
}

static void try_every_page(struct walk *walk, struct search *search, struct heap_range gap)
{
    struct reader *reader = &walk->reader;
    uint64_t done_before = reader->done;
    uint64_t cost = (gap.end - gap.start) / HEAP_PAGE_BYTES / STATES_PER_READ;

    search->page_budget -= MIN(search->page_budget, cost);
    for (uint64_t at = gap.start; at < gap.end && !is_over(walk, search);) {
        struct heap_range stretch = next_stretch(walk, search, (struct heap_range){at, gap.end});

        at = reader_skip_reserved(reader, stretch.start, gap.end);
        reader->done = done_before + at - gap.start;
        if (at >= stretch.end)
            continue;
        search->page_budget -= search->page_budget > 0;
        if (reader_page_state(reader, at) == PAGE_RESIDENT)
            at = probe_from(walk, search, at, gap.end);
        at += HEAP_PAGE_BYTES;
    }
}

void search_run(struct walk *walk, struct search *search)
{
    range_list candidates = list_candidates(walk);
    range_list rest = try_hints(walk, search, &candidates);
    uint64_t total = 0;

    /* A managed runtime's heap is the largest, and the least likely to hold anything of ours. */
    vec_sort(&rest, smallest_first);
    vec_for_each (gap, &rest)
        total += gap->end - gap->start;
    if (walk->options->search_everywhere)
        search->page_budget = UINT64_MAX;
    reader_begin_step(&walk->reader, search->step, total);
    vec_for_each (gap, &rest)
        try_every_page(walk, search, *gap);
    vec_free(&rest);
    vec_free(&candidates);
    vec_free(&search->hints);
}
