/* The timeline of a recording. It is only ever written. */
#include "nmtbpf/model/timeline.h"
#include "nmtbpf/output/recording_json.h"
#include "nmtbpf/output/report_json.h"
#include "shape.h"

#define PRETTY_DEPTH 2 /* a line for each event, point and row */

static const struct field cause_fields[] = {
    FIELD(struct timeline_cause, category, text),
    FIELD(struct timeline_cause, owner, frame),
    FIELD(struct timeline_cause, caller, frame),
    FIELD(struct timeline_cause, pool, flag),
    FIELD(struct timeline_cause, bytes, figure),
    FIELD(struct timeline_cause, margin_bytes, figure),
    FIELD(struct timeline_cause, estimated, flag),
};
static const struct shape cause_shape = SHAPE(struct timeline_cause, cause_fields);

static const struct field event_fields[] = {
    FIELD(struct timeline_event, kind, text),
    FIELD_AS("at", struct timeline_event, at_ms, time),
    FIELD_AS("until", struct timeline_event, until_ms, time),
    FIELD(struct timeline_event, text, text),
    FIELD(struct timeline_event, bytes, figure),
    FIELD(struct timeline_event, point, figure),
    FIELD(struct timeline_event, last_point, figure),
    LIST(struct timeline_event, causes, cause_count, cause_shape),
    LIST(struct timeline_event, findings, finding_count, text_shape),
};
static const struct shape event_shape = SHAPE(struct timeline_event, event_fields);

static const struct field point_fields[] = {
    FIELD(struct timeline_point, file, text),
    FIELD_AS("taken_at", struct timeline_point, at_ms, time),
    FIELD(struct timeline_point, elapsed_ms, figure),
    FIELD(struct timeline_point, run, figure),
    FIELD(struct timeline_point, pid, figure),
    FIELD(struct timeline_point, resident_bytes, figure),
    FIELD(struct timeline_point, swap_bytes, figure),
    FIELD(struct timeline_point, limit_bytes, figure),
    FIELD(struct timeline_point, unlisted_bytes, figure),
    FIELD(struct timeline_point, estimated, flag),
    FIELD(struct timeline_point, complete, flag),
};
static const struct shape point_shape = SHAPE(struct timeline_point, point_fields);

static void put_row(struct json_writer *json, const struct timeline_row *row, size_t point_count)
{
    json_begin_object(json, NULL);
    json_put_text(json, "category", row->category);
    if (row->site) {
        json_put_text(json, "kind", KIND_NAME(site_kinds, row->site));
        shape_write_list(json, "frames", &frame_pointer_shape, row->site->frames,
                         row->site->frame_count);
        shape_write_list(json, "margin_bytes", &figure_shape, row->margin_bytes, point_count);
    }
    shape_write_list(json, "bytes", &figure_shape, row->bytes, point_count);
    json_end_object(json);
}

int timeline_write_json(FILE *out, const void *context, struct error *err)
{
    const struct timeline *timeline = context;
    struct json_writer json = {.out = out, .pretty_depth = PRETTY_DEPTH};

    (void)err;
    json_begin_object(&json, NULL);
    json_put_text(&json, "format", "nmtbpf-timeline");
    json_put_figure(&json, "version", REPORT_FORMAT_VERSION);
    shape_write_list(&json, "warnings", &text_shape, timeline->warnings.items,
                     timeline->warnings.count);
    shape_write_list(&json, "events", &event_shape, timeline->events.items, timeline->events.count);
    json_put_figure(&json, "peak_point", (int64_t)timeline->peak_point);
    shape_write_list(&json, "points", &point_shape, timeline->points.items, timeline->points.count);
    json_begin_array(&json, "categories");
    vec_for_each (row, &timeline->categories)
        put_row(&json, row, timeline->points.count);
    json_end_array(&json);
    json_begin_array(&json, "sites");
    vec_for_each (row, &timeline->sites)
        put_row(&json, row, timeline->points.count);
    json_end_array(&json);
    json_end_object(&json);
    fputc('\n', out);
    return 0;
}
