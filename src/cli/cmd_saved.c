/* The commands on saved reports: report, diff and check. */
#include "gate.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/report_json.h"
#include "outputs.h"

static bool write_outputs(const struct options *options, const struct report *report)
{
    struct outputs outputs;
    struct error err;
    bool opened = outputs_open(&outputs, options, &err) == 0;
    bool written = opened && outputs_write(&outputs, report, WRITE_FINAL);

    if (!opened)
        log_message("%s", err.text);
    outputs_close(&outputs);
    return written;
}

static bool has_moment(const struct options *options, const struct report *report, size_t file)
{
    if (!options->summary.at_peak || report_has_peak(report))
        return true;
    log_message("%s does not say what was held at its peak: " PEAK_NEEDS, options->files[file]);
    return false;
}

int cmd_report(const struct options *options)
{
    struct report *report;
    struct error err;

    if (report_load(options->files[0], &report, &err)) {
        log_message("%s", err.text);
        return EXIT_FAILED;
    }

    bool is_answerable = has_moment(options, report, 0);
    bool written = is_answerable && write_outputs(options, report);

    /* In a pipeline that converts, a summary on stderr would be noise. */
    if (is_answerable && !options->quiet && !options_take_stdout(options)) {
        summary_print(stdout, report, &options->summary);
        gate_print_verdict(stdout, report, false);
    }
    report_release(report);
    return written ? EXIT_DONE : EXIT_FAILED;
}

static enum exit_code check_report(const struct options *options, const struct gate *gate,
                                   struct report *report)
{
    struct error err;

    if (config_compare_rules(&gate->config, report, options->files[0], &err)) {
        log_message("%s", err.text);
        return EXIT_USAGE;
    }

    enum exit_code verdict = gate_judge(gate, report);

    if (verdict == EXIT_USAGE)
        return verdict;

    bool written = write_outputs(options, report);

    gate_print_verdict(outputs_text_stream(options), report, options->quiet);
    return written ? verdict : EXIT_FAILED;
}

int cmd_check(const struct options *options)
{
    struct gate gate;
    enum exit_code status = gate_open(&gate, options);
    struct report *report = status ? NULL : load_tracked_report(options->files[0]);

    if (!status)
        status = report ? check_report(options, &gate, report) : EXIT_FAILED;
    report_release(report);
    gate_close(&gate);
    return status;
}

static void print_pair(const struct report *before, const struct report *after,
                       const struct summary_options *options)
{
    struct report *old_peak = options->at_peak ? report_at_peak(before) : NULL;
    struct report *new_peak = options->at_peak ? report_at_peak(after) : NULL;
    struct report_diff diff;

    report_diff_init(&diff, old_peak ? old_peak : before, new_peak ? new_peak : after);
    summary_print_diff(stdout, &diff, options);
    report_diff_release(&diff);
    report_release(old_peak);
    report_release(new_peak);
}

/* Takes out of `olds` the first child that ran the same program, and if need be the same command.
 */
static const struct report *take_partner(struct process_list *olds, const struct report *process,
                                         bool same_command)
{
    for (size_t i = 1; i < olds->count; i++) {
        const struct report *old = olds->items[i];

        if (old && strcmp(old->target.program, process->target.program) == 0 &&
            (!same_command || strcmp(old->target.command, process->target.command) == 0)) {
            olds->items[i] = NULL;
            return old;
        }
    }
    return NULL;
}

static void print_unpaired(const char *side, const struct report *process)
{
    printf("Only in the %s report: %s (pid %lld)\n", side, process->target.program,
           (long long)process->target.pid);
}

static void print_children(const struct report *before, const struct report *after,
                           const struct summary_options *options)
{
    struct process_list olds = report_processes(before), news = report_processes(after);
    AUTO_FREE const struct report **partners = mem_alloc(news.count, sizeof(*partners));

    for (size_t i = 1; i < news.count; i++)
        partners[i] = take_partner(&olds, news.items[i], true);
    for (size_t i = 1; i < news.count; i++) {
        if (partners[i] || (partners[i] = take_partner(&olds, news.items[i], false)))
            print_pair(partners[i], news.items[i], options);
    }
    for (size_t i = 1; i < olds.count; i++) {
        if (olds.items[i])
            print_unpaired("old", olds.items[i]);
    }
    for (size_t i = 1; i < news.count; i++) {
        if (!partners[i])
            print_unpaired("new", news.items[i]);
    }
    vec_free(&olds);
    vec_free(&news);
}

int cmd_diff(const struct options *options)
{
    struct report *before = load_tracked_report(options->files[0]);
    struct report *after = before ? load_tracked_report(options->files[1]) : NULL;
    bool is_answerable = after && has_moment(options, before, 0) && has_moment(options, after, 1);
    enum exit_code status = is_answerable ? EXIT_DONE : EXIT_FAILED;

    if (is_answerable) {
        print_pair(before, after, &options->summary);
        print_children(before, after, &options->summary);
    }
    report_release(before);
    report_release(after);
    return status;
}
