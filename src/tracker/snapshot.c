/* Puts a report together. */
#include "internal.h"

#include "nmtbpf/model/folding.h"

#include <inttypes.h>
#include <sys/wait.h>

static const char *const loss_names[LOSS_CAUSES] = {
    [LOSS_BLOCK_TABLE_FULL] = "block_table_full",
    [LOSS_FREE_MISSED] = "free_missed",
    [LOSS_RETURN_MISSED] = "return_missed",
    [LOSS_EVENT_DROPPED] = "event_dropped",
    [LOSS_LIBRARY_LOAD_GAP] = "library_load_gap",
    [LOSS_NO_KERNEL_MEMORY] = "no_kernel_memory",
    [LOSS_BULK_FREE] = "bulk_free",
};

static void fill_target(const struct process *process, struct report *report)
{
    struct report_target *target = &report->target;
    char started[32];
    struct tm parts;

    target->pid = process->bpf.pid;
    target->command = arena_strdup(&report->arena, process->command);
    target->program = arena_strdup(&report->arena, process->program);
    target->allocator = image_allocator(process);
    target->allocator_traced = process_traces_malloc(process) && !process->probes_missing;
    target->from_start = process->from_start;
    target->exited = process->exited;
    target->oom_killed = process->out_of_memory;
    if (process->wait_status >= 0 && WIFEXITED(process->wait_status))
        target->exit_code = WEXITSTATUS(process->wait_status);
    else if (process->wait_status >= 0)
        target->signal = WTERMSIG(process->wait_status);
    strftime(started, sizeof(started), "%FT%TZ", gmtime_r(&process->started_at, &parts));
    report->started_at = arena_strdup(&report->arena, started);
    report->duration_ms = now_ms() - process->started_ms;
    report->resident_sampled_at_ms =
        process->residency ? process->scanned_ms - process->started_ms : FIGURE_UNKNOWN;
}

static void fill_modules_and_rules(const struct process *process, struct report *report)
{
    const struct rule_set *rules = &process->tracker->rules;
    unsigned thread_rule = 0;

    vec_for_each (module, &process->modules)
        vec_push(&report->modules, (struct report_module){(*module)->name, (*module)->path,
                                                          elf_file_build_id((*module)->file)});
    for (size_t i = 0; i < rules->count; i++) {
        struct rule rule = rules->rules[i];

        rule.matched = rule.kind == RULE_THREAD &&
                       (process->bpf.state->thread_rules_matched >> thread_rule++ & 1);
        vec_for_each (module, &process->modules)
            rule.matched |= (*module)->rules_matched[i];
        vec_push(&report->rules, rule);
    }
}

static void fill_kernel_losses(const struct process *process, struct report *report)
{
    const volatile struct process_state *state = process->bpf.state;

    for (size_t cause = 0; cause < LOSS_CAUSES; cause++)
        report_add_loss(report, loss_names[cause], state->losses[cause]);
    if (state->losses[LOSS_BLOCK_TABLE_FULL])
        report_warn(report,
                    "the table of %" PRIu32 " live blocks was full, and further blocks were "
                    "not counted; give a higher --max-blocks",
                    process->tracker->options.max_blocks);
    if (state->losses[LOSS_BULK_FREE])
        report_warn(report,
                    "the target destroyed whole mimalloc heaps, whose blocks still count as live");
    if (state->sites_dropped)
        report_warn(report,
                    "the table of %d sites is full: %llu calls are counted without a stack; "
                    "a lower --depth makes fewer sites",
                    PROBES_MAX_SITES, state->sites_dropped);
    if (state->large_blocks_dropped)
        report_warn(report,
                    "too many large blocks to measure: %llu count as resident at their size",
                    state->large_blocks_dropped);
}

static void fill_warnings(const struct process *process, struct report *report)
{
    vec_for_each (loss, &process->notes->losses)
        report_add_loss(report, loss->cause, loss->count);
    vec_for_each (warning, &process->notes->warnings)
        report_warn(report, "%s", *warning);
    fill_kernel_losses(process, report);
    if (process->tracker->options.mode != TRACKER_MAPS && !image_allocator(process))
        report_warn(report,
                    "no allocator that can be traced was found (glibc, musl, jemalloc, "
                    "mimalloc or tcmalloc, with symbols), so the malloc figures are unknown");
    if (process->from_start && process->untracked_children)
        report_warn(report,
                    "the command started %" PRId64 " other process%s, not tracked here; "
                    "--follow tracks them",
                    process->untracked_children, process->untracked_children == 1 ? "" : "es");
    if (process->out_of_memory)
        report_warn(report, "the kernel killed the process for lack of memory (OOM kill)");
}

static void fill_usage(struct process *process, struct report *report)
{
    AUTO_FREE struct malloc_counters *counters = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*counters));
    struct malloc_counters total;

    process_read_counters(process, &total, counters);
    process->peaks.total_resident = MAX(process->peaks.total_resident, process->kernel_peak_bytes);

    struct usage_input input = {
        .categories = process->categories,
        .total = process_traces_malloc(process) ? &total : NULL,
        .counters = process_traces_malloc(process) ? counters : NULL,
        .mappings = mapping_table_summary(process->mappings),
        .residency = process->residency,
    };

    books_add_to_input(process, &input);
    usage_fill(&input, &process->peaks, report);
}

struct report *process_report(struct process *process, bool with_names)
{
    struct tracker *tracker = process->tracker;
    struct report *report = report_create();
    struct mapping_list mappings = {0};

    pthread_mutex_lock(&tracker->lock);
    events_drain(tracker);
    fill_target(process, report);
    fill_modules_and_rules(process, report);
    fill_warnings(process, report);
    fill_usage(process, report);
    mapping_table_list(process->mappings, &mappings);
    pthread_mutex_unlock(&tracker->lock);

    jit_watch_report(process->jit, report);
    process_read_perf_map(process);
    site_list_fill(process, &mappings, report);
    estimates_fill_report(process, report);
    sites_fit_categories(&mappings, process->categories, report);
    vec_free(&mappings.mappings);
    for (size_t i = 0; with_names && i < report->sites.count; i++)
        site_list_name(&report->sites.items[i], process);
    leak_detector_observe(process->leaks, report->duration_ms, report->sites.items,
                          report->sites.count);
    estimates_add_findings(process, report);
    heaps_fill_report(process, report);
    books_fill_report(process, report);
    report_warn_of_missing_stacks(report);
    /* Last, since naming the sites reads files. */
    for (size_t i = 0; target_file_warning(process->target, i); i++)
        report_warn(report, "%s", target_file_warning(process->target, i));
    report_sort(report);
    history_record(process->history, report);
    report->history = history_copy(process->history, &report->arena);
    return report;
}

struct report *tracker_report(struct tracker *tracker, enum scan_effort effort, bool to_save)
{
    struct report *root = NULL;

    vec_for_each (process, &tracker->processes) {
        bool is_root = *process == tracker_root(tracker);

        process_scan(*process, effort);

        /* A child is sampled on every refresh too, for its peaks and its history. */
        struct report *report =
            process_report(*process, to_save || (is_root && tracker->options.refresh_names));

        if (is_root) {
            root = report;
            for (size_t i = 0; to_save && i < tracker->finished_children.count; i++)
                vec_push(&root->children, report_retain(tracker->finished_children.items[i]));
        } else if (root && to_save) {
            vec_push(&root->children, report);
        } else {
            report_release(report);
        }
    }
    return root;
}
