#include "counters.h"

#include <inttypes.h>

_Static_assert((int)WALK_BROKEN == (int)STACK_BROKEN && (int)WALK_DROPPED == (int)STACK_DROPPED,
               "one order");

static const char *const loss_names[] = {
    [LOSS_BLOCK_TABLE_FULL] = "block_table_full",
    [LOSS_FREE_MISSED] = "free_missed",
    [LOSS_RETURN_MISSED] = "return_missed",
    [LOSS_EVENT_DROPPED] = "event_dropped",
    [LOSS_LIBRARY_LOAD_GAP] = "library_load_gap",
    [LOSS_NO_KERNEL_MEMORY] = "no_kernel_memory",
    [LOSS_BULK_FREE] = "bulk_free",
    [LOSS_SHARED_WITH_CHILD] = "shared_with_child",
};

_Static_assert(ARRAY_SIZE(loss_names) == LOSS_CAUSES, "a name for each");

static void read_losses(const volatile struct process_state *state, uint32_t max_blocks,
                        struct alloc_snapshot *out)
{
    for (size_t cause = 0; cause < LOSS_CAUSES; cause++) {
        report_add_loss(out->remarks, loss_names[cause], state->losses[cause]);
        if (state->losses[cause] && cause != LOSS_EVENT_DROPPED)
            out->coverage = CALLS_SOME;
    }
    if (state->losses[LOSS_BLOCK_TABLE_FULL])
        report_warn(out->remarks,
                    "the table of %" PRIu32 " live blocks was full, and further blocks were "
                    "not counted; give a higher --max-blocks",
                    max_blocks);
    if (state->losses[LOSS_BULK_FREE])
        report_warn(
            out->remarks,
            "the target destroyed whole heaps of its allocator, whose blocks still count as "
            "live");
    if (state->losses[LOSS_SHARED_WITH_CHILD])
        report_warn(out->remarks,
                    "another process has run in the target's memory (clone with CLONE_VM): what it "
                    "allocated is not counted, and what it freed still counts as live");
    if (state->sites_dropped)
        report_warn(out->remarks,
                    "the table of %d sites is full: %llu calls are counted without a stack; "
                    "a lower --depth makes fewer sites",
                    PROBES_MAX_SITES, state->sites_dropped);
    if (state->large_blocks_dropped)
        report_warn(out->remarks,
                    "too many large blocks to measure: %llu count as resident at their size",
                    state->large_blocks_dropped);
}

struct site_reading {
    struct alloc_snapshot *out;
    uint64_t block_clock_ms;
};

static int64_t change_since_peak(const struct site_counters *site,
                                 const struct malloc_counters *total)
{
    if (PEAK_NUMBER(site->since_peak) != PEAK_NUMBER(total->below_peak))
        return 0;
    return (int64_t)((site->since_peak & PEAK_BYTES_MASK) ^ PEAK_BYTES_LIMIT) -
           (int64_t)PEAK_BYTES_LIMIT;
}

static void add_site(void *context, uint64_t id, const struct site_counters *counters)
{
    const struct site_reading *reading = context;
    struct site_count site = {
        .id = id,
        .category = counters->category % CATEGORY_ID_LIMIT,
        .kind = counters->is_mapping ? SITE_MMAP : SITE_MALLOC,
        .stack = (enum stack_state)counters->end,
        .allocated_bytes = (int64_t)counters->allocated_bytes,
        .allocated_count = (int64_t)counters->allocated_count,
        .mean_age_ms = FIGURE_UNKNOWN,
    };

    if (!site.allocated_count)
        return; /* its calls failed, or the first is still under way */
    if (!counters->is_mapping) {
        /* The counters are copied while they change, so a free may be in and its allocation not. */
        site.live_bytes = MAX((int64_t)(counters->allocated_bytes - counters->freed_bytes), 0);
        site.live_count = MAX((int64_t)(counters->allocated_count - counters->freed_count), 0);
        site.at_peak_bytes =
            MAX(site.live_bytes - change_since_peak(counters, &reading->out->total), 0);
    }
    if (site.live_count && reading->block_clock_ms <= UINT32_MAX) {
        uint64_t born = counters->born_ms_sum / site.live_count;

        site.mean_age_ms = (int64_t)(reading->block_clock_ms - MIN(born, reading->block_clock_ms));
    }
    vec_push(&reading->out->sites, site);
}

static void for_each_site(const struct subject *subject, site_visitor visit, void *context)
{
    int rc = probes_for_each_site(subject->run.probes, &subject->bpf, visit, context);

    if (rc) {
        notes_add_loss(subject->notes, "sites_unreadable", 1);
        notes_warn(subject->notes, "cannot read the table of sites: %s", error_text(-rc));
    }
}

void counters_read(const struct subject *subject, uint32_t max_blocks, bool with_sites,
                   struct alloc_snapshot *out)
{
    const volatile struct process_state *state = subject->bpf.state;

    for (size_t id = 0; id < categories_count(subject->categories); id++)
        out->categories[id] = state->categories[id];
    out->total = state->total;
    out->knows_peak = !state->peak_is_lost;
    out->failures = state->failures;
    out->thread_rules_matched = state->thread_rules_matched;
    for (size_t i = 0; i < ARRAY_SIZE(out->script_rules_matched); i++)
        out->script_rules_matched[i] = state->script_rules_matched[i];
    out->coverage = !notes_are_clean(subject->notes)          ? CALLS_SOME
                    : subject->from_start && !subject->forked ? CALLS_ALL
                                                              : CALLS_ALL_SINCE_ATTACH;
    read_losses(state, max_blocks, out);
    if (!with_sites)
        return;

    uint64_t clock_ms = (now_ns() - probes_started_ns(subject->run.probes)) / NS_PER_MS;

    vec_reserve(&out->sites, probes_site_numbers(&subject->bpf));
    for_each_site(subject, add_site, &(struct site_reading){out, clock_ms});
}

static void add_totals(void *context, uint64_t id, const struct site_counters *site)
{
    site_totals_list *list = context;

    if (site->is_mapping)
        return;
    vec_push(list, (struct site_totals){
                       .id = id,
                       .category = site->category % CATEGORY_ID_LIMIT,
                       .allocated_bytes = (int64_t)site->allocated_bytes,
                       .allocated_count = (int64_t)site->allocated_count,
                       .freed_bytes = (int64_t)site->freed_bytes,
                       .freed_count = (int64_t)site->freed_count,
                   });
}

void counters_read_site_totals(const struct subject *subject, site_totals_list *sites)
{
    for_each_site(subject, add_totals, sites);
}

static void add_cohort(void *context, uint64_t site, uint32_t size_class,
                       const struct cohort_counters *counters)
{
    struct harvest *harvest = context;

    vec_push(&harvest->cohorts, (struct cohort_sample){site, size_class, *counters});
}

void counters_take_samples(const struct subject *subject, struct harvest *harvest)
{
    probes_take_cohorts(subject->run.probes, &subject->bpf, add_cohort, harvest);
}
