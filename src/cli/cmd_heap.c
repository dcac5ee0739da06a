/* The commands that read heaps without probes: heap and inspect. */
#include "commands.h"
#include "nmtbpf/analysis/heap_verdicts.h"
#include "nmtbpf/analysis/object_verdicts.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/inspect/inspect.h"
#include "nmtbpf/target/opener.h"
#include "outputs.h"

#include <sys/stat.h>

#define DRAW_AFTER_MS 500
#define REDRAW_MS 100
#define LOG_EVERY_MS 3000

struct progress {
    bool on_terminal, is_shown;
    int64_t next_ms;
};

static bool show_progress(void *context, const char *step, uint64_t done, uint64_t total)
{
    struct progress *progress = context;

    if (!total || now_ms() < progress->next_ms)
        return true;
    progress->next_ms = now_ms() + (progress->on_terminal ? REDRAW_MS : LOG_EVERY_MS);
    progress->is_shown = progress->on_terminal;
    fprintf(stderr, "%s%s: %d%% of %s%s", progress->on_terminal ? "\r" : "nmtbpf: ", step,
            (int)(100.0 * (double)done / (double)total), size_text((int64_t)total).text,
            progress->on_terminal ? "\033[K" : "\n");
    return true;
}

static int explain_no_heap(const struct options *options, const struct heap_set *set,
                           struct error *err)
{
    int pid = options->tracker.pid;

    if (set->refusals.count)
        return fail(err, -EINVAL, "%s", set->refusals.items[0]);

    AUTO_FREE char *sought = heap_list_sought(!pid, pid ? " and no " : " or ");

    if (pid)
        return fail(err, -ENOENT,
                    "process %d has no %s; for another allocator, `nmtbpf -p %d` shows the pages "
                    "of the blocks that it tracks",
                    pid, sought, pid);
    return fail(err, -EINVAL,
                "%s is not %s; for a process use -p PID, and for a saved report `nmtbpf report`",
                options->files[0], sought);
}

/* Fills the report from `target`, or from the file that the options name if that is NULL. */
typedef int (*heap_reader)(const struct options *options, const struct target *target,
                           const struct heap_walk_options *walk, struct report *report,
                           struct error *err);

static int walk_heaps(const struct options *options, const struct target *target,
                      const struct heap_walk_options *walk, struct report *report,
                      struct error *err)
{
    struct heap_set *set = NULL;
    int rc = target ? heap_walk_process(target, walk, &set, err)
                    : heap_walk_file(options->files[0], walk, &set, err);

    if (!rc && !set->heaps.count)
        rc = explain_no_heap(options, set, err);
    if (!rc)
        report_add_heaps(report, set);
    heap_set_release(set);
    return rc;
}

static int inspect_heaps(const struct options *options, const struct target *target,
                         const struct heap_walk_options *walk, struct report *report,
                         struct error *err)
{
    struct inspect_options settings = {*walk, .finds_lost = true,
                                       .preview = options->tracker.preview};
    struct inspection *inspection;
    int rc = inspect_process(target, &settings, &inspection, err);

    if (rc)
        return rc;
    report->storage = inspection;
    report_add_heaps(report, inspection->heaps);
    report_add_objects(report, &inspection->objects, 0, NULL, NULL);
    vec_for_each (warning, &inspection->warnings)
        report_warn(report, "%s", *warning);
    return 0;
}

static int read_process(const struct options *options, heap_reader read,
                        const struct heap_walk_options *walk, struct report *report,
                        struct error *err)
{
    struct target *target;
    int rc = target_open(options->tracker.pid, &target, err);

    if (rc)
        return rc;

    AUTO_FREE char *command = target_command(target);
    AUTO_FREE char *program = target_program(target);

    report->target.pid = options->tracker.pid;
    report->target.command = arena_strdup(&report->arena, command);
    report->target.program = arena_strdup(&report->arena, program);
    rc = read(options, target, walk, report, err);
    for (size_t i = 0; target_file_warning(target, i); i++)
        report_warn(report, "%s", target_file_warning(target, i));
    target_close(target);
    return rc;
}

static int read_heaps(const struct options *options, heap_reader read, struct report *report,
                      struct error *err)
{
    bool on_terminal = isatty(STDERR_FILENO);
    struct progress progress = {on_terminal,
                                .next_ms = now_ms() + (on_terminal ? DRAW_AFTER_MS : LOG_EVERY_MS)};
    struct heap_walk_options walk = {.search_everywhere = true,
                                     .search_files = true,
                                     .context = &progress,
                                     .keep_going = options->quiet ? NULL : show_progress};
    int rc = options->tracker.pid ? read_process(options, read, &walk, report, err)
                                  : read(options, NULL, &walk, report, err);

    if (progress.is_shown)
        fputs("\r\033[K", stderr);
    report_sort(report);
    return rc;
}

static bool would_replace_input(const struct options *options)
{
    struct stat input, output;

    if (options->tracker.pid || stat(options->files[0], &input))
        return false;
    for (size_t i = 0; i < OUTPUT_FORMATS; i++) {
        if (options->outputs[i] && stat(options->outputs[i], &output) == 0 &&
            output.st_dev == input.st_dev && output.st_ino == input.st_ino)
            return true;
    }
    return false;
}

/* A live process may own memory in the midst of its heap, but a file at rest has no such excuse. */
static bool is_damaged_file(const struct heap_summary *heap)
{
    return heap->from_file && !heap->changing && (heap->partial || heap->drift_bytes);
}

static enum exit_code show(const struct options *options, struct outputs *outputs,
                           const struct report *report)
{
    bool written = outputs_write(outputs, report, WRITE_FINAL);

    if (!options->quiet && !options_take_stdout(options)) {
        if (options->tracker.pid)
            printf("%d: %s\n", options->tracker.pid, report->target.command);
        summary_print(stdout, report, &options->summary);
    }
    if (is_damaged_file(report->heaps)) {
        fflush(stdout);
        log_message("%s is damaged, so its figures are incomplete", options->files[0]);
        return EXIT_FAILED;
    }
    return written ? EXIT_DONE : EXIT_FAILED;
}

static enum exit_code read_and_show(const struct options *options, heap_reader read)
{
    struct report *report = report_create();
    struct outputs outputs;
    struct error err;
    enum exit_code status = EXIT_FAILED;

    report->heaps_alone = true;
    report->taken_at = wall_ms();
    if (outputs_open(&outputs, options, &err) || read_heaps(options, read, report, &err))
        log_message("%s", err.text);
    else
        status = show(options, &outputs, report);
    outputs_close(&outputs);
    report_release(report);
    return status;
}

int cmd_heap(const struct options *options)
{
    if (would_replace_input(options)) {
        log_message("an output would replace %s itself; give it another name", options->files[0]);
        return EXIT_USAGE;
    }
    return read_and_show(options, walk_heaps);
}

int cmd_inspect(const struct options *options)
{
    return read_and_show(options, inspect_heaps);
}
