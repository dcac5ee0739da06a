#include "words.h"

#include "../headroom_wording.h"
#include "../text/parts.h"

typedef void (*printer)(FILE *out, const struct report *report);

/* What is empty is left out, since there may be thousands of processes. */
static void put_words(struct json_writer *json, const char *key, const char *text)
{
    if (text && *text)
        json_put_text(json, key, text);
}

static void put_printed(struct json_writer *json, const char *key, printer print,
                        const struct report *report)
{
    mem_text text = {0};
    FILE *out = mem_text_open(&text);

    print(out, report);
    fclose(out);
    put_words(json, key, text.items);
    vec_free(&text);
}

static void print_own_caveats(FILE *out, const struct report *report)
{
    print_caveats(out, "", report);
}

static void print_advice(FILE *out, const struct report *report)
{
    print_names_hint(out, report, false);
}

static void print_limits(FILE *out, const struct report *report)
{
    summary_print_check(out, report->check);
}

static void print_summary(FILE *out, const struct report *report)
{
    summary_print(out, report,
                  &(struct summary_options){.scale = SCALE_KB, .top = SUMMARY_DEFAULT_SITES});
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
    put_printed(json, "caveats", print_own_caveats, report);
    put_printed(json, "notes", print_advice, report);
    put_printed(json, "stacks", print_stack_coverage, report);
    put_words(json, "ending", ending_text(&report->target).text);
    put_words(json, "failed", failed);
    if (report->cgroup && !report->target.exited)
        put_words(json, "outlook", cgroup_outlook_text(report->cgroup).text);
    json_end_object(json);
}

void put_run_words(struct json_writer *json, const struct report *report)
{
    if (report->check)
        put_printed(json, "limits", print_limits, report);
    if (!report->heaps_alone)
        put_printed(json, "summary", print_summary, report);
    json_begin_object(json, "tags");
    for (const struct kind *kind = finding_kinds; kind->name; kind++)
        json_put_text(json, kind->name, kind->words);
    json_end_object(json);
}
