/* What an attached set has left out. */
#include "nmtbpf/model/set_summary.h"
#include "shape.h"

static const struct field untracked_fields[] = {
    FIELD(struct untracked_process, pid, figure, .required = true),
    FIELD(struct untracked_process, program, text, .required = true),
    FIELD(struct untracked_process, resident_bytes, figure),
    FIELD(struct untracked_process, reason, text, .required = true),
};
static const struct shape untracked_shape = SHAPE(struct untracked_process, untracked_fields);

static const struct field set_fields[] = {
    FIELD(struct set_summary, cgroup, text),
    FIELD(struct set_summary, max_processes, figure),
    FIELD(struct set_summary, tracked_count, figure),
    FIELD(struct set_summary, untracked_count, figure),
    LIST(struct set_summary, untracked, listed_count, untracked_shape),
    FIELD(struct set_summary, born_count, figure),
    FIELD(struct set_summary, missed_count, figure),
    FIELD(struct set_summary, mean_unseen_ms, figure),
    FIELD(struct set_summary, longest_unseen_ms, figure),
    FIELD_AS("overhead_percent", struct set_summary, overhead_ppm, percent),
};
const struct shape set_shape = SHAPE(struct set_summary, set_fields);
