/* What leads each snapshot of a recording: its place there, and its largest figures. It is small
 * whatever the report's size, so a timeline is made from these alone. */
#pragma once

#include "nmtbpf/model/report.h"

#define MOMENT_MAX_CATEGORIES 32
#define MOMENT_MAX_SITES 48
#define MOMENT_MAX_FINDINGS 6
#define MOMENT_MAX_ENDINGS 8

/* A category, or all the sites that have one owner and one caller. */
struct holding {
    const char *category;
    const struct frame *owner, *caller; /* both may be NULL; a category has neither */
    bool pool;
    bool mapped;                 /* rather than from malloc; of a category, mostly */
    int64_t bytes, margin_bytes; /* resident */
};

struct holdings {
    const struct holding *items; /* by what each may hold, the most first */
    size_t count;
    int64_t unlisted_bytes; /* the most that another may hold */
};

struct moment_finding {
    const char *text, *category;
    const struct frame *owner; /* of a leak; else NULL */
    int64_t bytes;
};

/* A process that has ended since the snapshot before. */
struct moment_ending {
    int64_t pid, at_ms, peak_resident_bytes;
    const char *program, *how;
    bool oom_killed;
    struct holdings sites; /* if it was */
    const char *finding;   /* likewise; or NULL */
};

struct moment {
    int64_t run;        /* another wherever counting starts again */
    int64_t at_ms;      /* as in clock.h */
    int64_t elapsed_ms; /* since the recording began, whatever the clock did */
    bool is_last;       /* nmtbpf ended after it */
    const char *trigger;
    int64_t pid;
    const char *program;
    int64_t process_count, ended_count; /* alive, and not */
    bool estimated, complete;
    bool shared;                                     /* resident bytes are Pss */
    int64_t resident_bytes, swap_bytes, limit_bytes; /* the last may be FIGURE_UNKNOWN */
    int64_t highest_bytes, highest_at_ms;            /* resident, since the snapshot before */
    struct holdings categories, sites;
    struct holdings at_peak; /* sites, if malloc bytes peaked far above both snapshots */
    const struct moment_finding *findings;
    size_t finding_count;
    const struct moment_ending *endings;
    size_t ending_count;
};

/* What a timeline follows. Memory that is swapped out has not been given back. */
static inline int64_t moment_level(const struct moment *moment)
{
    return moment->resident_bytes + moment->swap_bytes;
}

static inline int64_t moment_height(const struct moment *moment)
{
    return MAX(moment->resident_bytes, moment->highest_bytes) + moment->swap_bytes;
}

/* The same for it in every snapshot. */
uint64_t holding_key(const struct holding *holding);

/* These point into the report and the arena. */
struct holdings report_largest_categories(const struct report *report, struct arena *arena);
struct holdings report_largest_sites(const struct report *report, size_t most, struct arena *arena);
/* By what they held when malloc bytes peaked. */
struct holdings report_sites_at_peak(const struct report *report, size_t most, struct arena *arena);
/* With a name of bounded length. Accepts NULL. */
const struct frame *frame_in_brief(const struct frame *frame, struct arena *arena);
