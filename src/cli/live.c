#include "live.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/output/heatmap.h"
#include "nmtbpf/output/html.h"
#include "nmtbpf/output/profiles.h"
#include "nmtbpf/output/report_json.h"

static output_writer writer_for(const char *path)
{
    static const struct {
        const char *extension;
        output_writer writer;
    } formats[] = {
        {".html", html_write},   {".png", heatmap_write_png}, {".gz", pprof_write},
        {".pprof", pprof_write}, {".folded", folded_write},
    };
    const char *extension = strrchr(path, '.');

    for (size_t i = 0; extension && i < ARRAY_SIZE(formats); i++) {
        if (strcasecmp(extension, formats[i].extension) == 0)
            return formats[i].writer;
    }
    return report_write_json;
}

static int save(void *tracker, const struct report *report, const char *path, struct error *err)
{
    struct output_file *file;
    int rc = output_file_open(path, file_owner_of_sudo(), &file, err);

    (void)tracker;
    if (rc)
        return rc;
    if (output_file_is_stream(file))
        rc = fail(err, -EINVAL, "%s is not a plain file; choose another name", path);
    else
        rc = output_file_write(file, writer_for(path), report, err);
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
