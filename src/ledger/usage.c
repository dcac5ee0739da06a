/* A category's reserved and committed bytes include its live blocks, as in NMT. Those lie in the
 * allocator's mappings, so only what is left of these is shown, and not as anyone's mmap. */
#include "nmtbpf/ledger.h"

static const struct malloc_usage untraced = MALLOC_USAGE_UNKNOWN;

static struct malloc_usage malloc_usage(const struct malloc_counters *counters)
{
    return (struct malloc_usage){
        .live_bytes = (int64_t)counters->live_bytes,
        .live_count = (int64_t)counters->live_count,
        /* A thread may be between raising the one and the other. */
        .peak_bytes = (int64_t)MAX(counters->peak_bytes, counters->live_bytes),
        .count_at_peak = (int64_t)counters->count_at_peak,
        .allocated_bytes = (int64_t)counters->allocated_bytes,
        .allocated_count = (int64_t)counters->allocated_count,
    };
}

static void take_out(int64_t bytes, int64_t *first, int64_t *then)
{
    int64_t from_first = MIN(bytes, *first);

    *first -= from_first;
    *then -= MIN(bytes - from_first, *then);
}

static struct usage category_usage(const struct usage_input *input, size_t id,
                                   const struct mapping_totals *mapped)
{
    const struct residency *residency = input->residency;
    int64_t live = input->counters ? (int64_t)input->counters[id].live_bytes : 0;
    struct usage usage = {
        .reserved_bytes = mapped->reserved + live,
        .committed_bytes = mapped->committed + live,
        .resident_bytes =
            residency ? residency->mapped[id] + residency->blocks[id] : FIGURE_UNKNOWN,
        .malloc = input->counters ? malloc_usage(&input->counters[id]) : untraced,
    };

    if (id != CATEGORY_ID_ALLOCATOR)
        usage.mmap = (struct mmap_usage){
            .reserved_bytes = mapped->reserved,
            .committed_bytes = mapped->committed,
            .resident_bytes = residency ? residency->mapped[id] : FIGURE_UNKNOWN,
            .peak_reserved_bytes = mapped->peak_reserved,
            .peak_committed_bytes = mapped->peak_committed,
        };
    return usage;
}

/* FIGURE_UNKNOWN is the lowest number, so it never raises a peak. */
static void sample_peaks(struct usage *usage, int64_t *committed, int64_t *resident)
{
    int64_t exact = MAX(usage->malloc.peak_bytes, usage->mmap.peak_committed_bytes);

    *committed = MAX(*committed, MAX(usage->committed_bytes, exact));
    *resident = MAX(*resident, usage->resident_bytes);
    usage->peak_committed_bytes = *committed;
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
    return id - CATEGORY_ID_FIRST_RULE < input->rule_category_count || usage->reserved_bytes ||
           usage->resident_bytes > 0 || usage->malloc.allocated_count > 0 ||
           usage->mmap.peak_reserved_bytes;
}

static void finish_total(const struct usage_input *input, struct sampled_peaks *peaks,
                         struct usage *total)
{
    const struct mapping_summary *mappings = input->mappings;

    total->malloc.peak_bytes = total->malloc.count_at_peak = FIGURE_UNKNOWN;
    if (input->total) {
        total->malloc.peak_bytes = MAX((int64_t)input->total->peak_bytes, total->malloc.live_bytes);
        total->malloc.count_at_peak = (int64_t)input->total->count_at_peak;
    }
    total->mmap.peak_reserved_bytes = mappings->outside_allocator.peak_reserved;
    total->mmap.peak_committed_bytes = mappings->outside_allocator.peak_committed;
    peaks->total_committed = MAX(peaks->total_committed, mappings->all.peak_committed);
    sample_peaks(total, &peaks->total_committed, &peaks->total_resident);
}

void usage_fill(const struct usage_input *input, struct sampled_peaks *peaks, struct report *report)
{
    struct mapping_totals heap = input->mappings->categories[CATEGORY_ID_ALLOCATOR];
    struct mapping_totals unknown = input->mappings->categories[CATEGORY_ID_UNKNOWN];
    int64_t live = 0;

    for (size_t id = 0; input->counters && id < input->category_count; id++)
        live += (int64_t)input->counters[id].live_bytes;
    /* Blocks that do not fit are in mappings that the allocator made before the attach. */
    take_out(live, &heap.reserved, &unknown.reserved);
    take_out(live, &heap.committed, &unknown.committed);
    for (size_t id = CATEGORY_ID_UNKNOWN; id < input->category_count; id++) {
        const struct mapping_totals *mapped = id == CATEGORY_ID_ALLOCATOR ? &heap
                                              : id == CATEGORY_ID_UNKNOWN
                                                  ? &unknown
                                                  : &input->mappings->categories[id];
        struct usage usage = category_usage(input, id, mapped);

        sample_peaks(&usage, &peaks->committed[id], &peaks->resident[id]);
        add_to_total(&report->total, &usage);
        if (is_listed(input, id, &usage))
            vec_push(&report->categories, (struct category){input->names[id], usage});
    }
    finish_total(input, peaks, &report->total);
}
