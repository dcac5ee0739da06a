/* A recording, as it is read: the moments of its snapshots, and any one of those whole. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/moment.h"
#include "nmtbpf/model/timeline.h"

struct recorded {
    const char *file;
    struct moment moment; /* its elapsed_ms is no less than that of the one before */
};

struct recording {
    const char *folder;
    int fd;
    VEC(struct recorded) snapshots; /* the oldest first; at least one */
    VEC(const char *) warnings;     /* on what was passed over */
    struct moment_store *store;
    struct arena arena;
};

static inline const struct moment *recording_moment(const struct recording *recording, size_t index)
{
    return &recording->snapshots.items[index].moment;
}

/* It is to be closed either way. */
int recording_open(const char *folder, struct recording *recording, struct error *err);
void recording_close(struct recording *recording);

/* If that fails for damage, the snapshot is taken out with a warning, so that indexes move, and the
 * result is -EAGAIN while any is left. */
int recording_load(struct recording *recording, size_t index, struct report **out,
                   struct error *err);

/* The run as one process; of a family, with Pss for resident bytes. For the caller to release,
 * before the report. */
struct report *recorded_view(const struct report *report, bool of_family);

/* The index of the highest snapshot. */
size_t recording_peak(const struct recording *recording);

/* It points into the recording. */
void timeline_init(struct timeline *timeline, const struct recording *recording);
void timeline_release(struct timeline *timeline);

/* A moment as people give it. */
struct when {
    enum {
        WHEN_UNSAID,
        WHEN_END,
        WHEN_PEAK,
        WHEN_CLOCK,      /* `ms` is as in clock.h */
        WHEN_OF_DAY,     /* `ms` after a local midnight */
        WHEN_BEFORE_END, /* by `ms` */
    } kind;
    int64_t ms;
    const char *text;
};

/* "end", "peak", RFC 3339, "14:05", "14:05:30" or "-10m". It keeps `text`. */
bool when_parse(const char *text, struct when *when);

/* The nearest snapshot. A time that lies well outside the recording is an error. */
int recording_find(const struct recording *recording, struct when at, size_t *index,
                   struct error *err);
/* The nearest to each end of a span, which is by default the whole, and may reach beyond it. */
int recording_find_span(const struct recording *recording, struct when from, struct when to,
                        size_t indexes[2], struct error *err);
