/* The curve is cut where it bends, and then where the part of one cause does, so that two incidents
 * which run into each other stay apart. Neighbours that have the same leading cause are one. */
#include "spans.h"

#include "nmtbpf/model/site_owner.h"

#include <math.h>

#define LEAST_CHANGE (1 << 20)
#define LEAST_CHANGE_ONE_IN 100
#define LEAST_CAUSE_ONE_IN 10 /* of the growth */
#define MOST_CUTS_DEEP 3
#define FINDING_LAG 2 /* in snapshots: a finding needs to watch for a while */

static const struct moment *moment_at(const struct recording *recording, size_t index)
{
    return &recording->snapshots.items[index].moment;
}

static int64_t least_change(int64_t level)
{
    return MAX(level / LEAST_CHANGE_ONE_IN, LEAST_CHANGE);
}

bool change_is_notable(int64_t bytes, int64_t level)
{
    return llabs(bytes) >= least_change(level);
}

/* Texts are interned, so pointers compare. */
static bool is_same_function(const struct frame *a, const struct frame *b)
{
    return a == b || (a && b && a->function == b->function &&
                      frame_hash_function(0, a) == frame_hash_function(0, b));
}

/* What it holds at that moment: one that is not listed holds between nothing and the limit. */
static struct holding held_by(const struct moment *moment, const struct timeline_cause *cause)
{
    const struct holdings *list = cause->owner ? &moment->sites : &moment->categories;
    struct holding sum = {0};

    for (const struct holding *each = list->items; each < list->items + list->count; each++) {
        if (each->category == cause->category && is_same_function(each->owner, cause->owner) &&
            is_same_function(each->caller, cause->caller)) {
            sum.category = each->category;
            sum.bytes += each->bytes;
            sum.margin_bytes += each->margin_bytes;
        }
    }
    if (!sum.category)
        sum.bytes = sum.margin_bytes = list->unlisted_bytes / 2;
    return sum;
}

struct timeline_cause cause_of_holding(const struct holding *holding, bool estimated)
{
    return (struct timeline_cause){.category = holding->category,
                                   .owner = holding->owner,
                                   .caller = holding->caller,
                                   .pool = holding->pool,
                                   .bytes = holding->bytes,
                                   .margin_bytes = holding->margin_bytes,
                                   .estimated = estimated && !holding->mapped};
}

/* Gives the cause its change for its bytes. Returns whether it was listed before. */
static bool measure(struct timeline_cause *cause, const struct moment *before,
                    const struct moment *after)
{
    struct holding old = held_by(before, cause), new = held_by(after, cause);

    cause->bytes = new.bytes - old.bytes;
    cause->margin_bytes = llround(hypot((double)old.margin_bytes, (double)new.margin_bytes));
    return old.category;
}

static bool is_same_cause(const struct timeline_cause *a, const struct timeline_cause *b)
{
    return a->category == b->category && is_same_function(a->owner, b->owner) &&
           is_same_function(a->caller, b->caller);
}

static void offer(struct span *span, struct timeline_cause cause)
{
    size_t place = 0;

    if (cause.bytes <= cause.margin_bytes || cause.bytes < span->bytes / LEAST_CAUSE_ONE_IN)
        return;
    for (size_t i = 0; i < span->cause_count; i++) {
        if (is_same_cause(&span->causes[i], &cause))
            return;
        place += span->causes[i].bytes >= cause.bytes;
    }
    if (place == MOST_CAUSES)
        return;
    span->cause_count = MIN(span->cause_count + 1, MOST_CAUSES);
    memmove(span->causes + place + 1, span->causes + place,
            (span->cause_count - 1 - place) * sizeof(cause));
    span->causes[place] = cause;
}

struct span span_between(const struct recording *recording, size_t first, size_t last)
{
    const struct moment *before = moment_at(recording, first), *after = moment_at(recording, last);
    struct span span = {
        .first = first, .last = last, .bytes = moment_level(after) - moment_level(before)};
    bool estimated = before->estimated || after->estimated;

    for (size_t i = 0; span.bytes > 0 && i < after->sites.count; i++) {
        struct timeline_cause cause = cause_of_holding(&after->sites.items[i], estimated);
        struct timeline_cause whole = {.category = cause.category};

        /* One that seems new may be old under a new name, as when debug files have come. */
        if (!measure(&cause, before, after)) {
            measure(&whole, before, after);
            cause.bytes = MIN(cause.bytes, whole.bytes + whole.margin_bytes);
        }
        if (cause.owner)
            offer(&span, cause);
    }
    for (size_t i = 0; span.bytes > 0 && i < after->categories.count; i++) {
        struct timeline_cause rest = cause_of_holding(&after->categories.items[i], estimated);

        measure(&rest, before, after);
        for (size_t site = 0; site < span.cause_count; site++)
            rest.bytes -= span.causes[site].category == rest.category ? span.causes[site].bytes : 0;
        offer(&span, rest);
    }
    return span;
}

struct bend {
    size_t index; /* 0 if there is none */
    double excess;
};

/* Looks for the point that lies furthest off the line, of the level or else of one cause. */
static void find_bend(const struct recording *recording, const struct span *span,
                      const struct timeline_cause *cause, struct bend *bend)
{
    const struct moment *first = moment_at(recording, span->first);
    const struct moment *last = moment_at(recording, span->last);
    double from = (double)(cause ? held_by(first, cause).bytes : moment_level(first));
    double rise = (double)(cause ? cause->bytes : span->bytes);
    double length = (double)MAX(last->elapsed_ms - first->elapsed_ms, 1);

    for (size_t i = span->first + 1; i < span->last; i++) {
        const struct moment *moment = moment_at(recording, i);
        struct holding held =
            cause ? held_by(moment, cause) : (struct holding){.bytes = moment_level(moment)};
        double line = from + rise * (double)(moment->elapsed_ms - first->elapsed_ms) / length;
        int64_t allowed = least_change(moment_level(moment)) / 2;

        if (cause)
            allowed = MAX(allowed, span->bytes / LEAST_CAUSE_ONE_IN / 2) + held.margin_bytes +
                      cause->margin_bytes;

        double excess = fabs((double)held.bytes - line) - (double)allowed;

        if (excess > bend->excess)
            *bend = (struct bend){.index = i, .excess = excess};
    }
}

static bool have_one_cause(const struct span *a, const struct span *b)
{
    if ((a->bytes > 0) != (b->bytes > 0))
        return false;
    if (!a->cause_count || !b->cause_count)
        return a->cause_count == b->cause_count || a->last == b->first;
    /* Two that grow alike take turns in the lead. */
    for (size_t i = 0; i < b->cause_count && b->causes[i].bytes > b->causes[0].bytes / 2; i++) {
        if (is_same_cause(&a->causes[0], &b->causes[i]))
            return true;
    }
    return false;
}

static int64_t time_between(const struct recording *recording, size_t first, size_t last)
{
    return moment_at(recording, last)->elapsed_ms - moment_at(recording, first)->elapsed_ms;
}

/* A pause does not end an incident unless it is longer than what lies around it. */
static void add_span(const struct recording *recording, span_list *spans, struct span span)
{
    struct span *last = spans->count ? vec_last(spans) : NULL;

    if (!change_is_notable(2 * span.bytes, moment_level(moment_at(recording, span.first))))
        return;
    if (last && have_one_cause(last, &span) &&
        time_between(recording, last->last, span.first) <=
            time_between(recording, last->first, last->last) +
                time_between(recording, span.first, span.last))
        *last = span_between(recording, last->first, span.last);
    else
        vec_push(spans, span);
}

struct stretch {
    size_t first, last;
    int depth; /* of the cuts that were made for a cause */
};

span_list spans_find(const struct recording *recording, size_t first, size_t last)
{
    VEC(struct stretch) waiting = {0};
    span_list spans = {0};
    size_t kept = 0;

    vec_push(&waiting, (struct stretch){.first = first, .last = last});
    while (waiting.count) {
        struct stretch next = waiting.items[--waiting.count];
        struct span span = span_between(recording, next.first, next.last);
        struct bend bend = {0};

        find_bend(recording, &span, NULL, &bend);
        if (!bend.index && next.depth++ < MOST_CUTS_DEEP) {
            for (size_t i = 0; i < span.cause_count; i++)
                find_bend(recording, &span, &span.causes[i], &bend);
        }
        if (!bend.index) {
            add_span(recording, &spans, span);
            continue;
        }
        vec_push(&waiting, (struct stretch){bend.index, next.last, next.depth});
        vec_push(&waiting, (struct stretch){next.first, bend.index, next.depth});
    }
    vec_for_each (span, &spans) {
        if (change_is_notable(span->bytes, moment_level(moment_at(recording, span->first))))
            spans.items[kept++] = *span;
    }
    spans.count = kept;
    vec_free(&waiting);
    return spans;
}

static const char *finding_on(const struct moment *moment, const struct timeline_cause *cause)
{
    for (size_t i = 0; i < moment->finding_count; i++) {
        const struct moment_finding *finding = &moment->findings[i];

        if (cause->owner ? finding->owner && (is_same_function(finding->owner, cause->owner) ||
                                              is_same_function(finding->owner, cause->caller))
                         : !finding->owner && finding->category == cause->category)
            return finding->text;
    }
    return NULL;
}

size_t span_findings(const struct recording *recording, const struct span *span,
                     const char *texts[MOST_CAUSES])
{
    size_t count = 0, end = MIN(span->last + FINDING_LAG + 1, recording->snapshots.count);
    int64_t run = moment_at(recording, span->last)->run;

    for (const struct timeline_cause *cause = span->causes;
         cause < span->causes + span->cause_count; cause++) {
        const char *text = NULL;

        for (size_t i = span->last; !text && i < end && moment_at(recording, i)->run == run; i++)
            text = finding_on(moment_at(recording, i), cause);
        for (size_t i = span->last; !text && --i > span->first;)
            text = finding_on(moment_at(recording, i), cause);
        for (size_t i = 0; i < count; i++)
            text = texts[i] == text ? NULL : text;
        if (text)
            texts[count++] = text;
    }
    return count;
}
