#include "nmtbpf/record/recording.h"

#include "folder.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/output/report_json.h"

#include <fcntl.h>

#define MOST_NAMED 50

static void add_snapshot(void *context, const struct folder_entry *entry,
                         const struct moment *moment)
{
    struct recording *recording = context;
    struct recorded snapshot = {arena_strdup(&recording->arena, entry->name), *moment};

    if (recording->snapshots.count)
        snapshot.moment.elapsed_ms =
            MAX(moment->elapsed_ms, vec_last(&recording->snapshots)->moment.elapsed_ms);
    vec_push(&recording->snapshots, snapshot);
}

static void pass_over(void *context, const char *name, const char *why)
{
    struct recording *recording = context;

    if (recording->warnings.count < MOST_NAMED)
        vec_push(&recording->warnings,
                 text_clean(arena_printf(&recording->arena, "%s/%s is passed over: %s",
                                         recording->folder, name, why)));
    else if (recording->warnings.count == MOST_NAMED)
        vec_push(&recording->warnings, "more files are passed over than are named");
}

static int check_any(const struct recording *recording, struct error *err)
{
    if (recording->snapshots.count)
        return 0;
    return fail(err, -ENOENT,
                "cannot read %s: Is a directory, and has no snapshots; name a report, or a folder "
                "that --record made",
                recording->folder);
}

int recording_open(const char *folder, struct recording *recording, struct error *err)
{
    *recording = (struct recording){.store = moment_store_create()};
    recording->folder = text_clean(arena_strdup(&recording->arena, folder));
    recording->fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

    struct folder_visitor visitor = {.context = recording,
                                     .store = recording->store,
                                     .snapshot = add_snapshot,
                                     .other = pass_over};
    int rc = recording->fd < 0 ? -errno : folder_scan(recording->fd, &visitor);

    if (rc)
        return fail(err, rc, "cannot read %s: %s", folder, error_text(-rc));
    return check_any(recording, err);
}

void recording_close(struct recording *recording)
{
    cleanup_close(&recording->fd);
    vec_free(&recording->snapshots);
    vec_free(&recording->warnings);
    moment_store_destroy(recording->store);
    arena_release(&recording->arena);
}

int recording_load(struct recording *recording, size_t index, struct report **out,
                   struct error *err)
{
    struct recorded *snapshot = &recording->snapshots.items[index];
    AUTO_CLOSE int fd = folder_open_file(recording->fd, snapshot->file);
    int rc = fd < 0 ? fail(err, fd, "%s", error_text(-fd)) : report_read_json(fd, out, err);

    if (!rc || is_shortage(-rc))
        return rc;
    pass_over(recording, snapshot->file, err->text);
    memmove(snapshot, snapshot + 1, (--recording->snapshots.count - index) * sizeof(*snapshot));
    return check_any(recording, err) ?: -EAGAIN;
}

size_t recording_peak(const struct recording *recording)
{
    const struct recorded *peak = recording->snapshots.items;

    vec_for_each (snapshot, &recording->snapshots) {
        if (moment_height(&snapshot->moment) > moment_height(&peak->moment))
            peak = snapshot;
    }
    return peak - recording->snapshots.items;
}
