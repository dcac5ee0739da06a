#include "nmtbpf/analysis/leaks.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/traits.h"
#include "site_growth.h"
#include "site_trends.h"

/* Before an OOM kill a process stalls while the kernel looks for memory, and its leak with it. */
#define MAX_STALL_MS (5 * 60 * 1000)
/* A site with less room than this in its blocks is taken to be wholly resident until it changes. */
#define MIN_UNFILLED_BYTES 65536

/* What only a site that has changed needs, which most never do. */
struct site_past {
    struct trend_points points;
    struct site_growth *growth; /* NULL until it grows */
    struct leak_suspect leak;   /* as it last was one */
    int64_t leaked_ms;
};

/* A site that has held memory. */
struct watched_site {
    uint64_t id;
    enum site_kind kind;
    struct site_sample latest;
    int64_t born_ms;
    struct site_past *past;
    uint32_t round;    /* in which it was last seen */
    uint32_t position; /* in that round's list */
};

struct leak_detector {
    struct table sites; /* by id */
    /* Sites come in much the same order each time. Following the last round's order
     * spares most lookups in the table, which would each miss the cache. */
    VEC(struct watched_site *) listed, previous;
    uint32_t round;

    /* One round in each `stride` is kept for the trends. The point after them is the latest. */
    int64_t at_ms[TREND_POINTS];
    size_t points;
    uint32_t stride, next_kept;
};

struct leak_detector *leak_detector_create(void)
{
    struct leak_detector *detector = mem_alloc(1, sizeof(*detector));

    detector->stride = 1;
    return detector;
}

static void free_site(struct watched_site *watched)
{
    if (watched->past)
        free(watched->past->growth);
    free(watched->past);
    free(watched);
}

void leak_detector_destroy(struct leak_detector *detector)
{
    if (!detector)
        return;
    vec_for_each (watched, &detector->listed)
        free_site(*watched);
    vec_free(&detector->listed);
    vec_free(&detector->previous);
    table_release(&detector->sites);
    free(detector);
}

/* `expected` is where the site probably was in the previous round, and moves on to the next. */
static struct watched_site *find_site(struct leak_detector *detector, uint64_t id, size_t *expected)
{
    struct watched_site *watched =
        *expected < detector->previous.count ? detector->previous.items[*expected] : NULL;

    if (!watched || watched->id != id)
        watched = table_get(&detector->sites, id);
    if (watched)
        *expected = watched->position + 1;
    return watched;
}

static struct watched_site *add_site(struct leak_detector *detector, const struct site *site,
                                     struct site_sample sample)
{
    struct watched_site *watched = mem_alloc(1, sizeof(*watched));

    *watched = (struct watched_site){site->id, site->kind, sample, .born_ms = sample.at_ms};
    table_put(&detector->sites, site->id, watched);
    return watched;
}

/* Of a site that has not changed since it appeared. */
static void fill_level(const struct leak_detector *detector, const struct watched_site *watched,
                       struct trend_points *points)
{
    for (size_t i = 0; i <= detector->points; i++)
        points->live[i] = points->resident[i] =
            detector->at_ms[i] < watched->born_ms ? 0 : (float)watched->latest.live_bytes;
}

static void add_sample(const struct leak_detector *detector, struct watched_site *watched,
                       const struct site *site, struct site_sample sample)
{
    struct site_sample before = watched->latest;
    int64_t resident = site->resident_bytes < 0 ? site->live_bytes : site->resident_bytes;
    bool is_filling = site->live_bytes - resident >= MIN_UNFILLED_BYTES;

    if (!watched->past && (sample.live_bytes != before.live_bytes || is_filling)) {
        watched->past = mem_alloc(1, sizeof(*watched->past));
        fill_level(detector, watched, &watched->past->points);
    }
    watched->latest = sample;

    struct site_past *past = watched->past;

    if (!past)
        return;
    past->points.live[detector->points] = (float)sample.live_bytes;
    past->points.resident[detector->points] = (float)resident;
    if (!past->growth && sample.live_bytes > before.live_bytes) {
        past->growth = mem_alloc(1, sizeof(*past->growth));
        site_growth_start(past->growth, before);
    }
    if (!past->growth)
        return;
    site_growth_add(past->growth, sample);
    if (site_growth_rate(past->growth) || !sample.live_bytes) {
        past->leaked_ms = sample.at_ms;
        past->leak.bytes_per_second = site_growth_rate(past->growth);
        past->leak.for_ms = sample.at_ms - past->growth->first.at_ms;
    }
}

static void forget_missing_sites(struct leak_detector *detector)
{
    vec_for_each (watched, &detector->previous) {
        if ((*watched)->round != detector->round)
            free_site(table_remove(&detector->sites, (*watched)->id));
    }
}

/* Points at even steps could follow a sawtooth's slope, so which rounds stay is left to chance. */
static uint32_t scatter(uint64_t number, uint32_t range)
{
    return (uint32_t)(hash_bytes(range, &number, sizeof(number)) >> 32) % range;
}

static void keep_every_other_point(struct leak_detector *detector)
{
    size_t from[TREND_POINTS / 2];

    detector->points /= 2;
    detector->stride *= 2;
    for (size_t i = 0; i < detector->points; i++) {
        from[i] = 2 * i + (i ? scatter(detector->round + i, 2) : 0);
        detector->at_ms[i] = detector->at_ms[from[i]];
    }
    vec_for_each (watched, &detector->listed) {
        struct site_past *past = (*watched)->past;

        for (size_t i = 0; past && i < detector->points; i++) {
            past->points.live[i] = past->points.live[from[i]];
            past->points.resident[i] = past->points.resident[from[i]];
        }
    }
}

static void begin_round(struct leak_detector *detector, int64_t at_ms)
{
    __typeof__(detector->listed) spare = detector->previous;

    if (detector->round > detector->next_kept) {
        if (++detector->points == TREND_POINTS)
            keep_every_other_point(detector);
        detector->next_kept =
            detector->points * detector->stride + scatter(detector->round, detector->stride);
    }
    detector->at_ms[detector->points] = at_ms;
    detector->previous = detector->listed;
    detector->listed = spare;
    detector->listed.count = 0;
    detector->round++;
}

void leak_detector_observe(struct leak_detector *detector, int64_t at_ms, const struct site *sites,
                           size_t count)
{
    size_t expected = 0;

    begin_round(detector, at_ms);
    array_for_each (site, sites, count) {
        /* An estimate rises with the whole heap, whichever site leaks. */
        if (site->live_bytes < 0 || site->live_margin_bytes)
            continue;
        /* Whoever needs a collected heap's next region is a bystander. */
        if (site->kind == SITE_MMAP && own_heap_next_step(site->category))
            continue;

        struct site_sample sample = {at_ms, site->live_bytes, MAX(site->allocated_bytes, 0)};
        struct watched_site *watched = find_site(detector, site->id, &expected);

        /* The second happens if the table of sites changed while it was being read. */
        if (watched ? watched->round == detector->round : !site->live_bytes)
            continue;
        if (!watched)
            watched = add_site(detector, site, sample);
        add_sample(detector, watched, site, sample);
        watched->round = detector->round;
        watched->position = detector->listed.count;
        vec_push(&detector->listed, watched);
    }
    if (detector->sites.count != detector->listed.count)
        forget_missing_sites(detector);
}

/* False if the site has lain level for all the time that is judged. */
static bool fill_trend(const struct leak_detector *detector, const struct watched_site *watched,
                       struct site_trend *trend)
{
    const struct site_past *past = watched->past;
    size_t start = trend_start(detector->points + 1);

    if (!past && watched->born_ms <= detector->at_ms[start])
        return false;
    *trend = (struct site_trend){0};
    if (past)
        trend->points = past->points;
    else
        fill_level(detector, watched, &trend->points);
    if (past && watched->latest.at_ms - past->leaked_ms <= MAX_STALL_MS) {
        trend->alone = past->leak;
        trend->alone.stalled = watched->latest.at_ms > past->leaked_ms;
    }
    trend->alone.site_id = watched->id;
    trend->alone.kind = watched->kind;
    /* One that is empty now may have handed its array on to another, whose past needs it. */
    for (size_t i = watched->latest.live_bytes ? start : 0; i < detector->points; i++) {
        if (trend->points.live[i] != trend->points.live[i + 1])
            return true;
    }
    return trend->alone.bytes_per_second;
}

struct site_trends *leak_detector_trends(const struct leak_detector *detector,
                                         const struct turnover_rates *turnover)
{
    struct site_trends *trends = mem_alloc(1, sizeof(*trends));
    struct site_trend trend;

    memcpy(trends->at_ms, detector->at_ms, sizeof(trends->at_ms));
    trends->count = detector->points + 1;
    trends->turnover = *turnover;
    vec_for_each (watched, &detector->listed) {
        if (fill_trend(detector, *watched, &trend))
            vec_push(&trends->sites, trend);
    }
    return trends;
}
