/* A walk is older than the report that uses it. So each row takes from the walk only what does not
 * change between walks, and the one row that does change gets what is left. With every call traced
 * that is the free space; otherwise it is the used blocks that nobody saw. */
#include "nmtbpf/ledger/ledger.h"

/* The tracked blocks that lie in the walked heaps. */
struct tracked {
    int64_t bytes, count;
};

static struct tracked tracked_in_walked(const struct heap_set *set)
{
    const struct heap_summary *others = heap_set_find(set, heap_kind_named("tracked"));

    return (struct tracked){MAX(set->live.bytes - (others ? others->used_bytes : 0), 0),
                            MAX(set->live.count - (others ? others->used_count : 0), 0)};
}

int64_t heap_resident_untracked(const struct heap_set *set, const struct heap_sum *heaps)
{
    return MAX(heaps->resident_bytes - heaps->resident_free_bytes -
                   MAX(tracked_in_walked(set).bytes - set->listing.absent_bytes, 0),
               0);
}

/* Until the tracked blocks have been listed, each is taken to be rounded up by half a step. */
static double mean_padding(const struct tracked_listing *listing, const struct malloc_heaps *heaps)
{
    return listing->walked_count ? (double)listing->padding_bytes / (double)listing->walked_count
                                 : heaps->rounding->step / 2.0;
}

/* Only a traced heap's blocks can be told to be from before the attach. */
static void count_unowned(struct heap_census *census, const struct heap_set *set,
                          const struct heap_sum *traced, int64_t padding,
                          enum call_coverage coverage)
{
    int64_t unowned =
        MAX(traced->used_bytes - traced->header_bytes - padding - tracked_in_walked(set).bytes, 0);

    census->unowned = census->has_ceiling ? MIN(unowned, census->ceiling) : unowned;
    /* Nothing is older than a launch, so what seems to be is a block that moved under the walk. */
    if (coverage == CALLS_ALL && traced->changing)
        census->unowned = 0;
    census->unowned_resident =
        clamp(heap_resident_untracked(set, traced) - traced->unwalked_bytes -
                  traced->overhead_bytes - traced->header_bytes - padding +
                  set->listing.absent_padding_bytes + traced->absent_overhead_bytes,
              census->unowned);
    census->margin = MAX(set->listing_doubt_bytes, 0) + llabs(padding - set->listing.padding_bytes);
}

void heap_census_update(struct heap_census *census, const struct heap_set *set,
                        const struct allocator_list *allocators, enum call_coverage coverage)
{
    struct malloc_heaps heaps = heap_sum_malloc(set, allocators);
    const struct heap_sum *all = &heaps.all;

    census->taken = all->heap_count;
    if (!census->taken)
        return;

    double header = all->used_count ? (double)all->header_bytes / (double)all->used_count : 0;
    double padding = mean_padding(&set->listing, &heaps);
    struct tracked tracked = tracked_in_walked(set);
    int64_t tracked_count = MIN(tracked.count, all->used_count);
    bool saw_all = heaps.none_missing && !heaps.traced.partial;

    /* A heap that is found only now, or is traced only now, has old blocks of its own. */
    census->has_ceiling &= heaps.traced.heap_count <= census->traced_heaps;
    count_unowned(census, set, &heaps.traced, (int64_t)(padding * (double)tracked_count), coverage);
    if (coverage == CALLS_ALL_SINCE_ATTACH && saw_all && !census->has_ceiling) {
        /* It lasts, so it allows for what this walk may have got wrong. */
        census->ceiling = census->unowned + set->live.swing_bytes +
                          (set->live.swing_bytes ? census->margin + set->listing.padding_bytes : 0);
        census->traced_heaps = heaps.traced.heap_count;
        census->has_ceiling = true;
    }
    census->whole = saw_all && heaps.traced.heap_count == all->heap_count;
    census->free = all->free_bytes + set->spare_bytes;
    census->free_resident = all->resident_free_bytes;
    census->fixed_overhead =
        all->overhead_bytes + (int64_t)(header * (double)(all->used_count - tracked_count));
    census->block_overhead = header + padding;
    if (set->live.count > tracked.count)
        census->block_overhead *= (double)tracked.count / (double)set->live.count;
    census->absent_overhead = set->listing.absent_padding_bytes + all->absent_overhead_bytes;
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

    give(&rows[HEAP_ROW_OVERHEAD], &remainder, overhead, overhead - census->absent_overhead);
    /* From a launch on, the unowned blocks are the allocator's own, such as its thread caches. */
    if (coverage != CALLS_SOME) {
        struct share *row =
            &rows[coverage == CALLS_ALL ? HEAP_ROW_OVERHEAD : HEAP_ROW_BEFORE_ATTACH];

        give(row, &remainder, census->unowned, census->unowned_resident);
        row->margin = MIN(census->margin, census->unowned);
        remainder.margin += row->margin;
    }
    if (rest != HEAP_ROW_FREE)
        give(&rows[HEAP_ROW_FREE], &remainder, census->free, census->free_resident);
    give(&rows[rest], &remainder, remainder.committed, 0);
    rows[HEAP_ROW_FREE].reserved += remainder.reserved;
    rows[rest].margin = MIN(remainder.margin, rows[rest].committed);
    place_pages(rows, rest, remainder.pages);
}
