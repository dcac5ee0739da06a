#include "nmtbpf/record/recorder.h"

#include "describe.h"
#include "nmtbpf/analysis/small_sites.h"
#include "nmtbpf/base/file.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/history.h"
#include "thinning.h"

#include <sys/file.h>

/* The helpers of a recorder that was killed hold its lock for a moment longer. */
#define LOCK_TRIES 50
#define LOCK_PAUSE_US 20000
#define PERIODIC_ROOM 5000 /* frames, which take some 20 ms to write */
#define PACE 300
#define SAVINGS_NS 100000000
#define FEWEST_USEFUL 8

struct recorder {
    struct recorder_options options;
    int fd;
    VEC(struct kept) kept;
    struct {
        int64_t number, run, at_ms, elapsed_ms, level;
    } latest;          /* in the folder, by any recorder */
    uint64_t subject;  /* of the run; 0 before the first snapshot */
    int64_t origin_ms; /* the elapsed_ms at which that began */
    struct last_moment last;
    struct report *highest; /* that it has glanced at since the last snapshot; or NULL */
    struct pacer pacer;
    bool is_failing, has_told_size, has_told_pace;
};

static void note_snapshot(void *context, const struct folder_entry *entry,
                          const struct moment *moment)
{
    struct recorder *recorder = context;

    vec_push(&recorder->kept, kept_of(entry, moment));
    recorder->latest.number = entry->number;
    recorder->latest.run = MAX(recorder->latest.run, moment->run);
    recorder->latest.at_ms = moment->at_ms;
    recorder->latest.elapsed_ms = MAX(recorder->latest.elapsed_ms, moment->elapsed_ms);
    recorder->latest.level = moment_level(moment);
}

static int take_folder(struct recorder *recorder, struct error *err)
{
    const char *path = recorder->options.folder;

    recorder->fd = output_folder_open(path, file_owner_of_sudo(), err);
    if (recorder->fd < 0)
        return recorder->fd;
    for (int tries = 1; flock(recorder->fd, LOCK_EX | LOCK_NB); tries++) {
        if (errno != EWOULDBLOCK)
            return fail_errno(err, "cannot lock %s", path);
        if (tries == LOCK_TRIES)
            return fail(err, -EBUSY,
                        "another nmtbpf is already recording to %s; stop it, or give --record "
                        "another folder",
                        path);
        usleep(LOCK_PAUSE_US);
    }

    int rc = folder_scan(recorder->fd,
                         &(struct folder_visitor){.context = recorder, .snapshot = note_snapshot});

    return rc ? fail(err, rc, "cannot read %s: %s", path, error_text(-rc)) : 0;
}

int recorder_open(const struct recorder_options *options, struct recorder **out, struct error *err)
{
    struct recorder *recorder = mem_alloc(1, sizeof(*recorder));

    recorder->options = *options;
    recorder->pacer = (struct pacer){.one_part_in = PACE, .max_savings_ns = SAVINGS_NS};

    int rc = take_folder(recorder, err);

    if (rc)
        recorder_close(recorder);
    else
        *out = recorder;
    return rc;
}

void recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return;
    cleanup_close(&recorder->fd);
    vec_free(&recorder->kept);
    table_release(&recorder->last.endings);
    report_release(recorder->highest);
    free(recorder);
}

static void thin(struct recorder *recorder)
{
    const struct recorder_options *options = &recorder->options;
    struct kept *all = recorder->kept.items;
    int64_t bytes = vec_last(&recorder->kept)->entry.bytes;

    for (size_t i; (i = thinning_choose(all, recorder->kept.count, options->keep_bytes)) <
                   recorder->kept.count;) {
        int rc = folder_delete(recorder->fd, &all[i].entry);

        if (rc)
            log_message("warning: cannot delete %s/%s: %s", options->folder, all[i].entry.name,
                        error_text(-rc));
        memmove(all + i, all + i + 1, (--recorder->kept.count - i) * sizeof(*all));
    }
    if (bytes > options->keep_bytes / FEWEST_USEFUL && !recorder->has_told_size) {
        recorder->has_told_size = true;
        log_message("warning: a snapshot takes %s, so %s keeps few, though always the last; raise "
                    "--keep from %s",
                    size_text(bytes).text, options->folder, size_text(options->keep_bytes).text);
    }
}

/* An exec starts the counts again, as a new process does. */
static uint64_t subject_of(const struct report *report)
{
    return hash_text(hash_text(report->target.pid, report->started_at), report->target.command) | 1;
}

/* Only the wall clock knows how long nothing was recorded, and it may have been set back. */
static void begin_run(struct recorder *recorder, const struct report *view)
{
    int64_t pause_ms = recorder->kept.count ? MAX(view->taken_at - recorder->latest.at_ms, 1) : 0;

    recorder->origin_ms = recorder->latest.elapsed_ms + pause_ms - view->duration_ms;
    recorder->latest.run = MAX(recorder->latest.run + 1, view->taken_at);
    table_release(&recorder->last.endings);
    recorder->last = (struct last_moment){0};
}

static int write_snapshot(struct recorder *recorder, const struct report *report,
                          enum recording_occasion occasion)
{
    struct report *view = recorded_view(report, recorder->options.of_family);
    struct arena arena = {0};
    struct last_moment next;
    struct folder_entry entry;

    if (recorder->subject != subject_of(report))
        begin_run(recorder, view);
    recorder->subject = subject_of(report);

    struct moment moment = moment_describe(report, view, &recorder->last, &next, &arena);

    moment.run = recorder->latest.run;
    moment.elapsed_ms = MAX(recorder->origin_ms + view->duration_ms, recorder->latest.elapsed_ms);
    moment.is_last = occasion == RECORD_LAST;
    moment.shared = recorder->options.of_family;

    struct report *folded =
        report_fold(report, occasion == RECORD_PERIODIC ? PERIODIC_ROOM : ROOM_TO_SEND);
    int rc = folder_write(recorder->fd, recorder->latest.number + 1,
                          &(struct snapshot_document){&moment, folded}, &entry);

    table_release(rc ? &next.endings : &recorder->last.endings);
    if (!rc) {
        recorder->last = next;
        note_snapshot(recorder, &entry, &moment);
        thin(recorder);
    }
    arena_release(&arena);
    report_release(folded);
    report_release(view);
    return rc;
}

static int64_t level_of(const struct report *report)
{
    const struct usage *total = &(report->family ?: report)->total;

    return MAX(total->pss_bytes, 0) + MAX(total->swap_bytes, 0);
}

void recorder_glance(struct recorder *recorder, struct report *report)
{
    if (level_of(report) <=
        (recorder->highest ? level_of(recorder->highest) : recorder->latest.level))
        return;
    report_release(recorder->highest);
    recorder->highest = report_retain(report);
}

static bool is_skipped(struct recorder *recorder, const struct report *report)
{
    if (!recorder->options.keeps_to_cost || pacer_is_due(&recorder->pacer, now_ns()) ||
        recorder->subject != subject_of(report) || report_has_new_ending(report, &recorder->last))
        return false;
    if (!recorder->has_told_pace)
        log_message(
            "snapshots are large, so they are taken less often; --save-every sets a period");
    recorder->has_told_pace = true;
    return true;
}

bool recorder_add(struct recorder *recorder, const struct report *report,
                  enum recording_occasion occasion)
{
    const struct report *highest = recorder->highest;
    int64_t began_ns = thread_cpu_ns();

    if (occasion == RECORD_PERIODIC && is_skipped(recorder, report))
        return true;
    /* A family's figures are of the living, so those of one that was killed are only there. */
    if (highest && highest != report && recorder->subject == subject_of(highest) &&
        stands_above(level_of(highest), level_of(report)))
        write_snapshot(recorder, highest, RECORD_PERIODIC);

    int rc = write_snapshot(recorder, report, occasion);

    report_release(recorder->highest);
    recorder->highest = NULL;
    pacer_charge(&recorder->pacer, now_ns(), thread_cpu_ns() - began_ns);
    if (rc && (!recorder->is_failing || occasion != RECORD_PERIODIC))
        log_message("cannot add a snapshot to %s: %s; the earlier ones are kept",
                    recorder->options.folder, error_text(-rc));
    else if (!rc && recorder->is_failing)
        log_message("snapshots are added to %s again", recorder->options.folder);
    recorder->is_failing = rc;
    return !rc;
}
