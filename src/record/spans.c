/* The curve is cut where it bends, and then where the part of one cause does, so that two incidents
 * which run into each other stay apart. Neighbours that have the same leading cause are one. */
#include "spans.h"

#include <math.h>

#define MOST_CUTS_DEEP 3
#define LIKE_RATES 1.5 /* the most that one may be of the other */

static int64_t level_at(const struct recording *recording, size_t index)
{
    return moment_level(recording_moment(recording, index));
}

static double time_between(const struct recording *recording, size_t first, size_t last)
{
    return (double)(recording_moment(recording, last)->elapsed_ms -
                    recording_moment(recording, first)->elapsed_ms);
}

struct stretch {
    size_t first, last;
    int depth; /* of the cuts that were made for a cause */
};

struct bend {
    size_t index; /* 0 if there is none */
    double excess;
};

static struct holding held_at(const struct recording *recording, size_t index,
                              const struct timeline_cause *cause)
{
    return cause ? held_by(recording_moment(recording, index), cause)
                 : (struct holding){.bytes = level_at(recording, index)};
}

/* Looks for the point that lies furthest off the line, of one cause or else of the level. */
static void find_bend(const struct recording *recording, struct stretch stretch,
                      const struct timeline_cause *cause, struct bend *bend)
{
    struct holding from = held_at(recording, stretch.first, cause);
    struct holding to = held_at(recording, stretch.last, cause);
    int64_t growth = level_at(recording, stretch.last) - level_at(recording, stretch.first);
    double rate = (double)(to.bytes - from.bytes) /
                  fmax(time_between(recording, stretch.first, stretch.last), 1);

    for (size_t i = stretch.first + 1; i < stretch.last; i++) {
        struct holding held = held_at(recording, i, cause);
        double line = (double)from.bytes + rate * time_between(recording, stretch.first, i);
        int64_t allowed =
            MAX(least_change(level_at(recording, i)), cause ? growth / LEAST_CAUSE_ONE_IN : 0) / 2;
        double excess =
            fabs((double)held.bytes - line) -
            (double)(allowed + held.margin_bytes + MAX(from.margin_bytes, to.margin_bytes));

        if (excess > bend->excess)
            *bend = (struct bend){.index = i, .excess = excess};
    }
}

static double rate_of(const struct recording *recording, const struct span *span)
{
    return (double)span->bytes / fmax(time_between(recording, span->first, span->last), 1);
}

/* Whether what leads the one may be what leads the other, seen less sharply. */
static bool may_hide(const struct span *a, const struct span *b)
{
    return span_is_vague(a) || (a->cause_count && b->cause_count && !a->causes->owner &&
                                b->causes->owner && a->causes->category == b->causes->category);
}

/* Sampling is slow to name a cause, and an incident begins and ends between two snapshots. */
static bool goes_with(const struct recording *recording, const struct span *vague,
                      const struct span *other)
{
    double ratio = rate_of(recording, vague) / rate_of(recording, other);

    if (ratio <= LIKE_RATES && ratio >= 1 / LIKE_RATES)
        return span_is_vague(other) || vague->last - vague->first <= other->last - other->first + 1;
    return ratio < 1 && vague->last - vague->first == 1;
}

static bool are_one(const struct recording *recording, const struct span *a, const struct span *b)
{
    /* A pause ends nothing unless it is longer than what lies around it. */
    if ((a->bytes > 0) != (b->bytes > 0) ||
        time_between(recording, a->last, b->first) > time_between(recording, a->first, b->last) / 2)
        return false;
    if (may_hide(a, b) || may_hide(b, a))
        return a->last == b->first && ((may_hide(a, b) && goes_with(recording, a, b)) ||
                                       (may_hide(b, a) && goes_with(recording, b, a)));
    /* Two that grow alike take turns in the lead. */
    for (size_t i = 0; i < b->cause_count && b->causes[i].bytes > b->causes[0].bytes / 2; i++) {
        if (is_same_cause(&a->causes[0], &b->causes[i]))
            return true;
    }
    return a->bytes < 0;
}

static void add_span(const struct recording *recording, span_list *spans, struct span span)
{
    if (2 * llabs(span.bytes) < least_change(level_at(recording, span.first)))
        return;
    while (spans->count && are_one(recording, vec_last(spans), &span))
        span = span_between(recording, spans->items[--spans->count].first, span.last);
    vec_push(spans, span);
}

span_list spans_find(const struct recording *recording, size_t first, size_t last)
{
    VEC(struct stretch) waiting = {0};
    span_list spans = {0};
    size_t kept = 0;

    vec_push(&waiting, (struct stretch){.first = first, .last = last});
    while (waiting.count) {
        struct stretch next = waiting.items[--waiting.count];
        struct bend bend = {0};

        find_bend(recording, next, NULL, &bend);
        if (!bend.index) {
            struct span span = span_between(recording, next.first, next.last);

            for (size_t i = 0; next.depth < MOST_CUTS_DEEP && i < span.cause_count; i++)
                find_bend(recording, next, &span.causes[i], &bend);
            next.depth++;
            if (!bend.index) {
                add_span(recording, &spans, span);
                continue;
            }
        }
        vec_push(&waiting, (struct stretch){bend.index, next.last, next.depth});
        vec_push(&waiting, (struct stretch){next.first, bend.index, next.depth});
    }
    vec_for_each (span, &spans) {
        if (llabs(span->bytes) >= least_change(level_at(recording, span->first)))
            spans.items[kept++] = *span;
    }
    spans.count = kept;
    vec_free(&waiting);
    return spans;
}
