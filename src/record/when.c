/* From a time as people give it to a snapshot. */
#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/record/recording.h"

#include <time.h>

#define DAY_MS (24LL * 3600 * 1000)
#define SLACK_MS 60000 /* "14:05" stands for a whole minute */

static bool parse_time_of_day(const char *text, int64_t *ms)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%H:%M", &parts);

    if (rest && *rest)
        rest = strptime(rest, ":%S", &parts);
    *ms = ((parts.tm_hour * 60LL + parts.tm_min) * 60 + parts.tm_sec) * 1000;
    return rest && !*rest;
}

bool when_parse(const char *text, struct when *when)
{
    when->text = text;
    when->kind = strcmp(text, "end") == 0                              ? WHEN_END
                 : strcmp(text, "peak") == 0                           ? WHEN_PEAK
                 : *text == '-' && parse_duration(text + 1, &when->ms) ? WHEN_BEFORE_END
                 : parse_time_of_day(text, &when->ms)                  ? WHEN_OF_DAY
                 : parse_rfc3339(text, &when->ms)                      ? WHEN_CLOCK
                                                                       : WHEN_UNSAID;
    return when->kind != WHEN_UNSAID;
}

struct range {
    int64_t first, last;
};

static int64_t place_of(const struct recorded *snapshot, struct when when)
{
    if (when.kind == WHEN_BEFORE_END)
        return snapshot->moment.elapsed_ms;
    /* Times are shown to the second, and one that is copied must lead back to its snapshot. */
    return snapshot->moment.at_ms - (when.ms % 1000 ? 0 : snapshot->moment.at_ms % 1000);
}

static struct range range_of(const struct recording *recording, struct when when)
{
    struct range range = {INT64_MAX, 0};

    vec_for_each (snapshot, &recording->snapshots) {
        range.first = MIN(range.first, place_of(snapshot, when));
        range.last = MAX(range.last, place_of(snapshot, when));
    }
    return range;
}

static int64_t distance_from(struct range range, int64_t ms)
{
    return MAX(MAX(range.first - ms, ms - range.last) - SLACK_MS, 0);
}

/* That time of day, so many days after the local day of `day_ms`. */
static int64_t on_day(int64_t day_ms, int days, int64_t of_day_ms)
{
    time_t seconds = day_ms / 1000;
    struct tm parts = {0};
    int of_day = (int)(of_day_ms / 1000);

    localtime_r(&seconds, &parts);
    parts = (struct tm){.tm_year = parts.tm_year,
                        .tm_mon = parts.tm_mon,
                        .tm_mday = parts.tm_mday + days,
                        .tm_hour = of_day / 3600,
                        .tm_min = of_day / 60 % 60,
                        .tm_sec = of_day % 60,
                        .tm_isdst = -1};
    return mktime(&parts) * 1000;
}

/* On the scale of place_of. A time of day is the last in the recording, or else the closest. */
static int64_t target_of(const struct recording *recording, struct when when)
{
    struct range range = range_of(recording, when);

    if (when.kind != WHEN_OF_DAY)
        return when.kind == WHEN_BEFORE_END ? range.last - when.ms : when.ms;

    int64_t best = on_day(range.last, 1, when.ms);

    for (int days = 0; days >= -1; days--) {
        int64_t other = on_day(range.last, days, when.ms);

        best = distance_from(range, other) < distance_from(range, best) ? other : best;
    }
    return best;
}

/* Of those that are as near, the last. */
static size_t nearest(const struct recording *recording, struct when when, int64_t target)
{
    const struct recorded *best = recording->snapshots.items;

    vec_for_each (snapshot, &recording->snapshots) {
        if (llabs(place_of(snapshot, when) - target) <= llabs(place_of(best, when) - target))
            best = snapshot;
    }
    return best - recording->snapshots.items;
}

enum reach {
    REACH_EARLIER = 1,
    REACH_LATER = 2,
};

static int find(const struct recording *recording, struct when when, enum reach reach,
                size_t *index, struct error *err)
{
    const struct recorded *first = recording->snapshots.items;

    if (when.kind <= WHEN_PEAK) {
        *index = when.kind == WHEN_PEAK ? recording_peak(recording)
                 : when.kind == WHEN_UNSAID && reach == REACH_EARLIER
                     ? 0
                     : recording->snapshots.count - 1;
        return 0;
    }

    struct range range = range_of(recording, when);
    int64_t target = target_of(recording, when);

    *index = nearest(recording, when, target);
    /* A span takes in all of its first second. */
    while (reach == REACH_EARLIER && *index &&
           place_of(&first[*index - 1], when) == place_of(&first[*index], when))
        --*index;
    if (!distance_from(range, target) ||
        reach == (target < range.first ? REACH_EARLIER : REACH_LATER))
        return 0;
    return fail(err, -ERANGE, "%s lies outside the recording, which goes from %s to %s", when.text,
                time_text(first->moment.at_ms, TIME_LOCAL).text,
                time_text(vec_last(&recording->snapshots)->moment.at_ms, TIME_LOCAL).text);
}

int recording_find(const struct recording *recording, struct when at, size_t *index,
                   struct error *err)
{
    return find(recording, at, 0, index, err);
}

int recording_find_span(const struct recording *recording, struct when from, struct when to,
                        size_t indexes[2], struct error *err)
{
    int rc = find(recording, from, REACH_EARLIER, &indexes[0], err);

    if (!rc && to.kind == WHEN_OF_DAY && (from.kind == WHEN_OF_DAY || from.kind == WHEN_CLOCK)) {
        /* The two belong together, whichever day has the last of each. */
        int64_t start = target_of(recording, from), end = on_day(start, 0, to.ms);

        if (end < start - DAY_MS / 2)
            end = on_day(start, 1, to.ms);
        to = (struct when){.kind = WHEN_CLOCK, .ms = end, .text = to.text};
    }
    if (rc || (rc = find(recording, to, REACH_LATER, &indexes[1], err)))
        return rc;
    if (indexes[0] > indexes[1])
        return fail(err, -EINVAL, "--from %s comes after --to %s; swap them", from.text, to.text);
    return 0;
}
