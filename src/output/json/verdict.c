/* The verdict on limits. */
#include "nmtbpf/model/check.h"
#include "shape.h"

#define STATUS(type)                                                                               \
    FIELD(type, status, choice, .kinds = check_statuses, .fallback = CHECK_INCONCLUSIVE,           \
          .required = true)

static const struct field culprit_fields[] = {
    FIELD(struct check_culprit, category, text, .required = true),
    FIELD(struct check_culprit, where, text),
    FIELD(struct check_culprit, amount, figure),
    FIELD(struct check_culprit, baseline, figure),
};
static const struct shape culprit_shape = SHAPE(struct check_culprit, culprit_fields);

static const struct field item_fields[] = {
    STATUS(struct check_item),
    FIELD(struct check_item, process, figure),
    FIELD(struct check_item, pid, figure),
    FIELD(struct check_item, program, text, .required = true),
    FIELD(struct check_item, command, text),
    FIELD(struct check_item, pairing, text),
    FIELD(struct check_item, baseline_command, text),
    FIELD(struct check_item, program_glob, text),
    FIELD(struct check_item, category, text),
    FIELD(struct check_item, key, text, .required = true),
    FIELD(struct check_item, limit, text, .required = true),
    FIELD(struct check_item, unit, text, .required = true),
    FIELD(struct check_item, line, figure),
    FIELD(struct check_item, actual, figure),
    FIELD(struct check_item, allowed, figure),
    FIELD(struct check_item, baseline, figure),
    FIELD(struct check_item, ignored, figure),
    FIELD(struct check_item, estimated, flag),
    FIELD(struct check_item, baseline_estimated, flag),
    FIELD(struct check_item, outside_malloc_bytes, figure),
    FIELD(struct check_item, reason, text),
    LIST(struct check_item, categories, category_count, culprit_shape),
    FIELD(struct check_item, site_figure, text),
    FIELD(struct check_item, peak_at_ms, figure),
    LIST(struct check_item, sites, site_count, culprit_shape),
    FIELD(struct check_item, cause, figure),
};
static const struct shape item_shape = SHAPE(struct check_item, item_fields);

static const struct field test_fields[] = {
    FIELD(struct check_test, command, text, .required = true),
    FIELD(struct check_test, pid, figure),
    FIELD(struct check_test, key, text, .required = true),
    FIELD(struct check_test, unit, text, .required = true),
    FIELD(struct check_test, amount, figure),
    FIELD(struct check_test, baseline, figure),
};
static const struct shape test_shape = SHAPE(struct check_test, test_fields);

static const struct field cause_fields[] = {
    FIELD(struct check_cause, where, text),
    FIELD(struct check_cause, owner, frame),
    FIELD_AS("new_call", struct check_cause, is_new_call, flag),
    FIELD(struct check_cause, category, text),
    FIELD(struct check_cause, key, text, .required = true),
    FIELD(struct check_cause, unit, text, .required = true),
    FIELD(struct check_cause, site_figure, text),
    FIELD(struct check_cause, amount, figure),
    FIELD(struct check_cause, baseline, figure),
    LIST(struct check_cause, frames, frame_count, frame_pointer_shape),
    LIST(struct check_cause, tests, test_count, test_shape),
    LIST(struct check_cause, others, other_count, culprit_shape),
};
static const struct shape cause_shape = SHAPE(struct check_cause, cause_fields);

static const struct field suppression_fields[] = {
    FIELD(struct check_suppression, key, text, .required = true),
    FIELD(struct check_suppression, pattern, text, .required = true),
    FIELD(struct check_suppression, line, figure),
    FIELD(struct check_suppression, bytes, figure),
    FIELD(struct check_suppression, count, figure),
    FIELD(struct check_suppression, process_count, figure),
};
static const struct shape suppression_shape = SHAPE(struct check_suppression, suppression_fields);

static const struct field check_fields[] = {
    STATUS(struct check_result),
    FIELD(struct check_result, outside_malloc_bytes, figure),
    FIELD(struct check_result, paired_count, figure),
    FIELD(struct check_result, new_count, figure),
    FIELD(struct check_result, gone_count, figure),
    LIST(struct check_result, warnings, warning_count, text_shape),
    LIST(struct check_result, causes, cause_count, cause_shape),
    LIST(struct check_result, suppressions, suppression_count, suppression_shape),
    FIELD_AS("limits", struct check_result, items, list, .shape = &item_shape,
             .count_offset = offsetof(struct check_result, item_count)),
};
const struct shape check_shape = SHAPE(struct check_result, check_fields);
