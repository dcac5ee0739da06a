#include "sites.h"
#include "snapshot.h"

#include "nmtbpf/analysis/outside_growth.h"
#include "nmtbpf/analysis/turnover.h"
#include "nmtbpf/analysis/unsharing.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/headroom.h"
#include "nmtbpf/model/history.h"

#include <inttypes.h>
#include <sys/wait.h>

static const struct series_plan anonymous_plan = {.first_slot_ms = 1};

struct account {
    const struct subject *subject;
    struct stack_source *stacks;
    struct sampled_peaks peaks;
    struct heap_census census;
    int64_t census_ns; /* when the walk began that it is of */
    struct leak_detector *leaks;
    struct turnover by_walks, by_scans;
    struct outside_growth outside;
    struct growth_watch *growth;
    struct unsharing unsharing;
    struct series anonymous;
    struct history_recorder *history;
    struct finding_memory *memory;
};

struct account *account_create(const struct subject *subject, struct stack_source *stacks)
{
    struct account *account = mem_alloc(1, sizeof(*account));

    account->subject = shared_retain(subject);
    account->stacks = shared_retain(stacks);
    account->leaks = leak_detector_create();
    account->growth = growth_watch_create();
    account->history = history_recorder_create();
    account->memory = finding_memory_create();
    series_add(&account->anonymous, anonymous_plan,
               ((struct series_point){0, subject->first_anonymous_bytes}));
    if (subject->newborn)
        unsharing_observe(
            &account->unsharing,
            (struct sharing_sample){.resident_bytes = subject->first_anonymous_bytes});
    return account;
}

void account_destroy(struct account *account)
{
    leak_detector_destroy(account->leaks);
    growth_watch_destroy(account->growth);
    history_recorder_destroy(account->history);
    shared_release(account->memory);
    shared_release(account->stacks);
    shared_release(account->subject);
    free(account);
}

static void fill_target(const struct subject *subject, const struct observation *observation,
                        struct report *report)
{
    const struct process_fate *fate = &observation->fate;
    struct report_target *target = &report->target;

    target->pid = subject->bpf.pid;
    target->command = subject->command;
    target->program = subject->program;
    target->directory = subject->directory;
    target->allocator = observation->image->allocator;
    target->allocator_traced = observation->allocations->counts_calls;
    target->from_start = subject->from_start;
    target->unseen_ms = fate->unseen_ms ?: FIGURE_UNKNOWN;
    target->forked = subject->forked;
    target->exited = fate->exited;
    target->oom_killed = fate->out_of_memory;
    if (fate->has_status && WIFEXITED(fate->wait_status))
        target->exit_code = WEXITSTATUS(fate->wait_status);
    else if (fate->has_status)
        target->signal = WTERMSIG(fate->wait_status);
    report->started_at =
        arena_strdup(&report->arena, time_text(subject->started_at * 1000, TIME_RFC3339).text);
    report->taken_at = observation->wall_ms;
    report->duration_ms = observation->now_ms - subject->started_ms;
    report->resident_sampled_at_ms = observation->scan->residency
                                         ? observation->scan->scanned_ms - subject->started_ms
                                         : FIGURE_UNKNOWN;
}

static void fill_method(const struct alloc_snapshot *allocations, struct report *report)
{
    report->mode = allocations->mode;
    report->estimated = allocations->estimated;
    report->estimated_since_ms = allocations->estimated_since_ms;
    report->bursts = allocations->bursts;
    report->overhead_ppm = allocations->overhead_ppm;
    report->max_overhead_ppm = allocations->max_overhead_ppm;
    report->probe_hit_ns = allocations->probe_hit_ns;
}

static void fill_failures(const struct alloc_snapshot *allocations, struct report *report)
{
    const struct failure_counters *counted = &allocations->failures;
    const struct failed_allocations failed = {
        .malloc_count = allocations->counts_calls ? (int64_t)counted->mallocs : FIGURE_UNKNOWN,
        .mapping_count = (int64_t)counted->mappings,
        .last_bytes =
            counted->last_site ? (int64_t)MIN(counted->last_bytes, INT64_MAX) : FIGURE_UNKNOWN,
        .last_site_id = counted->last_site,
    };

    report->failed_allocations = arena_copy(&report->arena, &failed, sizeof(failed));
}

static void fill_modules_and_rules(const struct rule_set *rules,
                                   const struct observation *observation, struct report *report)
{
    const struct image *image = observation->image;
    const struct alloc_snapshot *allocations = observation->allocations;
    unsigned thread_rule = 0;

    vec_for_each (module, &image->modules)
        vec_push(&report->modules, (struct report_module){(*module)->name, (*module)->path,
                                                          elf_file_build_id((*module)->file)});
    for (size_t i = 0; i < rules->count; i++) {
        struct rule rule = rules->rules[i];
        size_t other = i - thread_rule;

        rule.matched = rule.kind == RULE_THREAD
                           ? allocations->thread_rules_matched >> thread_rule++ & 1
                           : allocations->script_rules_matched[other / 64] >> other % 64 & 1;
        vec_for_each (module, &image->modules)
            rule.matched |= (*module)->rules_matched[i];
        vec_push(&report->rules, rule);
    }
}

static void fill_warnings(const struct subject *subject, const struct observation *observation,
                          struct report *report)
{
    int64_t children = observation->fate.untracked_children;

    notes_report(subject->notes, report);
    report_add_remarks(report, observation->allocations->remarks);
    if (subject->from_start && children)
        report_warn(report,
                    "the command started %" PRId64 " other process%s, not tracked here; "
                    "--follow tracks them",
                    children, children == 1 ? "" : "es");
    if (observation->fate.out_of_memory)
        report_warn(report, "the kernel killed the process for lack of memory (OOM kill)");
}

static void give_margin(struct malloc_usage *blocks, int64_t margin_bytes)
{
    blocks->live_margin_bytes = margin_bytes;
    blocks->peak_bytes = blocks->count_at_peak = FIGURE_UNKNOWN;
}

static void fill_margins(const struct alloc_snapshot *allocations, struct categories *categories,
                         struct report *report)
{
    give_margin(&report->total.malloc, allocations->margin_bytes);
    vec_for_each (category, &report->categories) {
        struct usage *usage = &category->usage;

        give_margin(&usage->malloc,
                    allocations->category_margins[categories_id(categories, category->name)]);
        if (category_is_estimated(report, category))
            usage->peak_committed_bytes = usage->peak_resident_bytes = FIGURE_UNKNOWN;
    }
}

static void fill_usage(struct account *account, const struct observation *observation,
                       struct report *report)
{
    const struct alloc_snapshot *allocations = observation->allocations;
    const struct scan *scan = observation->scan;
    int64_t kernel_peak = MAX(scan->peak_resident_bytes, observation->fate.peak_resident_bytes);

    if (scan->heaps && scan->residency && scan->heaps->began_ns != account->census_ns) {
        account->census_ns = scan->heaps->began_ns;
        heap_census_update(&account->census, scan->heaps, &scan->allocators, allocations->coverage);
    }
    account->peaks.total_resident = MAX(account->peaks.total_resident, kernel_peak);
    usage_fill(
        &(struct usage_input){
            .categories = account->subject->categories,
            .total = allocations->counts_calls ? &allocations->total : NULL,
            .counters = allocations->counts_calls ? allocations->categories : NULL,
            .mappings = scan->summary,
            .residency = scan->residency,
            .census = &account->census,
            .coverage = allocations->coverage,
            .earlier = &scan->earlier,
            .inherits = account->subject->newborn,
        },
        &account->peaks, report);
    if (allocations->estimated && allocations->counts_calls)
        fill_margins(allocations, account->subject->categories, report);
    report->hugetlb_bytes = scan->hugetlb_bytes;
}

static void fill_peak(const struct subject *subject, const struct alloc_snapshot *allocations,
                      struct report *report)
{
    struct malloc_usage *total = &report->total.malloc;
    bool is_known = allocations->knows_peak && total->peak_bytes != FIGURE_UNKNOWN;
    /* With blocks from before the attach, the present can be above all that was counted. */
    bool is_now = total->peak_bytes > (int64_t)allocations->total.peak_bytes;
    int64_t peak_ms = (int64_t)(allocations->total.peak_ns / 1000000) - subject->started_ms;

    if (is_known)
        total->peak_at_ms = is_now ? report->duration_ms : MAX(peak_ms, 0);
    vec_for_each (site, &report->sites) {
        if (!is_known || site->kind != SITE_MALLOC)
            site->at_peak_bytes = FIGURE_UNKNOWN;
        else if (is_now)
            site->at_peak_bytes = site->live_bytes;
    }
}

static void follow_older_blocks(struct account *account, const struct scan *scan,
                                const struct report *report)
{
    struct malloc_heaps heaps = heap_sum_malloc(scan->heaps, &scan->allocators);
    struct class_census census;

    turnover_observe_resident(&account->by_scans, report);
    if (!heaps.is_measure)
        return;
    class_census_take(scan->heaps, &census);
    turnover_observe(&account->by_walks, heaps.walked_at_ms, heaps.traced.used_bytes,
                     scan->heaps->live.bytes, &census);
}

static struct site_trends *take_trends(const struct account *account,
                                       const struct holder_trends *holders)
{
    const struct turnover_rates *walked = &account->by_walks.rates;
    struct turnover_rates rates = walked->measured_ms ? *walked : account->by_scans.rates;

    rates.holders = holders;
    return leak_detector_trends(account->leaks, &rates);
}

static void follow_own_pages(struct account *account, const struct scan *scan, int64_t at_ms)
{
    const struct residency *residency = scan->residency;

    if (!residency || (account->unsharing.has_sample && at_ms <= account->unsharing.last.at_ms))
        return;
    unsharing_observe(&account->unsharing,
                      (struct sharing_sample){at_ms, residency->own.resident,
                                              residency->own.unshared,
                                              scan->minor_faults * (int64_t)page_size()});
    series_add(&account->anonymous, anonymous_plan,
               ((struct series_point){at_ms, residency->anonymous + residency->own.swapped}));
}

static void advance_trends(struct account *account, const struct scan *scan,
                           const struct report *report)
{
    follow_own_pages(account, scan, report->resident_sampled_at_ms);
    if (!account->subject->from_start || account->subject->forked)
        follow_older_blocks(account, scan, report);
    leak_detector_observe(account->leaks, report->duration_ms, report->sites.items,
                          report->sites.count);
    growth_watch_observe(account->growth, report);
    outside_growth_observe(&account->outside, report);
    history_record(account->history, report);
}

const struct account_snapshot *account_update(struct account *account,
                                              const struct observation *observation)
{
    const struct subject *subject = account->subject;
    struct report *report = report_create();
    struct growth_evidence growth = {.heap = observation->allocations->growth};

    fill_target(subject, observation, report);
    fill_method(observation->allocations, report);
    fill_failures(observation->allocations, report);
    fill_modules_and_rules(subject->run.rules, observation, report);
    fill_warnings(subject, observation, report);
    fill_usage(account, observation, report);
    sites_fill(observation, subject->categories, report);
    fill_peak(subject, observation->allocations, report);
    if (observation->add_parts)
        observation->add_parts(observation->context, report);
    history_record_spike(account->history,
                         (struct spike){observation->spike.at_ms - subject->started_ms,
                                        observation->spike.resident_bytes},
                         report);
    if (observation->on_beat)
        advance_trends(account, observation->scan, report);
    outside_growth_report(&account->outside, report);
    unsharing_report(&account->unsharing, report);
    report->history = history_copy(account->history, &report->arena);
    growth_watch_evidence(account->growth, &growth);
    return snapshot_create(report, take_trends(account, observation->holders), &growth,
                           &account->anonymous, observation, account->stacks, account->memory);
}
