/* A category's reserved and committed bytes include its live blocks, as in NMT. Those lie in the
 * allocator's mappings, so only what is left of these is shown, and not as anyone's mmap. */
#include "nmtbpf/ledger/ledger.h"

static const char *const heap_row_names[HEAP_ROWS] = {
    [HEAP_ROW_BEFORE_ATTACH] = CATEGORY_MALLOC_BEFORE_ATTACH,
    [HEAP_ROW_FREE] = CATEGORY_MALLOC_FREE,
    [HEAP_ROW_OVERHEAD] = CATEGORY_MALLOC_OVERHEAD,
    [HEAP_ROW_UNTRACKED] = CATEGORY_MALLOC_UNTRACKED,
};

static uint16_t heap_row_id(const struct usage_input *input, enum heap_row row)
{
    return categories_id(input->categories, row == HEAP_ROW_BEFORE_ATTACH && input->inherits
                                                ? CATEGORY_MALLOC_INHERITED
                                                : heap_row_names[row]);
}

struct account {
    struct share mapped; /* less the blocks that lie there */
    struct share blocks; /* its malloc blocks, or its row of the allocator's remainder */
    struct malloc_usage malloc;
};

static struct malloc_usage malloc_usage(const struct malloc_counters *counters)
{
    return (struct malloc_usage){
        .live_bytes = (int64_t)counters->live_bytes,
        .live_count = (int64_t)counters->live_count,
        /* A thread may be between raising the one and the other. */
        .peak_bytes = (int64_t)MAX(counters->peak_bytes, counters->live_bytes),
        .count_at_peak = (int64_t)counters->count_at_peak,
        .peak_at_ms = FIGURE_UNKNOWN,
        .allocated_bytes = (int64_t)counters->allocated_bytes,
        .allocated_count = (int64_t)counters->allocated_count,
        .lost_bytes = FIGURE_UNKNOWN,
        .lost_count = FIGURE_UNKNOWN,
    };
}

static void open_account(const struct usage_input *input, size_t id, struct account *account)
{
    const struct mapping_totals *mapped = &input->mappings->categories[id];

    *account = (struct account){
        .mapped = {.reserved = mapped->reserved, .committed = mapped->committed},
        .malloc = MALLOC_USAGE_UNKNOWN,
    };
    if (input->counters) {
        account->malloc = malloc_usage(&input->counters[id]);
        account->blocks.reserved = account->blocks.committed = account->malloc.live_bytes;
    }
    if (input->residency) {
        account->mapped.pages = input->residency->categories[id].mapped;
        account->blocks.pages = input->residency->categories[id].blocks;
        account->blocks.margin = input->residency->categories[id].margin;
        if (id == CATEGORY_ID_ALLOCATOR)
            account->mapped.margin = input->residency->small_margin;
        if (id == CATEGORY_ID_UNKNOWN)
            account->mapped.margin = input->residency->unknown_margin;
    }
}

/* Returns how many bytes there were to take. */
static int64_t take_space(struct share *from, int64_t bytes)
{
    bytes = MIN(bytes, from->committed);
    from->reserved -= bytes;
    from->committed -= bytes;
    return bytes;
}

static void take_blocks_from_mappings(const struct usage_input *input, struct account *accounts,
                                      size_t count)
{
    int64_t live = 0;

    for (size_t id = 0; id < count; id++)
        live += accounts[id].blocks.committed;
    for (size_t id = 0; input->residency && id < count; id++) {
        if (id != CATEGORY_ID_ALLOCATOR)
            live -= take_space(&accounts[id].mapped,
                               MIN(live, input->residency->categories[id].host_bytes));
    }
    live -= take_space(&accounts[CATEGORY_ID_ALLOCATOR].mapped, live);
    /* Blocks that do not fit are in mappings that the allocator made before the attach. */
    take_space(&accounts[CATEGORY_ID_UNKNOWN].mapped, live);
}

static int64_t excess_of(const struct share *share)
{
    return share->pages.resident - share->committed;
}

/* The counters are newer than the scan. A block that has since been freed has left its pages to the
 * allocator, and a new one has taken some, as far as either no longer fits. */
static void follow_blocks_since_scan(struct account *accounts, size_t count)
{
    struct share *heap = &accounts[CATEGORY_ID_ALLOCATOR].mapped;

    for (size_t id = 0; id < count; id++) {
        struct share *blocks = &accounts[id].blocks;

        pages_add(&heap->pages,
                  pages_take(&blocks->pages, MIN(excess_of(blocks), -excess_of(heap)), 0));
    }
    for (size_t id = 0; id < count; id++) {
        struct share *blocks = &accounts[id].blocks;

        pages_add(&blocks->pages,
                  pages_take(&heap->pages, MIN(excess_of(heap), -excess_of(blocks)), 0));
    }
}

static void add_share(struct share *to, struct share share)
{
    to->reserved += share.reserved;
    to->committed += share.committed;
    to->margin += share.margin;
    pages_add(&to->pages, share.pages);
}

/* Where those blocks are is not known, so they are as resident as the rest of their row. */
static void add_earlier_blocks(struct account *account, const struct earlier_blocks *earlier,
                               struct share *row)
{
    struct malloc_usage *usage = &account->malloc;
    double part =
        earlier->bytes < row->committed ? (double)earlier->bytes / (double)row->committed : 1;
    int64_t hollow = MIN(row->committed - row->pages.resident, row->pages.resident);
    int64_t bytes = take_space(row, earlier->bytes),
            margin = clamp(hollow, MIN(bytes, row->committed));
    struct pages pages = pages_take(&row->pages, (int64_t)(part * (double)row->pages.resident),
                                    (int64_t)(part * (double)row->pages.swapped));

    add_share(&account->blocks, (struct share){bytes, bytes, pages, margin});
    row->margin += margin;
    usage->live_bytes = MAX(usage->live_bytes, 0) + earlier->bytes;
    usage->live_count = MAX(usage->live_count, 0) + earlier->count;
    if (usage->peak_bytes != FIGURE_UNKNOWN && usage->peak_bytes < usage->live_bytes) {
        usage->peak_bytes = usage->live_bytes;
        usage->count_at_peak = usage->live_count;
    }
}

static void split_heap(const struct usage_input *input, struct account *accounts, size_t count)
{
    struct share *remainder = &accounts[CATEGORY_ID_ALLOCATOR].mapped, rows[HEAP_ROWS];
    int64_t tracked_count = 0;

    for (size_t id = 0; id < count; id++)
        tracked_count += MAX(accounts[id].malloc.live_count, 0);
    heap_census_split(input->census, input->coverage, tracked_count, *remainder, rows);
    *remainder = (struct share){0};

    enum heap_row unowned =
        rows[HEAP_ROW_BEFORE_ATTACH].committed ? HEAP_ROW_BEFORE_ATTACH : HEAP_ROW_UNTRACKED;

    vec_for_each (earlier, &input->earlier->blocks)
        add_earlier_blocks(&accounts[earlier->category], earlier, &rows[unowned]);
    for (size_t row = 0; row < HEAP_ROWS; row++) {
        uint16_t id = heap_row_id(input, row);

        add_share(&accounts[id ? id : CATEGORY_ID_ALLOCATOR].blocks, rows[row]);
    }
}

static struct usage category_usage(const struct usage_input *input, size_t id,
                                   const struct account *account)
{
    const struct mapping_totals *mapped = &input->mappings->categories[id];
    struct share all = account->mapped;
    bool scanned = input->residency;

    add_share(&all, account->blocks);

    struct usage usage = {
        .reserved_bytes = all.reserved,
        .committed_bytes = all.committed,
        .resident_bytes = scanned ? all.pages.resident : FIGURE_UNKNOWN,
        .resident_margin_bytes =
            scanned ? notable_margin(all.margin, all.pages.resident) : FIGURE_UNKNOWN,
        .swap_bytes = scanned ? all.pages.swapped : FIGURE_UNKNOWN,
        .malloc = account->malloc,
    };

    pages_describe(scanned ? &all.pages : NULL, &usage);
    if (id != CATEGORY_ID_ALLOCATOR)
        usage.mmap = (struct mmap_usage){
            .reserved_bytes = account->mapped.reserved,
            .committed_bytes = account->mapped.committed,
            .resident_bytes = scanned ? account->mapped.pages.resident : FIGURE_UNKNOWN,
            .peak_reserved_bytes = mapped->peak_reserved,
            .peak_committed_bytes = mapped->peak_committed,
        };
    return usage;
}

/* FIGURE_UNKNOWN is the lowest number, so it never raises a peak. */
static void sample_peaks(struct usage *usage, int64_t *committed, int64_t *resident)
{
    int64_t exact = MAX(usage->malloc.peak_bytes, usage->mmap.peak_committed_bytes);

    *committed = MAX(*committed, usage->committed_bytes);
    *resident = MAX(*resident, usage->resident_bytes);
    usage->peak_committed_bytes = MAX(*committed, exact);
    usage->peak_resident_bytes =
        usage->resident_bytes == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : *resident;
}

static void add_figure(int64_t *sum, int64_t figure)
{
    *sum = *sum == FIGURE_UNKNOWN || figure == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : *sum + figure;
}

static void add_to_total(struct usage *total, const struct usage *usage)
{
    add_figure(&total->reserved_bytes, usage->reserved_bytes);
    add_figure(&total->committed_bytes, usage->committed_bytes);
    add_figure(&total->resident_bytes, usage->resident_bytes);
    add_figure(&total->swap_bytes, usage->swap_bytes);
    add_figure(&total->huge_page_bytes, usage->huge_page_bytes);
    add_figure(&total->pss_bytes, usage->pss_bytes);
    add_figure(&total->private_bytes, usage->private_bytes);
    add_figure(&total->clean_file_bytes, usage->clean_file_bytes);
    add_figure(&total->lazy_free_bytes, usage->lazy_free_bytes);
    add_figure(&total->malloc.live_bytes, usage->malloc.live_bytes);
    add_figure(&total->malloc.live_count, usage->malloc.live_count);
    add_figure(&total->malloc.allocated_bytes, usage->malloc.allocated_bytes);
    add_figure(&total->malloc.allocated_count, usage->malloc.allocated_count);
    add_figure(&total->mmap.reserved_bytes, usage->mmap.reserved_bytes);
    add_figure(&total->mmap.committed_bytes, usage->mmap.committed_bytes);
    add_figure(&total->mmap.resident_bytes, usage->mmap.resident_bytes);
}

static bool is_listed(const struct usage_input *input, size_t id, const struct usage *usage)
{
    return categories_is_rule(input->categories, id) || usage->reserved_bytes ||
           usage->resident_bytes > 0 || usage->swap_bytes > 0 || usage->malloc.live_count > 0 ||
           usage->malloc.allocated_count > 0 || usage->mmap.peak_reserved_bytes ||
           (id != CATEGORY_ID_ALLOCATOR && input->mappings->categories[id].used);
}

static void finish_total(const struct usage_input *input, struct sampled_peaks *peaks,
                         struct usage *total)
{
    const struct mapping_summary *mappings = input->mappings;

    total->resident_margin_bytes = input->residency ? 0 : FIGURE_UNKNOWN;
    total->malloc.peak_bytes = total->malloc.count_at_peak = total->malloc.peak_at_ms =
        FIGURE_UNKNOWN;
    total->malloc.lost_bytes = total->malloc.lost_count = FIGURE_UNKNOWN;
    if (input->total) {
        total->malloc.peak_bytes = MAX((int64_t)input->total->peak_bytes, total->malloc.live_bytes);
        total->malloc.count_at_peak = (int64_t)input->total->count_at_peak;
    }
    total->mmap.peak_reserved_bytes = mappings->outside_allocator.peak_reserved;
    total->mmap.peak_committed_bytes = mappings->outside_allocator.peak_committed;
    peaks->total_committed = MAX(peaks->total_committed, mappings->all.peak_committed);
    sample_peaks(total, &peaks->total_committed, &peaks->total_resident);
}

static void copy_unknown_regions(const struct residency *residency, struct report *report)
{
    vec_for_each (region, &residency->unknown_regions) {
        struct unknown_region copy = *region;

        copy.permissions = arena_strdup(&report->arena, region->permissions);
        copy.name = arena_strdup(&report->arena, region->name);
        if (copy.resident_bytes || copy.swap_bytes)
            vec_push(&report->unknown_regions, copy);
    }
}

void usage_fill(const struct usage_input *input, struct sampled_peaks *peaks, struct report *report)
{
    for (size_t row = 0; row < HEAP_ROWS; row++)
        heap_row_id(input, row);

    size_t count = categories_count(input->categories);
    AUTO_FREE struct account *accounts = mem_alloc(count, sizeof(*accounts));

    for (size_t id = CATEGORY_ID_UNKNOWN; id < count; id++)
        open_account(input, id, &accounts[id]);
    take_blocks_from_mappings(input, accounts, count);
    follow_blocks_since_scan(accounts, count);
    split_heap(input, accounts, count);
    report->total = (struct usage){0};
    for (size_t id = CATEGORY_ID_UNKNOWN; id < count; id++) {
        struct usage usage = category_usage(input, id, &accounts[id]);

        sample_peaks(&usage, &peaks->committed[id], &peaks->resident[id]);
        add_to_total(&report->total, &usage);
        if (is_listed(input, id, &usage))
            vec_push(
                &report->categories,
                (struct category){.name = categories_name(input->categories, id), .usage = usage});
    }
    finish_total(input, peaks, &report->total);
    if (input->residency) {
        report->anonymous_pss_bytes = input->residency->anonymous_pss;
        copy_unknown_regions(input->residency, report);
        report_add_own_heaps(report, input->residency, input->categories);
    }
}
