/* The difference between two reports. It is only ever written. */
#include "nmtbpf/model/figure.h"
#include "nmtbpf/output/report_json.h"
#include "shape.h"

#define PRETTY_DEPTH 2 /* a line for each category and each site */

static void put_change(struct json_writer *json, const char *key, int64_t before, int64_t after,
                       int64_t change)
{
    json_begin_object(json, key);
    json_put_figure(json, "old", before);
    json_put_figure(json, "new", after);
    json_put_figure(json, "change", change);
    json_end_object(json);
}

static void put_figure(struct json_writer *json, const char *key, int64_t before, int64_t after)
{
    put_change(json, key, before, after, figure_subtract(after, before));
}

/* Its key is the member's name. */
#define PUT(json, before, after, member) put_figure(json, #member, (before).member, (after).member)

static void put_usage(struct json_writer *json, const struct usage *before,
                      const struct usage *after)
{
    PUT(json, *before, *after, reserved_bytes);
    PUT(json, *before, *after, committed_bytes);
    PUT(json, *before, *after, resident_bytes);
    json_begin_object(json, "malloc");
    PUT(json, before->malloc, after->malloc, live_bytes);
    PUT(json, before->malloc, after->malloc, live_count);
    PUT(json, before->malloc, after->malloc, peak_bytes);
    PUT(json, before->malloc, after->malloc, allocated_bytes);
    PUT(json, before->malloc, after->malloc, allocated_count);
    json_end_object(json);
}

static void put_site(struct json_writer *json, const struct site_change *change)
{
    const struct site *site = change->site;

    json_begin_object(json, NULL);
    json_put_text(json, "category", site->category);
    json_put_text(json, "kind", KIND_NAME(site_kinds, site));
    PUT(json, change->before, change->after, live_bytes);
    PUT(json, change->before, change->after, live_count);
    PUT(json, change->before, change->after, allocated_bytes);
    PUT(json, change->before, change->after, allocated_count);
    PUT(json, change->before, change->after, resident_bytes);
    if (site_is_remainder(site))
        json_put_bool(json, "folded", true);
    if (change->margin) {
        json_begin_object(json, "margin");
        json_put_figure(json, "live_bytes", change->margin->live_bytes);
        json_put_figure(json, "live_count", change->margin->live_count);
        json_put_figure(json, "allocated_bytes", change->margin->allocated_bytes);
        json_put_figure(json, "allocated_count", change->margin->allocated_count);
        json_put_figure(json, "resident_bytes", change->margin->resident_bytes);
        json_end_object(json);
    }
    shape_write_list(json, "frames", &frame_pointer_shape, site->frames, site->frame_count);
    json_end_object(json);
}

static void put_tracked(struct json_writer *json, const struct report_diff *diff)
{
    json_put_text(json, "program", diff->after->target.program);
    json_put_bool(json, "estimated", diff->before->estimated || diff->after->estimated);
    json_put_bool(json, "complete", diff->before->complete && diff->after->complete);
    json_begin_object(json, "total");
    put_usage(json, &diff->before->total, &diff->after->total);
    json_end_object(json);
    json_begin_array(json, "categories");
    vec_for_each (change, &diff->categories) {
        json_begin_object(json, NULL);
        json_put_text(json, "name", change->name);
        put_usage(json, &change->before, &change->after);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_array(json, "sites");
    vec_for_each (change, &diff->sites)
        put_site(json, change);
    json_end_array(json);
}

/* Leaves the entry open. */
static void begin_entry(struct json_writer *json, const char *name_key,
                        const struct object_change *change)
{
    json_begin_object(json, NULL);
    json_put_text(json, name_key, change->name);
    PUT(json, change->before, change->after, count);
    put_change(json, "bytes", change->before.bytes, change->after.bytes, change->change_bytes);
}

static void put_types(struct json_writer *json, const struct object_changes *types)
{
    json_begin_array(json, "types");
    vec_for_each (type, types) {
        begin_entry(json, "name", type);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_objects(struct json_writer *json, const struct object_diff *diff)
{
    json_begin_object(json, "objects");
    PUT(json, *diff->before, *diff->after, count);
    PUT(json, *diff->before, *diff->after, bytes);
    put_types(json, &diff->types);
    json_begin_array(json, "holders");
    vec_for_each (holder, &diff->holders) {
        begin_entry(json, "path", holder);
        put_types(json, &holder->types);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_object(json, "unreachable");
    PUT(json, diff->before->unreachable, diff->after->unreachable, count);
    PUT(json, diff->before->unreachable, diff->after->unreachable, bytes);
    put_types(json, &diff->lost);
    json_end_object(json);
    json_end_object(json);
}

static void put_time(struct json_writer *json, const char *key, const struct report *report)
{
    time_codec.write(json, &(struct field)FIELD_AS(key, struct report, taken_at, time), report);
}

static void put_process(struct json_writer *json, const struct report_diff *diff)
{
    json_begin_object(json, "taken_at");
    put_time(json, "old", diff->before);
    put_time(json, "new", diff->after);
    json_end_object(json);
    if (report_diff_is_tracked(diff))
        put_tracked(json, diff);
    if (diff->objects.before)
        put_objects(json, &diff->objects);
    else
        json_put_text(json, "objects", NULL);
}

static void put_run(struct json_writer *json, const report_diff_list *diffs)
{
    put_process(json, diffs->items);
    json_begin_array(json, "children");
    for (size_t i = 1; i < diffs->count; i++) {
        json_begin_object(json, NULL);
        put_process(json, &diffs->items[i]);
        json_end_object(json);
    }
    json_end_array(json);
}

int run_diffs_write_json(FILE *out, const void *context, struct error *err)
{
    const struct run_diffs *diffs = context;
    struct frame_texts frames = {0};
    struct json_writer json = {.out = out, .pretty_depth = PRETTY_DEPTH, .frames = &frames};

    (void)err;
    json_begin_object(&json, NULL);
    json_put_text(&json, "format", "nmtbpf-diff");
    json_put_figure(&json, "version", REPORT_FORMAT_VERSION);
    put_run(&json, diffs->runs);
    if (diffs->count > 1) {
        json_begin_array(&json, "earlier_runs");
        for (size_t i = diffs->count; --i > 0;) {
            json_begin_object(&json, NULL);
            put_run(&json, &diffs->runs[i]);
            json_end_object(&json);
        }
        json_end_array(&json);
    }
    json_end_object(&json);
    frame_texts_release(&frames);
    fputc('\n', out);
    return 0;
}

int diffs_write_json(FILE *out, const void *diffs, struct error *err)
{
    return run_diffs_write_json(out, &(struct run_diffs){diffs, 1}, err);
}
