/* What grew between two snapshots of one run. */
#pragma once

#include "nmtbpf/record/recording.h"

#define MOST_CAUSES 6
#define FINDING_LAG 2         /* in snapshots: a finding needs to watch for a while */
#define LEAST_CAUSE_ONE_IN 10 /* of the growth */

struct span {
    size_t first, last;                        /* indexes of the recording */
    int64_t bytes;                             /* negative for a fall */
    struct timeline_cause causes[MOST_CAUSES]; /* of a rise; the largest first */
    size_t cause_count;
};

struct span span_between(const struct recording *recording, size_t first, size_t last);
/* Whether most of its growth is in the heap, with no known owner. */
bool span_is_vague(const struct span *span);
/* The findings of about that time on what grew. Returns their count. */
size_t span_findings(const struct recording *recording, const struct span *span,
                     const char *texts[MOST_CAUSES]);
/* For a vague one: the owners that sampling leaves open, if those are few. Returns their count. */
size_t span_candidates(const struct recording *recording, const struct span *span,
                       const struct frame *owners[MOST_CAUSES]);

/* That is worth telling, from that level. */
int64_t least_change(int64_t level);

struct timeline_cause cause_of_holding(const struct holding *holding, bool estimated);
bool is_same_cause(const struct timeline_cause *a, const struct timeline_cause *b);
/* One that is not listed has no category, and holds between nothing and the list's limit. */
struct holding held_by(const struct moment *moment, const struct timeline_cause *cause);
