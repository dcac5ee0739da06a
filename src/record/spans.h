/* Where one run's memory rose and fell, and what did. */
#pragma once

#include "nmtbpf/record/recording.h"

#define MOST_CAUSES 6

struct span {
    size_t first, last;
    int64_t bytes;                             /* negative for a fall */
    struct timeline_cause causes[MOST_CAUSES]; /* of a rise; the largest first */
    size_t cause_count;
};

typedef VEC(struct span) span_list;

/* Both take indexes of the recording, within one run. */
struct span span_between(const struct recording *recording, size_t first, size_t last);
/* Those that are worth telling, in order. Each has one leading cause. For vec_free. */
span_list spans_find(const struct recording *recording, size_t first, size_t last);

/* Whether so large a change from that level is. */
bool change_is_notable(int64_t bytes, int64_t level);
struct timeline_cause cause_of_holding(const struct holding *holding, bool estimated);
/* The findings of about that time on what grew. Returns their count. */
size_t span_findings(const struct recording *recording, const struct span *span,
                     const char *texts[MOST_CAUSES]);
