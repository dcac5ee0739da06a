/* report and diff, on a recording. */
#include "commands.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/recording_json.h"
#include "nmtbpf/output/report_json.h"

#include <inttypes.h>

/* Of a service that keeps crashing. Each costs two whole snapshots. */
#define MOST_RUNS_COMPARED 10

static int finish(struct recording *recording, int rc, const struct error *err)
{
    vec_for_each (warning, &recording->warnings)
        log_message("warning: %s", *warning);
    if (rc < 0)
        log_message("%s", err->text);
    recording_close(recording);
    return rc ? EXIT_FAILED : EXIT_DONE;
}

static bool needs_snapshot(const struct options *options)
{
    bool is_needed = options->at.kind != WHEN_UNSAID || options->summary.detail;

    for (enum output_format format = 0; format < OUTPUT_FORMATS; format++)
        is_needed |= format != OUTPUT_JSON && options->outputs[format];
    return is_needed;
}

/* Returns 1 for a failure that has been told. */
static int show(struct options *options, const struct timeline *timeline,
                const struct report *report)
{
    bool tells_timeline = options->at.kind == WHEN_UNSAID;
    const char *json = tells_timeline ? options->outputs[OUTPUT_JSON] : NULL;
    bool failed = json && !save_json(json, timeline_write_json, timeline);

    options->quiet |= options_take_stdout(options);
    if (tells_timeline) {
        if (!options->quiet)
            summary_print_timeline(stdout, timeline, &options->summary);
        options->outputs[OUTPUT_JSON] = NULL;
        options->quiet |= !options->summary.detail;
        if (!options->quiet)
            putchar('\n');
    }
    return (report && show_saved_report(options, report) != EXIT_DONE) || failed;
}

int cmd_report_recording(const struct options *given)
{
    struct options options = *given;
    struct recording recording;
    struct timeline timeline;
    struct report *report = NULL;
    struct error err;
    size_t index = 0;
    int rc = recording_open(options.files[0], &recording, &err);

    if (!rc && needs_snapshot(&options)) {
        do {
            rc = recording_find(&recording, options.at, &index, &err)
                     ?: recording_load(&recording, index, &report, &err);
        } while (rc == -EAGAIN);
    }
    if (rc)
        return finish(&recording, rc, &err);
    /* A peak that lay between two snapshots is known to the later one alone. */
    options.summary.at_peak &=
        report && recording_moment(&recording, index)->at_peak.count && report_has_peak(report);
    timeline_init(&timeline, &recording);
    if (report)
        report->timeline = &timeline;
    rc = show(&options, &timeline, report);
    report_release(report);
    timeline_release(&timeline);
    return finish(&recording, rc, &err);
}

/* The parts of a span, one for each run, since counts compare only within one. */
struct parts {
    VEC(report_diff_list) diffs; /* the latest first */
    VEC(struct report *) held;
    size_t run_count;
    int64_t ended_count;
};

static void parts_release(struct parts *parts)
{
    vec_for_each (list, &parts->diffs) {
        vec_for_each (diff, list)
            report_diff_release(diff);
        vec_free(list);
    }
    while (parts->held.count)
        report_release(parts->held.items[--parts->held.count]);
    vec_free(&parts->diffs);
    vec_free(&parts->held);
    *parts = (struct parts){0};
}

static void add_diff(report_diff_list *list, const struct report *before,
                     const struct report *after)
{
    vec_push(list, (struct report_diff){0});
    report_diff_init(vec_last(list), before, after);
}

static bool is_same_process(const struct report *a, const struct report *b)
{
    return a->target.pid == b->target.pid && strcmp(a->started_at, b->started_at) == 0 &&
           strcmp(a->target.command, b->target.command) == 0;
}

static void add_processes(report_diff_list *list, const struct report *before,
                          const struct report *after)
{
    struct process_list olds = report_processes(before), news = report_processes(after);

    vec_for_each (new, &news) {
        vec_for_each (old, &olds) {
            if (!(*old)->target.exited && is_same_process(*old, *new))
                add_diff(list, *old, *new);
        }
    }
    vec_free(&olds);
    vec_free(&news);
}

static int add_part(struct parts *parts, struct recording *recording, size_t first, size_t last,
                    struct error *err)
{
    struct report *reports[2], *views[2];
    report_diff_list list = {0};

    for (size_t side = 0; side < 2; side++) {
        int rc = recording_load(recording, side ? last : first, &reports[side], err);

        if (rc)
            return rc;
        vec_push(&parts->held, reports[side]);
    }

    bool of_family = reports[0]->family || reports[1]->family;

    for (size_t side = 0; side < 2; side++) {
        views[side] = recorded_view(reports[side], of_family);
        vec_push(&parts->held, views[side]);
    }
    add_diff(&list, views[0], views[1]);
    if (of_family) {
        add_processes(&list, reports[0], reports[1]);
        parts->ended_count += recording_moment(recording, last)->ended_count -
                              recording_moment(recording, first)->ended_count;
    }
    vec_push(&parts->diffs, list);
    return 0;
}

static int compare_span(struct parts *parts, struct recording *recording,
                        const struct options *options, struct error *err)
{
    size_t ends[2] = {0};
    int rc = recording_find_span(recording, options->from, options->to, ends, err);

    for (size_t next = ends[1] + 1; !rc && next > ends[0]; parts->run_count++) {
        size_t last = next - 1, first = last;

        while (first > ends[0] && recording_moment(recording, first - 1)->run ==
                                      recording_moment(recording, last)->run)
            first--;
        /* A family of which none is left holds nothing. */
        while (last > first && !moment_level(recording_moment(recording, last)))
            last--;
        if (first < last && parts->diffs.count < MOST_RUNS_COMPARED)
            rc = add_part(parts, recording, first, last, err);
        next = first;
    }
    if (!rc && !parts->diffs.count)
        return fail(err, -ERANGE,
                    "the span about %s has no two snapshots of one run to compare; widen it with "
                    "--from and --to",
                    time_text(recording_moment(recording, ends[1])->at_ms, TIME_LOCAL).text);
    return rc;
}

static void print_parts(const struct parts *parts, const struct summary_options *options)
{
    for (size_t i = parts->diffs.count; i-- > 0;) {
        const report_diff_list *list = &parts->diffs.items[i];

        for (size_t process = 0; process < (options->detail ? list->count : 1); process++)
            summary_print_diff(stdout, &list->items[process], options);
    }
}

static void tell_of_restarts(const struct parts *parts)
{
    if (parts->run_count > 1)
        log_message("the span has %zu runs, as nmtbpf or its target was restarted. Counts begin "
                    "afresh in each, so each is compared with itself%s",
                    parts->run_count,
                    parts->diffs.count == MOST_RUNS_COMPARED ? "; only the last ten are shown"
                                                             : "");
    if (parts->ended_count > 0)
        log_message("%" PRId64
                    " of the family's processes ended in the span; what they held is gone",
                    parts->ended_count);
}

int cmd_diff_recording(const struct options *options)
{
    const char *json = options->outputs[OUTPUT_JSON];
    struct recording recording;
    struct parts parts = {0};
    struct error err;
    int rc = recording_open(options->files[0], &recording, &err);

    if (!rc) {
        while ((rc = compare_span(&parts, &recording, options, &err)) == -EAGAIN)
            parts_release(&parts);
    }
    if (!rc) {
        struct run_diffs runs = {parts.diffs.items, parts.diffs.count};

        rc = json && !save_json(json, run_diffs_write_json, &runs);
        if (!options_take_stdout(options))
            print_parts(&parts, &options->summary);
        fflush(stdout);
        tell_of_restarts(&parts);
    }
    parts_release(&parts);
    return finish(&recording, rc, &err);
}
