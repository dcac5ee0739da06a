/* A walk is older than the report that uses it. So each row takes from the walk only what does not
 * change between walks, and the one row that does change gets what is left. With every call traced
 * that is the free space; otherwise it is the used blocks that nobody saw. */
#include "nmtbpf/ledger/ledger.h"

static int64_t clamp(int64_t value, int64_t most)
{
    return MAX(MIN(value, most), 0);
}

/* Until the tracked blocks have been listed, each is taken to be rounded up by half a step. */
static double mean_padding(const struct heap_set *set)
{
    return set->tracked_count > 0 ? (double)set->tracked_padding_bytes / (double)set->tracked_count
                                  : set->malloc_kind->rounding.step / 2.0;
}

void heap_census_update(struct heap_census *census, const struct heap_set *set, int64_t untouched,
                        enum call_coverage coverage)
{
    const struct heap_summary *heap = heap_set_malloc(set);

    census->taken = heap != NULL;
    if (!heap)
        return;

    double header = heap->used_count ? (double)heap->header_bytes / (double)heap->used_count : 0;
    int64_t tracked_count = MIN(set->live_count, heap->used_count);
    int64_t padding = (int64_t)(mean_padding(set) * (double)tracked_count);
    int64_t unowned = MAX(heap->used_bytes - heap->header_bytes - padding - set->live_bytes, 0);
    int64_t used_resident = heap->resident_bytes - heap->resident_free_bytes;

    census->whole = !heap->partial;
    census->unowned = census->has_ceiling ? MIN(unowned, census->ceiling) : unowned;
    /* Nothing is older than a launch, so what seems to be is a block that moved under the walk. */
    if (coverage == CALLS_ALL && heap->changing)
        census->unowned = 0;
    if (coverage == CALLS_ALL_SINCE_ATTACH && census->whole && !census->has_ceiling) {
        census->ceiling = unowned;
        census->has_ceiling = true;
    }
    census->unowned_resident =
        clamp(used_resident - heap->unwalked_bytes - heap->overhead_bytes - heap->header_bytes -
                  padding - MAX(set->live_bytes - untouched, 0),
              census->unowned);
    census->free = heap->free_bytes + set->spare_bytes;
    census->free_resident = heap->resident_free_bytes;
    census->fixed_overhead =
        heap->overhead_bytes + (int64_t)(header * (double)(heap->used_count - tracked_count));
    census->block_overhead = header + mean_padding(set);
}

static void give(struct share *row, struct share *left, int64_t committed, int64_t resident)
{
    committed = clamp(committed, left->committed);
    left->committed -= committed;
    left->reserved -= committed;
    row->committed += committed;
    row->reserved += committed;
    pages_add(&row->pages,
              pages_take(&left->pages, MIN(resident, row->committed - row->pages.resident), 0));
}

static int64_t room_in(const struct share *row)
{
    return row->committed - row->pages.resident - row->pages.swapped;
}

/* Pages go to the rows that have room for them; `rest` keeps any that none has. */
static void place_pages(struct share *rows, enum heap_row rest, struct pages left)
{
    static const enum heap_row order[] = {HEAP_ROW_UNTRACKED, HEAP_ROW_BEFORE_ATTACH, HEAP_ROW_FREE,
                                          HEAP_ROW_OVERHEAD};

    pages_add(&rows[rest].pages, pages_take(&left, room_in(&rows[rest]), 0));
    for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
        struct share *row = &rows[order[i]];

        pages_add(&row->pages, pages_take(&left, room_in(row), 0));
        pages_add(&row->pages, pages_take(&left, 0, room_in(row)));
    }
    pages_add(&rows[rest].pages, left);
}

void heap_census_split(const struct heap_census *census, enum call_coverage coverage,
                       int64_t tracked_count, struct share remainder, struct share rows[HEAP_ROWS])
{
    memset(rows, 0, HEAP_ROWS * sizeof(*rows));
    if (!census->taken) {
        rows[HEAP_ROW_UNTRACKED] = remainder;
        return;
    }

    enum heap_row rest =
        coverage != CALLS_SOME && census->whole ? HEAP_ROW_FREE : HEAP_ROW_UNTRACKED;
    int64_t overhead =
        census->fixed_overhead + (int64_t)(census->block_overhead * (double)tracked_count);

    give(&rows[HEAP_ROW_OVERHEAD], &remainder, overhead, overhead);
    /* From a launch on, the unowned blocks are the allocator's own, such as its thread caches. */
    if (coverage != CALLS_SOME)
        give(&rows[coverage == CALLS_ALL ? HEAP_ROW_OVERHEAD : HEAP_ROW_BEFORE_ATTACH], &remainder,
             census->unowned, census->unowned_resident);
    if (rest != HEAP_ROW_FREE)
        give(&rows[HEAP_ROW_FREE], &remainder, census->free, census->free_resident);
    give(&rows[rest], &remainder, remainder.committed, 0);
    rows[HEAP_ROW_FREE].reserved += remainder.reserved;
    place_pages(rows, rest, remainder.pages);
}
