/* Tracks a process and its children, and hands out reports. */
#pragma once

#include "nmtbpf/analysis/trigger.h"
#include "nmtbpf/base/error.h"
#include "nmtbpf/collect/collection.h"

#include <sys/types.h>

#define TRACKER_DEFAULT_DEPTH 32
#define TRACKER_DEFAULT_MAX_OVERHEAD 5
#define TRACKER_DEFAULT_MAX_PROCESSES 256
#define TRACKER_MAX_MAX_PROCESSES 1024
#define TRACKER_MAX_DEPTH 256
#define TRACKER_DEFAULT_MAX_BLOCKS (1 << 22)
#define TRACKER_MAX_MAX_BLOCKS (1 << 27)

/* Who a launched command runs as. */
struct run_as {
    const char *name; /* for supplementary groups; NULL if the uid has no account */
    uid_t uid;
    gid_t gid;
};

enum report_reason {
    REPORT_REFRESH,   /* every interval, and once at the start */
    REPORT_SAVE,      /* every save_every_ms */
    REPORT_REQUESTED, /* SIGUSR1: with a fresh scan */
    REPORT_TRIGGERED, /* with a fresh scan and an inspection, if the budget allows */
};

/* Called one at a time, but from any thread. A slow one delays reports, never tracking. */
struct tracker_listener {
    void *context;
    /* What attaching is busy with. May be NULL. */
    void (*progress)(void *context, const char *step);
    /* Every probe is live and the first scan is done. */
    void (*ready)(void *context);
    /* The listener may add to the report, and retain it. */
    void (*report)(void *context, struct report *report, enum report_reason reason);
    /* After a REPORT_TRIGGERED, with the figures that met the conditions. */
    void (*triggered)(void *context, const struct report *report, const char *figures);
};

struct tracker_options {
    /* What to track: one of these four. `pid` is the first of `pids`. */
    pid_t pid, pids[TRACKER_MAX_MAX_PROCESSES];
    size_t pid_count;
    const char *cgroup, *unit;
    char *const *command;
    const struct run_as *run_as; /* NULL: as nmtbpf itself */
    bool follow;
    const struct collector_ops *collector;
    double max_overhead_percent; /* of one core; for a collector that keeps to a limit */
    int64_t interval_ms;
    int64_t duration_ms, save_every_ms; /* 0: never */
    struct trigger_list triggers;
    uint32_t depth, max_blocks, max_processes;
    bool records;         /* a REPORT_SAVE is also due at the start, and when a process is lost */
    bool refresh_names;   /* whether every site of a REPORT_REFRESH needs its frames */
    bool whole_refreshes; /* whether a REPORT_REFRESH is like a REPORT_SAVE: names, and children */
    const struct rule *rules;
    size_t rule_count;
    const char *perf_map_path; /* NULL: /tmp/perf-PID.map */
    bool no_perf_map;
    bool perf_map_instructions; /* an entry for each guest instruction, where that is known */
    /* With launch: whether a limit needs a program's lost blocks at its exit. Any thread may ask.
     */
    bool (*needs_lost)(const void *context, const char *program);
    const void *needs_lost_context;
    bool wants_lost;          /* of the command itself, if they can be found quickly */
    bool preview;             /* inspections keep the first bytes of a few blocks */
    bool caller_takes_ctrl_z; /* and calls tracker_suspend */
    struct tracker_listener listener;
};

/* Whether it attaches to more than one process, or may come to. */
static inline bool tracker_is_set(const struct tracker_options *options)
{
    return !options->command &&
           (options->follow || options->pid_count > 1 || options->cgroup || options->unit);
}

struct tracker_result {
    struct report *report; /* the final one, for the caller to release; NULL if there is none */
    int command_status;    /* of a launched command, as a shell gives it: 126, 127, 128+N too */
};

struct tracker;

/* Blocks the signals that end or stop a process, and SIGUSR1 and SIGCHLD, which it then handles, so
 * call it before starting any thread. It checks the target and the privileges, and is quick. */
int tracker_create(const struct tracker_options *options, struct tracker **out, struct error *err);
/* Tracks until the target exits, the duration ends, a signal arrives or tracker_stop is called.
 * A launched command is always waited for. No probe is left when it returns. */
int tracker_run(struct tracker *tracker, struct tracker_result *result, struct error *err);
/* Reports point into the tracker, so release them first. Accepts NULL. */
void tracker_destroy(struct tracker *tracker);

/* Both may be called from any thread. */
void tracker_stop(struct tracker *tracker);
/* Stops nmtbpf as Ctrl-Z does, without its probes, and returns when it is continued. */
void tracker_suspend(struct tracker *tracker);
