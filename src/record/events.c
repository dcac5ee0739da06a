/* What happened in a recording, in words. */
#include "events.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/site_owner.h"
#include "spans.h"

#include <inttypes.h>

#define CLOCK_SLACK_MS 5000

struct telling {
    struct timeline *timeline;
    const struct recording *recording;
    struct arena *arena;
};

static const struct moment *moment_at(const struct telling *telling, size_t point)
{
    return recording_moment(telling->recording, point);
}

/* It lasts until the next is added. */
static struct timeline_event *add_event(const struct telling *telling, const char *kind,
                                        size_t point, const char *text)
{
    vec_push(&telling->timeline->events,
             (struct timeline_event){.kind = kind,
                                     .text = text,
                                     .point = point,
                                     .last_point = point,
                                     .at_ms = moment_at(telling, point)->at_ms,
                                     .bytes = FIGURE_UNKNOWN});
    return vec_last(&telling->timeline->events);
}

#define TELL(telling, kind, point, ...)                                                            \
    add_event(telling, kind, point, arena_printf((telling)->arena, __VA_ARGS__))

static void add_holders(const struct telling *telling, struct timeline_event *event,
                        const struct holdings *sites, int64_t whole)
{
    struct timeline_cause *causes = arena_alloc(telling->arena, MOST_CAUSES, sizeof(*causes));

    for (size_t i = 0; i < MIN(sites->count, MOST_CAUSES); i++) {
        if (sites->items[i].bytes > MAX(sites->items[i].margin_bytes, whole / LEAST_CAUSE_ONE_IN))
            causes[event->cause_count++] =
                cause_of_holding(&sites->items[i], moment_at(telling, event->point)->estimated);
    }
    event->causes = causes;
}

static const char *with_candidates(const struct telling *telling, const struct span *span,
                                   const char *text)
{
    const struct frame *owners[MOST_CAUSES];
    size_t count = span_candidates(telling->recording, span, owners);

    for (size_t i = 0; i < count; i++)
        text = arena_printf(telling->arena, "%s%s %s", text,
                            i ? " or" : "; its cause is not proved, but may be",
                            frame_text(owners[i]).text);
    return text;
}

static void tell_span(const struct telling *telling, const struct span *span, bool is_overall)
{
    const struct moment *first = moment_at(telling, span->first);
    const struct moment *last = moment_at(telling, span->last);
    int64_t ms = MAX(last->elapsed_ms - first->elapsed_ms, 1);
    int64_t ended = last->ended_count - first->ended_count;
    int64_t more = last->process_count - first->process_count;
    const char **findings = arena_alloc(telling->arena, MOST_CAUSES, sizeof(*findings));
    const char *text =
        arena_printf(telling->arena, "%s by %s in %s, from %s to %s",
                     is_overall        ? "Over the whole run, grew"
                     : span->bytes > 0 ? "Grew"
                                       : "Fell",
                     size_text(llabs(span->bytes)).text, duration_text(ms).text,
                     size_text(moment_level(first)).text, size_text(moment_level(last)).text);

    if (span->bytes < 0 && ended > 0 && last->shared)
        text = arena_printf(telling->arena, "%s, as %" PRId64 " process%s ended", text, ended,
                            ended == 1 ? "" : "es");
    else if (span->bytes > 0 && more > 0)
        text = arena_printf(telling->arena, "%s, with %" PRId64 " more process%s", text, more,
                            more == 1 ? "" : "es");
    if (span->bytes > 0 && !span->cause_count)
        text = arena_printf(telling->arena, "%s; no site or category stands out", text);
    text = with_candidates(telling, span, text);
    if (span->bytes > 0 && !last->complete)
        text = arena_printf(telling->arena, "%s; events were lost, so sites may be wrong", text);

    struct timeline_event *event = add_event(telling,
                                             is_overall        ? "overall"
                                             : span->bytes > 0 ? "growth"
                                                               : "fall",
                                             span->first, text);

    event->last_point = span->last;
    event->until_ms = last->at_ms;
    event->bytes = span->bytes;
    event->cause_count = span->cause_count;
    event->causes =
        arena_copy(telling->arena, span->causes, span->cause_count * sizeof(*span->causes));
    event->findings = findings;
    event->finding_count = span_findings(telling->recording, span, findings);
}

static void tell_start(const struct telling *telling, size_t point)
{
    const struct moment *moment = moment_at(telling, point);
    const struct moment *before = point ? moment_at(telling, point - 1) : NULL;

    TELL(telling, "start", point, "%s %s (pid %" PRId64 "%s) at %s%s",
         !before                      ? "Recording"
         : before->pid == moment->pid ? "Resumed recording"
                                      : "Recording a new process:",
         moment->program, moment->pid, moment->process_count > 1 ? " and others" : "",
         size_text(moment_level(moment)).text, before ? "; sites are counted afresh" : "");
}

static void tell_ending(const struct telling *telling, size_t point,
                        const struct moment_ending *ending)
{
    struct timeline_event *event =
        TELL(telling, ending->oom_killed ? "oom" : "exit", point,
             "%s (pid %" PRId64 ") %s%s, after a peak of %s", ending->program, ending->pid,
             starts_with(ending->how, "killed") ? "was " : "", ending->how,
             size_text(ending->peak_resident_bytes).text);

    event->at_ms = ending->at_ms;
    event->findings = &ending->finding;
    event->finding_count = ending->finding != NULL;
    add_holders(telling, event, &ending->sites, ending->peak_resident_bytes);
}

/* What happened since the snapshot before, or at this one. */
static void tell_point(const struct telling *telling, size_t point, bool is_first)
{
    const struct moment *moment = moment_at(telling, point);
    const struct moment *before = moment_at(telling, point - (point > 0));
    int64_t slip_ms = (moment->at_ms - before->at_ms) - (moment->elapsed_ms - before->elapsed_ms);
    int64_t around = MAX(moment->resident_bytes, is_first ? 0 : before->resident_bytes);

    if (llabs(slip_ms) > CLOCK_SLACK_MS && (!is_first || slip_ms < 0) && moment->process_count)
        TELL(telling, "clock", point, "The clock has been set %s by %s",
             slip_ms < 0 ? "back" : "forward", duration_text(llabs(slip_ms)).text);
    if (is_first)
        tell_start(telling, point);
    if (stands_above(moment->highest_bytes, around)) {
        struct timeline_event *event =
            TELL(telling, "spike", point, "Rose briefly to %s, from %s",
                 size_text(moment->highest_bytes).text, size_text(around).text);

        event->at_ms = moment->highest_at_ms;
        event->bytes = moment->highest_bytes - around;
        add_holders(telling, event, &moment->at_peak, event->bytes);
    }
    if (moment->trigger)
        TELL(telling, "trigger", point, "The trigger %s took a snapshot, at %s", moment->trigger,
             size_text(moment_level(moment)).text);
    for (size_t i = 0; i < moment->ending_count; i++)
        tell_ending(telling, point, &moment->endings[i]);
}

/* The same while its figures change. */
static uint64_t finding_key(const struct moment_finding *finding)
{
    uint64_t key = frame_hash_function(0, finding->owner);

    return finding->owner ? key
                          : hash_bytes(key, finding->text, strcspn(finding->text, "0123456789"));
}

/* Those that come with growth are told there. These are of memory outside Rss, or of too little to
 * make a span. `seen` has the index of each one's event plus 1, or SIZE_MAX. */
static void tell_findings(const struct telling *telling, size_t point, bool is_growing,
                          struct table *seen)
{
    const struct moment *moment = moment_at(telling, point);

    for (size_t i = 0; i < moment->finding_count; i++) {
        const struct moment_finding *finding = &moment->findings[i];
        size_t place = (size_t)table_get(seen, finding_key(finding));

        if (!place) {
            if (!is_growing)
                add_event(telling, "finding", point, "A finding came, shown here at its largest");
            place = is_growing ? SIZE_MAX : telling->timeline->events.count;
            table_put(seen, finding_key(finding), (void *)place);
        }

        struct timeline_event *event =
            place == SIZE_MAX ? NULL : &telling->timeline->events.items[place - 1];

        if (event && finding->bytes >= event->bytes) {
            event->bytes = finding->bytes;
            event->findings = &finding->text;
            event->finding_count = 1;
        }
    }
}

static void tell_run(const struct telling *telling, size_t first, size_t last)
{
    const struct recording *recording = telling->recording;
    const struct moment *end = moment_at(telling, last);
    span_list spans = spans_find(recording, first, last);
    struct span whole = span_between(recording, first, last);
    struct table findings = {0};
    size_t next = 0, falls = 0, level_from = first;

    for (size_t point = first; point <= last; point++) {
        tell_point(telling, point, point == first);
        tell_findings(telling, point, point < level_from, &findings);
        if (next < spans.count && spans.items[next].first == point) {
            if (spans.items[next].bytes > 0)
                level_from = spans.items[next].last + FINDING_LAG + 1;
            falls += spans.items[next].bytes < 0;
            tell_span(telling, &spans.items[next++], false);
        }
    }
    /* A slow leak may lie beneath the day's ups and downs, or below what makes a span. */
    if ((falls || !spans.count || spans.count > MOST_CAUSES) &&
        whole.bytes >= least_change(moment_level(moment_at(telling, first))))
        tell_span(telling, &whole, true);
    if (end->process_count && (end->is_last || last + 1 < recording->snapshots.count))
        TELL(telling, "stop", last, "%s, at %s",
             end->is_last ? "nmtbpf stopped" : "The last snapshot of this run",
             size_text(moment_level(end)).text);
    table_release(&findings);
    vec_free(&spans);
}

void timeline_add_events(struct timeline *timeline, const struct recording *recording)
{
    struct telling telling = {timeline, recording, &timeline->arena};
    size_t count = recording->snapshots.count;

    for (size_t first = 0, next = 1; next <= count; next++) {
        if (next < count && moment_at(&telling, next)->run == moment_at(&telling, first)->run)
            continue;
        tell_run(&telling, first, next - 1);
        first = next;
    }
}
