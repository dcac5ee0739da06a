/* Small blocks are too many to measure at each scan. A listing at a walk has found the parts that
 * were not resident then; what may have changed since is apportioned, and goes into the margin. */
#include "small_blocks.h"

/* Rows that share pages cannot be told apart more finely than this, so less is no news. */
#define LEAST_MARGIN_BYTES (128 << 10)
#define LEAST_MARGIN_PART 100

int64_t notable_margin(int64_t margin, int64_t resident)
{
    return margin >= LEAST_MARGIN_BYTES && margin >= resident / LEAST_MARGIN_PART ? margin : 0;
}

/* One category's small blocks, in bytes. */
struct row {
    int64_t size;
    int64_t absent, swapped; /* the latter is a part of the former */
    int64_t grown;           /* since the walk, as far as that would be resident */
    int64_t lacking;         /* that should be resident, and for which the heap has no pages */
};

static int64_t part_of(int64_t bytes, int64_t part, int64_t whole)
{
    return part >= whole ? bytes : (int64_t)((__int128)bytes * part / whole);
}

/* New blocks of a category are taken to be like its earlier ones. Returns the sums. */
static struct row follow_listing(const struct small_blocks *input, struct row *rows,
                                 struct category_residency *categories)
{
    const struct heap_set *set = input->heaps;
    struct row sum = {0};

    for (size_t i = 0; set && i < set->listing.categories.count; i++) {
        const struct absent_part *part = &set->listing.categories.items[i];

        rows[part->owner] = (struct row){.absent = part->bytes, .swapped = part->swapped_bytes};
    }
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        struct row *row = &rows[id];
        int64_t now = (int64_t)input->counters[id].live_bytes, listed = row->absent;
        int64_t then = set ? set->live.category_bytes[id] : 0;

        row->size = MAX(input->bytes[id], 0);
        categories[id].absent_scale = then > 0 ? (double)now / (double)then : 0;
        row->absent = (int64_t)MIN((double)listed * categories[id].absent_scale, (double)row->size);
        row->grown = clamp(now - then - MAX(row->absent - listed, 0), row->size - row->absent);
        categories[id].margin = llabs(row->absent - listed);
        sum.size += row->size;
        sum.absent += row->absent;
        sum.grown += row->grown;
    }
    return sum;
}

/* The pages that the walk found under other blocks are not to be had, so new blocks that do not fit
 * beside them are untouched. If the rest do not fit either, pages have gone from under them. */
static void find_lacking(const struct small_blocks *input, struct row *rows, struct row sum,
                         int64_t available)
{
    int64_t wanted = sum.size - sum.absent;
    int64_t untouched = clamp(wanted - (available - input->others_resident),
                              MIN(sum.grown, input->hollow_bytes - sum.absent));
    int64_t gone = MAX(wanted - untouched - available, 0);

    for (struct row *row = rows; row < rows + CATEGORY_ID_LIMIT; row++) {
        row->lacking = part_of(row->grown, untouched, sum.grown);
        row->lacking += part_of(row->size - row->absent - row->lacking, gone, wanted - untouched);
    }
}

/* Blocks that were absent may have been touched, as far as Rss has moved. New ones may be
 * untouched, as far as the heap has holes. */
static int64_t doubt_of(const struct small_blocks *input, const struct row *row)
{
    const struct heap_set *set = input->heaps;

    if (!set || set->listing_doubt_bytes == FIGURE_UNKNOWN)
        return input->hollow_bytes;

    int64_t moved = input->process_resident - set->live.process_resident_bytes;

    return MIN(row->absent, llabs(moved)) +
           MIN(set->listing_doubt_bytes + row->grown, input->hollow_bytes);
}

static struct pages take(const struct small_blocks *input, struct residency *residency,
                         int64_t resident, int64_t swapped)
{
    struct category_residency *unknown = &residency->categories[CATEGORY_ID_UNKNOWN];
    struct pages pages =
        pages_take(&residency->categories[CATEGORY_ID_ALLOCATOR].mapped, resident, swapped);

    if (input->heap_in_unknown) {
        struct pages more =
            pages_take(&unknown->mapped, resident - pages.resident, swapped - pages.swapped);

        unknown->host_bytes += more.resident + more.swapped;
        residency->unknown_margin += more.resident;
        pages_add(&pages, more);
    }
    return pages;
}

void small_blocks_apportion(const struct small_blocks *input, struct residency *residency)
{
    AUTO_FREE struct row *rows = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*rows));
    struct category_residency *categories = residency->categories;
    struct row sum = follow_listing(input, rows, categories);

    find_lacking(
        input, rows, sum,
        categories[CATEGORY_ID_ALLOCATOR].mapped.resident +
            (input->heap_in_unknown ? categories[CATEGORY_ID_UNKNOWN].mapped.resident : 0));
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        const struct row *row = &rows[id];
        struct category_residency *category = &categories[id];
        int64_t wanted = row->size - row->absent;
        struct pages pages = take(input, residency, wanted - row->lacking,
                                  MIN(row->swapped, row->absent) + row->lacking);

        pages_add(&category->blocks, pages);
        category->small_share = wanted ? (double)pages.resident / (double)wanted : 1;
        category->margin = MIN(category->margin + MAX(doubt_of(input, row), row->lacking),
                               MAX(pages.resident, row->size - pages.resident));
        residency->small_margin += category->margin;
    }
}
