#include "live.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/output/heatmap.h"
#include "nmtbpf/output/html.h"
#include "nmtbpf/output/profiles.h"
#include "nmtbpf/output/report_json.h"

#include <fnmatch.h>

static output_writer writer_for(const char *path)
{
    static const struct {
        const char *pattern;
        output_writer writer;
    } formats[] = {
        {"*.html", html_write}, {"*.png", heatmap_write_png}, {"*.json.gz", report_write_json},
        {"*.gz", pprof_write},  {"*.pprof", pprof_write},     {"*.folded", folded_write},
    };

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (fnmatch(formats[i].pattern, path, FNM_CASEFOLD) == 0)
            return formats[i].writer;
    }
    return report_write_json;
}

static int save(void *tracker, const struct report *report, const char *path, struct error *err)
{
    struct output_file *file;
    output_writer writer = writer_for(path);
    int rc = writer == report_write_json ? output_file_open_json(path, &file, err)
                                         : output_file_open(path, file_owner_of_sudo(), &file, err);

    (void)tracker;
    if (rc)
        return rc;
    if (output_file_is_stream(file))
        rc = fail(err, -EINVAL, "%s is not a plain file; choose another name", path);
    else
        rc = output_file_write(
            file, output_file_is_compressed(file) ? report_write_folded_json : writer, report, err);
    output_file_close(file);
    return rc;
}

static void quit(void *tracker)
{
    tracker_stop(tracker);
}

static void suspend(void *tracker)
{
    tracker_suspend(tracker);
}

int live_open(struct tracker *tracker, struct live_view **out, struct error *err)
{
    return live_view_create(&(struct live_view_callbacks){tracker, quit, save, suspend}, out, err);
}
