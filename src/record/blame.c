/* Code is named if its sites grew by more than is in doubt, or if a leak finding on it did.
 * Estimates come late and are revised, and the findings of the time have weighed that. */
#include "blame.h"

#include "nmtbpf/model/site_owner.h"

#include <math.h>

#define LEAST_CHANGE (1 << 20)
#define LEAST_CHANGE_ONE_IN 100
#define MOST_LOOKS 16 /* at the findings within a span */
#define MOST_CANDIDATES 3

int64_t least_change(int64_t level)
{
    return MAX(level / LEAST_CHANGE_ONE_IN, LEAST_CHANGE);
}

/* Texts are interned, so pointers compare. */
static bool is_same_function(const struct frame *a, const struct frame *b)
{
    return a == b || (a && b && a->function == b->function &&
                      frame_hash_function(0, a) == frame_hash_function(0, b));
}

/* One without a caller stands for all of its owner's. */
bool is_same_cause(const struct timeline_cause *a, const struct timeline_cause *b)
{
    if (!a->owner || !b->owner)
        return a->owner == b->owner && a->category == b->category;
    return is_same_function(a->owner, b->owner) &&
           (!a->caller || !b->caller || is_same_function(a->caller, b->caller));
}

struct holding held_by(const struct moment *moment, const struct timeline_cause *cause)
{
    const struct holdings *list = cause->owner ? &moment->sites : &moment->categories;
    struct holding sum = {0};

    vec_for_each (each, list) {
        if (cause->owner ? is_same_function(each->owner, cause->owner) &&
                               (!cause->caller || is_same_function(each->caller, cause->caller))
                         : each->category == cause->category) {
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

struct inquiry {
    const struct recording *recording;
    const struct moment *before, *after;
    struct span span;
    bool estimated;
    /* Of blocks from before tracking, which were freed. Whoever replaced them has not grown. */
    int64_t replaced_bytes;
};

/* Gives the cause its change for its bytes. Returns whether it was listed before. */
static bool measure(const struct inquiry *inquiry, struct timeline_cause *cause)
{
    struct holding old = held_by(inquiry->before, cause), new = held_by(inquiry->after, cause);

    cause->bytes = new.bytes - old.bytes;
    cause->margin_bytes = llround(hypot((double)old.margin_bytes, (double)new.margin_bytes));
    return old.category;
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

static int64_t old_blocks(const struct moment *moment)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < moment->categories.count; i++) {
        const struct holding *each = &moment->categories.items[i];

        if (strcmp(each->category, CATEGORY_MALLOC_BEFORE_ATTACH) == 0 ||
            strcmp(each->category, CATEGORY_MALLOC_INHERITED) == 0)
            bytes += each->bytes;
    }
    return bytes;
}

static void blame_sites(struct inquiry *inquiry)
{
    const struct holdings *sites = &inquiry->after->sites;

    vec_for_each (site, sites) {
        struct timeline_cause cause = cause_of_holding(site, inquiry->estimated);
        struct timeline_cause whole = {.category = cause.category};
        int64_t doubt = site->mapped ? 0 : inquiry->replaced_bytes;

        /* One that seems new may be old under a new name, as when debug files have come. The
         * categories of a process that has ended are those of its last scan. */
        if (!measure(inquiry, &cause) && inquiry->after->process_count) {
            measure(inquiry, &whole);
            cause.bytes = MIN(cause.bytes, whole.bytes + whole.margin_bytes);
        }
        cause.margin_bytes += doubt;
        if (cause.owner && cause.bytes - doubt >= inquiry->span.bytes / LEAST_CAUSE_ONE_IN)
            offer(&inquiry->span, cause);
    }
}

/* The last snapshot that speaks of the span: while memory stays level, later ones do. */
static size_t last_witness(const struct recording *recording, const struct span *span)
{
    const struct moment *end = recording_moment(recording, span->last);
    size_t last = span->last;

    for (; last < span->last + FINDING_LAG && last + 1 < recording->snapshots.count; last++) {
        const struct moment *next = recording_moment(recording, last + 1);

        if (next->run != end->run ||
            moment_level(next) - moment_level(end) > span->bytes / LEAST_CAUSE_ONE_IN)
            break;
    }
    return last;
}

static size_t earlier_witness(const struct span *span, size_t index)
{
    return index -
           (index > span->last ? 1 : MIN((span->last - span->first) / MOST_LOOKS + 1, index));
}

static const struct moment_finding *finding_on(const struct moment *moment,
                                               const struct timeline_cause *cause)
{
    for (size_t i = 0; i < moment->finding_count; i++) {
        const struct moment_finding *finding = &moment->findings[i];
        const char *category = finding->category ?: CATEGORY_MALLOC;

        if (cause->owner ? finding->owner && (is_same_function(finding->owner, cause->owner) ||
                                              is_same_function(finding->owner, cause->caller))
                         : !finding->owner && starts_with(category, cause->category))
            return finding;
    }
    return NULL;
}

/* One that is much smaller is about something else. */
static const struct moment_finding *finding_for(const struct moment *moment,
                                                const struct timeline_cause *cause)
{
    const struct moment_finding *finding = finding_on(moment, cause);

    return finding && finding->bytes >= cause->bytes / 4 ? finding : NULL;
}

static bool is_named(const struct span *span, const struct moment *moment,
                     const struct moment_finding *finding)
{
    for (size_t i = 0; i < span->cause_count; i++) {
        if (finding_on(moment, &span->causes[i]) == finding)
            return true;
    }
    return false;
}

static void blame_leaks(struct inquiry *inquiry)
{
    struct span *span = &inquiry->span;

    for (size_t at = last_witness(inquiry->recording, span); at > span->first;
         at = earlier_witness(span, at)) {
        const struct moment *moment = recording_moment(inquiry->recording, at);

        for (size_t i = 0; i < moment->finding_count; i++) {
            const struct moment_finding *leak = &moment->findings[i];
            struct timeline_cause cause = {.category = leak->category ?: CATEGORY_MALLOC,
                                           .owner = leak->owner,
                                           .estimated = true};

            if (!leak->owner || is_named(span, moment, leak))
                continue;

            const struct moment_finding *old = finding_on(inquiry->before, &cause);
            int64_t held = held_by(inquiry->before, &cause).bytes;

            cause.bytes = MIN(leak->bytes - MAX(old ? old->bytes : 0, held), span->bytes);
            /* The estimate of an earlier incident may only have been revised. */
            if (cause.bytes >= span->bytes / (old ? 2 : 5))
                offer(span, cause);
        }
    }
}

static int64_t named_in(const struct span *span, const char *category)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < span->cause_count; i++)
        bytes += !category || span->causes[i].category == category ? span->causes[i].bytes : 0;
    return bytes;
}

/* Where the heap's own categories only shift bytes among them, it is taken as a whole. */
static void blame_categories(struct inquiry *inquiry)
{
    const struct holdings *all = &inquiry->after->categories;
    struct span *span = &inquiry->span;
    bool is_blurred =
        inquiry->estimated || inquiry->replaced_bytes > span->bytes / LEAST_CAUSE_ONE_IN;
    int64_t rest_of_heap = span->bytes - named_in(span, NULL), heap_bytes = 0;

    vec_for_each (each, all) {
        struct timeline_cause rest = cause_of_holding(each, false);

        measure(inquiry, &rest);
        rest.bytes -= named_in(span, rest.category);
        if (is_blurred && !each->mapped) {
            heap_bytes += rest.bytes;
            continue;
        }
        rest_of_heap -= rest.bytes;
        offer(span, rest);
    }
    if (is_blurred && MIN(rest_of_heap, heap_bytes) >= span->bytes / 3)
        offer(span, (struct timeline_cause){.category = CATEGORY_MALLOC,
                                            .bytes = MIN(rest_of_heap, heap_bytes),
                                            .estimated = true});
}

struct span span_between(const struct recording *recording, size_t first, size_t last)
{
    const struct moment *before = recording_moment(recording, first);
    const struct moment *after = recording_moment(recording, last);
    struct inquiry inquiry = {
        .recording = recording,
        .before = before,
        .after = after,
        .span = {.first = first, .last = last, .bytes = moment_level(after) - moment_level(before)},
        .estimated = before->estimated || after->estimated,
    };

    /* With sampling, those blocks are only renamed. */
    if (!inquiry.estimated)
        inquiry.replaced_bytes = MAX(old_blocks(before) - old_blocks(after), 0);
    if (inquiry.span.bytes > 0) {
        blame_sites(&inquiry);
        blame_leaks(&inquiry);
        blame_categories(&inquiry);
    }
    return inquiry.span;
}

bool span_is_vague(const struct span *span)
{
    return span->bytes > 0 &&
           (!span->cause_count ||
            (!span->causes->owner && strcmp(span->causes->category, CATEGORY_MALLOC) == 0));
}

size_t span_findings(const struct recording *recording, const struct span *span,
                     const char *texts[MOST_CAUSES])
{
    size_t count = 0, last = last_witness(recording, span);

    array_for_each (cause, span->causes, span->cause_count) {
        const struct moment_finding *finding = NULL;

        for (size_t i = span->last; !finding && i <= last; i++)
            finding = finding_for(recording_moment(recording, i), cause);
        for (size_t i = span->last; !finding && i > span->first; i = earlier_witness(span, i))
            finding = finding_for(recording_moment(recording, i), cause);
        for (size_t i = 0; finding && i < count; i++)
            finding = texts[i] == finding->text ? NULL : finding;
        if (finding)
            texts[count++] = finding->text;
    }
    return count;
}

size_t span_candidates(const struct recording *recording, const struct span *span,
                       const struct frame *owners[MOST_CAUSES])
{
    const struct moment *before = recording_moment(recording, span->first);
    const struct moment *after = recording_moment(recording, last_witness(recording, span));
    struct span open = {.bytes = span->bytes};

    for (size_t i = 0; span_is_vague(span) && i < after->sites.count; i++) {
        struct timeline_cause cause = {.owner = after->sites.items[i].owner};
        struct holding old = held_by(before, &cause), new = held_by(after, &cause);
        bool is_known = false;

        for (size_t named = 0; named < span->cause_count; named++)
            is_known |= is_same_cause(&span->causes[named], &cause);
        cause.bytes = new.bytes + new.margin_bytes - old.bytes - old.margin_bytes;
        /* The margin of one that was already large moves by itself. */
        if (cause.owner && !is_known &&
            cause.bytes >= MIN(old.bytes + old.margin_bytes, span->bytes / 4))
            offer(&open, cause);
    }
    for (size_t i = 0; i < open.cause_count; i++)
        owners[i] = open.causes[i].owner;
    return open.cause_count <= MOST_CANDIDATES ? open.cause_count : 0;
}
