/* What a recording tells. */
#include "timeline.h"

#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "parts.h"

#include <inttypes.h>

#define UNDER_TIME "          "
#define DATE_LENGTH 10

static void print_place(FILE *out, const struct frame *frame)
{
    fputs(frame_text(frame).text, out);
    if (frame->file && frame->line)
        fprintf(out, " at %s:%u", frame->file, frame->line);
}

void timeline_print_cause(FILE *out, const struct timeline_cause *cause)
{
    if (!cause->owner) {
        fprintf(out, "%s, at no known site",
                strcmp(cause->category, CATEGORY_MALLOC) ? cause->category : "the malloc heap");
        return;
    }
    fputs(cause->pool ? "the pool of " : "", out);
    print_place(out, cause->owner);
    if (cause->caller) {
        fputs(", for ", out);
        print_place(out, cause->caller);
    }
    fprintf(out, " (%s)", cause->category);
}

static void print_cause(FILE *out, const struct timeline_event *event,
                        const struct timeline_cause *cause)
{
    fprintf(out, UNDER_TIME "  %s%s%s", event->until_ms ? "+" : "held ",
            cause->estimated || cause->margin_bytes > cause->bytes / 10 ? ESTIMATE_MARK : "",
            size_text(cause->bytes).text);
    if (cause->margin_bytes > cause->bytes / 10)
        fprintf(out, " +/-%s", size_text(cause->margin_bytes).text);
    fputs(": ", out);
    timeline_print_cause(out, cause);
    fputc('\n', out);
}

static bool is_same_day(int64_t a_ms, int64_t b_ms)
{
    return strncmp(time_text(a_ms, TIME_LOCAL).text, time_text(b_ms, TIME_LOCAL).text,
                   DATE_LENGTH) == 0;
}

void print_event_details(FILE *out, const struct timeline_event *event)
{
    for (size_t i = 0; i < event->cause_count; i++)
        print_cause(out, event, &event->causes[i]);
    for (size_t i = 0; i < event->finding_count; i++)
        print_wrapped(out, UNDER_TIME "  Finding: ", event->findings[i]);
}

static void print_event(FILE *out, const struct timeline_event *event)
{
    AUTO_FREE char *label = mem_printf("%s  ", time_text(event->at_ms, TIME_OF_DAY).text);
    enum time_style style = is_same_day(event->at_ms, event->until_ms) ? TIME_OF_DAY : TIME_LOCAL;
    AUTO_FREE char *text =
        event->until_ms
            ? mem_printf("to %s: %s", time_text(event->until_ms, style).text, event->text)
            : mem_strdup(event->text);

    print_wrapped(out, label, text);
    print_event_details(out, event);
}

/* How many of its kind are larger, or as large and later. */
static size_t rank_of(const struct timeline *timeline, const struct timeline_event *event,
                      size_t most)
{
    size_t rank = 0;

    for (size_t i = timeline->events.count; i-- > 0 && rank < most;) {
        const struct timeline_event *other = &timeline->events.items[i];
        int order = COMPARE(figure_magnitude(other->bytes), figure_magnitude(event->bytes));

        rank += strcmp(other->kind, event->kind) == 0 && (order > 0 || (!order && other > event));
    }
    return rank;
}

void print_timeline_heading(FILE *out, const struct timeline *timeline)
{
    const struct timeline_point *first = timeline->points.items,
                                *last = vec_last(&timeline->points);

    fprintf(out, "Recording %s: %zu snapshot%s over %s\n", timeline->folder, timeline->points.count,
            plural(timeline->points.count), duration_text(last->elapsed_ms).text);
    fprintf(out, "From %s to %s\n", time_text(first->at_ms, TIME_LOCAL).text,
            time_text(last->at_ms, TIME_LOCAL).text);
    fprintf(out, "Peak: %s at %s (%s plus swap)\n", size_text(timeline->peak_bytes).text,
            time_text(timeline->peak_at_ms, TIME_LOCAL).text,
            timeline->is_shared ? "Pss" : "resident");
}

void summary_print_timeline(FILE *out, const struct timeline *timeline,
                            const struct summary_options *options)
{
    const struct timeline_event *largest = NULL;
    int64_t day_ms = 0;
    size_t hidden = 0;

    print_timeline_heading(out, timeline);
    vec_for_each (event, &timeline->events) {
        if (options->top && rank_of(timeline, event, options->top) >= options->top) {
            hidden++;
            continue;
        }
        if (!is_same_day(day_ms, event->at_ms))
            fprintf(out, "\n%.*s\n", DATE_LENGTH, time_text(event->at_ms, TIME_LOCAL).text);
        day_ms = event->at_ms;
        print_event(out, event);
        if (event->until_ms && event->bytes > (largest ? largest->bytes : 0) &&
            (!largest || strcmp(event->kind, "growth") == 0))
            largest = event;
    }
    if (hidden)
        fprintf(out, "\n(%zu smaller or earlier event%s; --top lists more)\n", hidden,
                plural(hidden));
    if (largest)
        fprintf(out,
                "\nFor the stacks of the largest growth:\n  nmtbpf diff %s --from %s --to %s\n",
                timeline->folder, time_text(largest->at_ms, TIME_RFC3339).text,
                time_text(largest->until_ms, TIME_RFC3339).text);
    else
        fputs("\nNo lasting growth of resident memory was seen.\n", out);
}
