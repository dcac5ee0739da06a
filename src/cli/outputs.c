#include "outputs.h"

#include "nmtbpf/analysis/small_sites.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/output/heatmap.h"
#include "nmtbpf/output/html.h"
#include "nmtbpf/output/metrics.h"
#include "nmtbpf/output/profiles.h"
#include "nmtbpf/output/report_json.h"
#include "nmtbpf/output/verdict.h"

#define LARGE_FILE_BYTES (8 << 20)
#define REWRITTEN_BYTES_PER_SECOND (512 << 10)

static const output_writer writers[OUTPUT_FORMATS] = {
    [OUTPUT_JSON] = report_write_json,
    [OUTPUT_PPROF] = pprof_write,
    [OUTPUT_FOLDED] = folded_write,
    [OUTPUT_HTML] = html_write,
    [OUTPUT_PNG] = heatmap_write_png,
    [OUTPUT_METRICS] = metrics_write,
    [OUTPUT_MARKDOWN] = verdict_write_markdown,
    [OUTPUT_JUNIT] = verdict_write_junit,
};

int outputs_open(struct outputs *outputs, const struct options *options, struct error *err)
{
    *outputs = (struct outputs){.profiles_at_peak = options->summary.at_peak};
    for (enum output_format format = 0; format < OUTPUT_FORMATS; format++) {
        const char *path = options->outputs[format];
        bool is_binary = format == OUTPUT_PPROF || format == OUTPUT_PNG;

        if (!path)
            continue;
        if (is_binary && strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
            return fail(err, -EINVAL,
                        "stdout is a terminal, and the output is binary; name a file");

        struct output_file **file = &outputs->files[format];
        int rc = format == OUTPUT_JSON ? output_file_open_json(path, file, err)
                                       : output_file_open(path, file_owner_of_sudo(), file, err);

        if (rc)
            return rc;
    }
    return 0;
}

void outputs_close(struct outputs *outputs)
{
    for (size_t i = 0; i < OUTPUT_FORMATS; i++)
        output_file_close(outputs->files[i]);
}

/* These formats have no place for a null or a warning that their readers would show. */
static void warn_of_profiles(const struct outputs *outputs, const struct report *report)
{
    if (!outputs->files[OUTPUT_PPROF] && !outputs->files[OUTPUT_FOLDED])
        return;
    if (outputs->profiles_at_peak && !report_has_peak(report))
        log_message("warning: " PEAK_NEEDS ", so the profile has nothing in use");
    else if (report->total.malloc.live_bytes == FIGURE_UNKNOWN)
        log_message(
            "warning: malloc was not traced, so the profile has no samples of this process");
    else if (!report->complete)
        log_message("warning: events were lost, so the profile's figures may be wrong");
    else if (report->estimated)
        log_message("warning: the profile's figures are estimates from sampling");
}

static int write_one(const struct outputs *outputs, enum output_format format,
                     const struct report *report, enum write_occasion occasion, struct error *err)
{
    struct output_file *file = outputs->files[format];
    bool is_profile = format == OUTPUT_PPROF || format == OUTPUT_FOLDED;
    bool is_packed = output_file_is_compressed(file);
    bool is_bulky = (format == OUTPUT_JSON && !is_packed) || format == OUTPUT_FOLDED;
    struct report *folded =
        is_bulky && occasion == WRITE_PERIODIC ? report_fold(report, ROOM_TO_REWRITE) : NULL;
    struct report *peak =
        is_profile && outputs->profiles_at_peak ? report_at_peak(folded ?: report) : NULL;
    int rc = output_file_write(file, is_packed ? report_write_folded_json : writers[format], peak ?: folded ?: report, err);

    report_release(peak);
    report_release(folded);
    return rc;
}

/* The pages of a huge heap, or thousands of processes, cannot be folded. */
static void pace_rewrites(struct pacer *pacer, int64_t size)
{
    if (size < LARGE_FILE_BYTES)
        return;
    if (!pacer->one_part_in)
        log_message("an output has grown to %s, so --save-every rewrites it only at %s a second; "
                    "it is written in full on SIGUSR1 and at the end",
                    size_text(size).text, size_text(REWRITTEN_BYTES_PER_SECOND).text);
    pacer->one_part_in = 1000000000 / REWRITTEN_BYTES_PER_SECOND;
    pacer_charge(pacer, now_ns(), size);
}

static bool write_each(struct outputs *outputs, const struct report *report,
                       enum write_occasion occasion, bool to_streams)
{
    bool all_written = true;

    for (size_t i = 0; i < OUTPUT_FORMATS; i++) {
        struct output_file *file = outputs->files[i];
        struct error err;

        if (!file || output_file_is_stream(file) != to_streams)
            continue;
        if (output_is_verdict(i) && occasion != WRITE_FINAL)
            continue;

        if (occasion == WRITE_PERIODIC && !pacer_is_due(&outputs->rewrites[i], now_ns()))
            continue;

        bool failed = write_one(outputs, i, report, occasion, &err);

        if (occasion == WRITE_PERIODIC)
            pace_rewrites(&outputs->rewrites[i], output_file_size(file));
        if (failed && (occasion != WRITE_PERIODIC || !outputs->is_failing[i]))
            log_message("%s", err.text);
        outputs->is_failing[i] = failed;
        all_written &= !failed;
    }
    return all_written;
}

bool outputs_write(struct outputs *outputs, const struct report *report,
                   enum write_occasion occasion)
{
    /* Files go first, since a pipe's reader may stall, or end nmtbpf by leaving. */
    bool all_written = write_each(outputs, report, occasion, false);

    if (occasion != WRITE_PERIODIC)
        all_written &= write_each(outputs, report, occasion, true);
    if (occasion == WRITE_FINAL)
        warn_of_profiles(outputs, report);
    return all_written;
}

FILE *outputs_text_stream(const struct options *options)
{
    return options->tracker.command || options_take_stdout(options) ? stderr : stdout;
}
