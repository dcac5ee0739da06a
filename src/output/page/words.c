#include "words.h"

#include "../headroom_wording.h"
#include "../text/parts.h"
#include "../text/timeline.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/output/recording_json.h"

#include <time.h>
#include <zlib.h>

/* What is empty is left out of an object, since there may be thousands of processes. */
static void put_words(struct json_writer *json, const char *key, const char *text)
{
    if (!key || (text && *text))
        json_put_text(json, key, text);
}

#define put_printed(json, key, print, ...)                                                         \
    do {                                                                                           \
        mem_text text = {0};                                                                       \
        FILE *out = mem_text_open(&text);                                                          \
                                                                                                   \
        print(out, __VA_ARGS__);                                                                   \
        fclose(out);                                                                               \
        put_words(json, key, text.items);                                                          \
        vec_free(&text);                                                                           \
    } while (0)

/* An entry for each finding, and for each that has ended. */
static void put_finding_times(struct json_writer *json, const struct report *report)
{
    if (!report->findings.count && !report->past_findings.count)
        return;
    json_begin_array(json, "since");
    vec_for_each (finding, &report->findings)
        json_put_text(json, NULL, finding_since_text(report, finding).text);
    json_end_array(json);
    json_begin_array(json, "past");
    vec_for_each (past, &report->past_findings)
        json_put_text(json, NULL, past_finding_text(report, past).text);
    json_end_array(json);
}

void put_process_words(struct json_writer *json, const struct report *report,
                       const struct report *judged)
{
    AUTO_FREE char *failed = failed_allocations_text(report);

    json_begin_object(json, "words");
    if (!report->heaps_alone) {
        put_printed(json, "run", print_run, report);
        put_printed(json, "verdict", print_conclusion, judged);
    } else if (report->objects) {
        put_printed(json, "verdict", print_inspection_conclusion, judged);
    }
    put_printed(json, "caveats", print_caveats, "", report);
    put_printed(json, "notes", print_names_hint, report, false);
    put_printed(json, "stacks", print_stack_coverage, report);
    put_words(json, "ending", ending_text(&report->target).text);
    put_words(json, "failed", failed);
    put_finding_times(json, report);
    if (report->cgroup && !report->target.exited)
        put_words(json, "outlook", cgroup_outlook_text(report->cgroup).text);
    json_end_object(json);
}

/* The page gives its own times in the zone that these words have. */
static void put_zone(struct json_writer *json, int64_t at_ms)
{
    time_t at = (at_ms ?: wall_ms()) / 1000;
    struct tm local = {.tm_zone = "UTC"};

    localtime_r(&at, &local);
    json_put_text(json, "zone", local.tm_zone);
    json_put_figure(json, "zoneMs", local.tm_gmtoff * 1000);
}

void put_run_words(struct json_writer *json, const struct report *report)
{
    const struct summary_options options = {.scale = SCALE_KB, .top = SUMMARY_DEFAULT_SITES};

    if (report->check)
        put_printed(json, "limits", summary_print_check, report->check);
    if (!report->heaps_alone)
        put_printed(json, "summary", summary_print, report, &options);
    put_zone(json, report->taken_at);
    json_begin_object(json, "tags");
    for (const struct kind *kind = finding_kinds; kind->name; kind++)
        json_put_text(json, kind->name, kind->words);
    json_end_object(json);
}

static int put_packed(struct json_writer *json, const struct timeline *timeline, struct error *err)
{
    mem_text text = {0};
    FILE *out = mem_text_open(&text);
    int rc = timeline_write_json(out, timeline, err);

    fclose(out);

    uLongf size = compressBound(text.count);
    AUTO_FREE Bytef *packed = mem_resize(NULL, size, 1);

    if (!rc && compress2(packed, &size, (Bytef *)text.items, text.count, Z_BEST_SPEED) != Z_OK)
        rc = fail(err, -ENOMEM, "cannot pack the timeline: out of memory");
    json_put_bytes(json, "packed", packed, rc ? 0 : size);
    vec_free(&text);
    return rc;
}

int put_timeline(struct json_writer *json, const struct timeline *timeline, struct error *err)
{
    json_begin_object(json, "timeline");
    json_put_text(json, "folder", timeline->folder);
    put_printed(json, "heading", print_timeline_heading, timeline);
    json_begin_array(json, "events");
    vec_for_each (event, &timeline->events)
        put_printed(json, NULL, print_event_details, event);
    json_end_array(json);

    int rc = put_packed(json, timeline, err);

    json_end_object(json);
    return rc;
}
