/* The commands on saved reports: report, diff and check. */
#include "gate.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/report_json.h"
#include "outputs.h"

#include <pthread.h>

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

static bool has_verdict(const struct options *options, const struct report *report)
{
    if (report->check || !options_want_verdict(options))
        return true;
    log_message("%s has no verdict on limits; `nmtbpf check` gives one, and takes --markdown and "
                "--junit",
                options->files[0]);
    return false;
}

enum exit_code show_saved_report(const struct options *options, const struct report *report)
{
    bool is_answerable = has_moment(options, report, 0) && has_verdict(options, report);
    bool written = is_answerable && write_outputs(options, report);

    /* In a pipeline that converts, a summary on stderr would be noise. */
    if (is_answerable && !options->quiet && !options_take_stdout(options)) {
        summary_print(stdout, report, &options->summary);
        gate_print_verdict(stdout, report, false);
    }
    return written ? EXIT_DONE : EXIT_FAILED;
}

int cmd_report(const struct options *options)
{
    struct report *report;
    struct error err;

    if (options->reads_recording)
        return cmd_report_recording(options);
    if (report_load(options->files[0], &report, &err)) {
        log_message("%s", err.text);
        return EXIT_FAILED;
    }

    enum exit_code status = show_saved_report(options, report);

    report_release(report);
    return status;
}

static enum exit_code check_report(const struct options *options, const struct gate *gate,
                                   struct report *report)
{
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
    struct report *report = NULL;

    if (!status)
        status = gate_load_run(&gate, options->files, &report);
    if (!status)
        status = check_report(options, &gate, report);
    report_release(report);
    gate_close(&gate);
    return status;
}

/* Two runs, process by process. */
struct comparison {
    report_diff_list diffs;
    struct process_list only_old, only_new;
    VEC(struct report *) peaks; /* that the diffs point into */
};

static void compare_pair(struct comparison *comparison, const struct report *before,
                         const struct report *after, bool at_peak)
{
    if (at_peak) {
        vec_push(&comparison->peaks, report_at_peak(before));
        before = *vec_last(&comparison->peaks);
        vec_push(&comparison->peaks, report_at_peak(after));
        after = *vec_last(&comparison->peaks);
    }
    vec_push(&comparison->diffs, (struct report_diff){0});
    report_diff_init(vec_last(&comparison->diffs), before, after);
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

static struct comparison compare(const struct report *before, const struct report *after,
                                 bool at_peak)
{
    struct process_list olds = report_processes(before), news = report_processes(after);
    AUTO_FREE const struct report **partners = mem_alloc(news.count, sizeof(*partners));
    struct comparison comparison = {0};

    compare_pair(&comparison, before, after, at_peak);
    for (size_t i = 1; i < news.count; i++)
        partners[i] = take_partner(&olds, news.items[i], true);
    for (size_t i = 1; i < news.count; i++) {
        if (partners[i] || (partners[i] = take_partner(&olds, news.items[i], false)))
            compare_pair(&comparison, partners[i], news.items[i], at_peak);
        else
            vec_push(&comparison.only_new, news.items[i]);
    }
    for (size_t i = 1; i < olds.count; i++) {
        if (olds.items[i])
            vec_push(&comparison.only_old, olds.items[i]);
    }
    vec_free(&olds);
    vec_free(&news);
    return comparison;
}

static void comparison_release(struct comparison *comparison)
{
    vec_for_each (diff, &comparison->diffs)
        report_diff_release(diff);
    vec_for_each (peak, &comparison->peaks)
        report_release(*peak);
    vec_free(&comparison->diffs);
    vec_free(&comparison->peaks);
    vec_free(&comparison->only_old);
    vec_free(&comparison->only_new);
}

static void print_unpaired(const char *side, const struct process_list *processes)
{
    vec_for_each (process, processes)
        printf("Only in the %s report: %s (pid %lld)\n", side, (*process)->target.program,
               (long long)(*process)->target.pid);
}

bool save_json(const char *path, output_writer writer, const void *context)
{
    struct output_file *file = NULL;
    struct error err;
    bool failed =
        output_file_open_json(path, &file, &err) || output_file_write(file, writer, context, &err);

    if (failed)
        log_message("%s", err.text);
    output_file_close(file);
    return !failed;
}

static enum exit_code show_changes(const struct options *options, const struct report *before,
                                   const struct report *after)
{
    struct comparison comparison = compare(before, after, options->summary.at_peak);
    const char *json = options->outputs[OUTPUT_JSON];
    bool written = !json || save_json(json, diffs_write_json, &comparison.diffs);

    if (!options_take_stdout(options)) {
        vec_for_each (diff, &comparison.diffs)
            summary_print_diff(stdout, diff, &options->summary);
        print_unpaired("old", &comparison.only_old);
        print_unpaired("new", &comparison.only_new);
    }
    comparison_release(&comparison);
    return written ? EXIT_DONE : EXIT_FAILED;
}

static bool is_comparable(const struct options *options, struct report *const reports[2],
                          size_t file)
{
    const struct report *report = reports[file], *other = reports[!file];

    if (report->heaps_alone && !report->objects) {
        log_message("%s comes from `nmtbpf heap`, and has no categories or sites; save a report "
                    "with --json, while tracking or with `nmtbpf inspect`",
                    options->files[file]);
        return false;
    }
    if (other->heaps_alone && other->objects && !report->objects) {
        log_message("%s has no types or holders to set against those of %s; save another with "
                    "`nmtbpf inspect -p PID --json FILE`",
                    options->files[file], options->files[!file]);
        return false;
    }
    return has_moment(options, report, file);
}

struct load {
    const char *path;
    struct report **report;
    struct error err;
    int rc;
};

static void *run_load(void *context)
{
    struct load *load = context;

    load->rc = report_load(load->path, load->report, &load->err);
    return NULL;
}

/* Both at once, since reading is most of a large diff. It prints its error. */
static bool load_both(const char *const *paths, struct report *reports[2])
{
    struct load old = {.path = paths[0], .report = &reports[0]},
                new = {.path = paths[1], .report = &reports[1]};
    pthread_t thread;
    bool is_apart =
        strcmp(old.path, new.path) != 0 && pthread_create(&thread, NULL, run_load, &new) == 0;

    run_load(&old);
    if (is_apart)
        pthread_join(thread, NULL);
    else
        run_load(&new);
    if (old.rc || new.rc)
        log_message("%s", old.rc ? old.err.text : new.err.text);
    return !old.rc && !new.rc;
}

int cmd_diff(const struct options *options)
{
    struct report *reports[2] = {0};
    enum exit_code status = EXIT_FAILED;

    if (options->reads_recording)
        return cmd_diff_recording(options);
    if (load_both(options->files, reports) && is_comparable(options, reports, 0) &&
        is_comparable(options, reports, 1))
        status = show_changes(options, reports[0], reports[1]);
    report_release(reports[0]);
    report_release(reports[1]);
    return status;
}
