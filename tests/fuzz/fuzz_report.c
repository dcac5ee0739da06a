/* Whatever the reader accepts, the textual outputs must take, and the reader must accept again. */
#include "nmtbpf/analysis/config.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/output/metrics.h"
#include "nmtbpf/output/profiles.h"
#include "nmtbpf/output/report_json.h"
#include "nmtbpf/output/summary.h"
#include "nmtbpf/output/verdict.h"

#include <sys/mman.h>

static struct report *read_back(int fd)
{
    struct report *report;
    struct error err;

    return lseek(fd, 0, SEEK_SET) || report_read_json(fd, &report, &err) ? NULL : report;
}

static void compare_with_itself(FILE *out, struct report *report,
                                const struct summary_options *options)
{
    char text[] = "[total]\nmalloc_live = 0\nmalloc_peak = +5%\nresident_peak = 1\n"
                  "[category A]\nfunction = f\nmalloc_live_count = 0\n"
                  "[program a*]\nmalloc_peak = 1\n[suppress]\nmodule = lib*\n";
    struct report_diff diff;
    struct config config;

    report_diff_init(&diff, report, report);
    summary_print_diff(out, &diff, options);
    report_diff_release(&diff);
    config_parse("fuzz.ini", text, strlen(text), &config, NULL);
    config_check_names(&config, report, NULL);
    summary_print_check(out, config_check(&config, report, report));
    config_release(&config);
}

static void show_peak(FILE *out, const struct report *report)
{
    const struct summary_options options = {.scale = SCALE_KB, .at_peak = true};
    struct report *peak = report_at_peak(report);

    summary_print(out, report, &options);
    pprof_write(out, peak, NULL);
    if (!report->heaps_alone)
        compare_with_itself(out, peak, &options);
    report_release(peak);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct summary_options options = {.scale = SCALE_KB, .detail = true};
    AUTO_CLOSE int fd = memfd_create("input", 0);
    AUTO_FCLOSE FILE *out = fdopen(memfd_create("output", 0), "w");
    struct report *report = write(fd, data, size) == (ssize_t)size ? read_back(fd) : NULL;

    if (!report)
        return 0;
    report_write_json(out, report, NULL);
    fflush(out);

    struct report *again = read_back(fileno(out));

    if (!again)
        abort();
    report_release(again);
    summary_print(out, report, &options);
    if (report->check)
        summary_print_check(out, report->check);
    verdict_write_markdown(out, report, NULL);
    verdict_write_junit(out, report, NULL);
    folded_write(out, report, NULL);
    pprof_write(out, report, NULL);
    metrics_write(out, report, NULL);
    show_peak(out, report);
    if (!report->heaps_alone)
        compare_with_itself(out, report, &options);
    report_release(report);
    return 0;
}
