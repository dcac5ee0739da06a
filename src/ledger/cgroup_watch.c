#include "nmtbpf/ledger/cgroup_watch.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"

#include <fcntl.h>

#define PROC_FILE_LIMIT (64 << 20)

struct cgroup_watch {
    char *membership; /* that the places were found for */
    bool located, self_located, has_reading;
    struct cgroup_place place, own_place;
    struct cgroup_reading reading;
    struct series history;
};

struct cgroup_watch *cgroup_watch_create(void)
{
    return mem_alloc(1, sizeof(struct cgroup_watch));
}

void cgroup_watch_destroy(struct cgroup_watch *watch)
{
    vec_free(&watch->reading.ceilings);
    free(watch->membership);
    free(watch);
}

static char *read_own(const char *path)
{
    char *text;

    return file_read(AT_FDCWD, path, PROC_FILE_LIMIT, &text, NULL) ? mem_strdup("") : text;
}

static void locate(struct cgroup_watch *watch, const char *membership)
{
    AUTO_FREE char *mounts = read_own("/proc/self/mountinfo");
    AUTO_FREE char *own = read_own("/proc/self/cgroup");

    vec_free(&watch->reading.ceilings);
    free(watch->membership);
    *watch = (struct cgroup_watch){.membership = mem_strdup(membership)};
    watch->located = cgroup_locate(membership, mounts, &watch->place);
    watch->self_located = cgroup_locate(own, mounts, &watch->own_place);
}

static void refresh(struct cgroup_watch *watch, const char *membership, int64_t anonymous_bytes,
                    int64_t now_ms)
{
    if (!watch->membership || strcmp(membership, watch->membership) != 0)
        locate(watch, membership);
    watch->has_reading =
        watch->located &&
        cgroup_read(&watch->place, anonymous_bytes, watch->self_located ? &watch->own_place : NULL,
                    &watch->reading);
    if (watch->has_reading)
        charge_history_add(&watch->history, now_ms, &watch->reading.charge);
}

void cgroup_watch_refresh(struct cgroup_watch *watch, const struct target *target,
                          int64_t anonymous_bytes, int64_t now_ms)
{
    AUTO_FREE char *membership = target_read_proc(target, "cgroup", NULL);
    struct target_status status;

    /* A process that is exiting has already left its cgroup. */
    if (membership && target_read_status(target, &status) == 0 && status.resident_bytes)
        refresh(watch, membership, anonymous_bytes, now_ms);
}

void cgroup_watch_refresh_family(struct cgroup_watch *watch, int version, const char *path,
                                 const struct report *family, int64_t now_ms)
{
    AUTO_FREE char *membership = mem_printf("%s:%s\n", version == 1 ? "1:memory" : "0:", path);
    struct cgroup_charge *charge = &watch->reading.charge;

    refresh(watch, membership, family->anonymous_pss_bytes, now_ms);
    if (watch->has_reading && charge->other_processes_bytes > 0 &&
        charge->process_count == family->members.process_count) {
        charge->other_bytes += charge->other_processes_bytes;
        charge->other_processes_bytes = 0;
    }
}

const struct cgroup_reading *cgroup_watch_reading(const struct cgroup_watch *watch)
{
    return watch->has_reading ? &watch->reading : NULL;
}

void cgroup_watch_report(const struct cgroup_watch *watch, struct report *report)
{
    if (!watch->has_reading)
        return;

    struct cgroup_charge *charge =
        arena_copy(&report->arena, &watch->reading.charge, sizeof(*charge));
    int64_t shared = watch->reading.shared_limit_bytes;

    charge->path = text_clean(arena_strdup(&report->arena, watch->place.path));
    if (report->target.exited) {
        int64_t kills = cgroup_oom_kills(&watch->place);

        charge->oom_kills = MAX(charge->oom_kills, kills);
    }
    report->cgroup = charge;
    /* A limit above the host's memory is never reached. */
    if (shared != FIGURE_UNKNOWN && shared / (int64_t)page_size() < sysconf(_SC_PHYS_PAGES))
        report_warn(report,
                    "nmtbpf shares a cgroup limit of %s with the target: its own memory counts "
                    "against that, and an OOM kill may take both; run it outside that cgroup",
                    size_text(shared).text);
}
