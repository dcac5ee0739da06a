#include "nmtbpf/analysis/leaks.h"

#include "nmtbpf/base/table.h"
#include "site_growth.h"

/* Before an OOM kill a process stalls while the kernel looks for memory, and its leak with it. */
#define MAX_STALL_MS (5 * 60 * 1000)

/* A site that holds memory. */
struct watched_site {
    uint64_t id;
    enum site_kind kind;
    struct site_sample latest;
    struct site_growth *growth;   /* NULL until it grows, which most never do */
    int64_t leaked_ms, leak_rate; /* when it last was a leak */
    uint32_t round;               /* in which it was last seen */
    uint32_t position;            /* in that round's list */
};

struct leak_detector {
    struct table sites; /* by id */
    /* Sites come in much the same order each time. Following the last round's order
     * spares most lookups in the table, which would each miss the cache. */
    VEC(struct watched_site *) listed, previous;
    uint32_t round;
};

struct leak_detector *leak_detector_create(void)
{
    return mem_alloc(1, sizeof(struct leak_detector));
}

static void free_site(struct watched_site *watched)
{
    free(watched->growth);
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

    *watched = (struct watched_site){.id = site->id, .kind = site->kind, .latest = sample};
    table_put(&detector->sites, site->id, watched);
    return watched;
}

static void add_sample(struct watched_site *watched, struct site_sample sample)
{
    if (!watched->growth && sample.live_bytes > watched->latest.live_bytes) {
        watched->growth = mem_alloc(1, sizeof(*watched->growth));
        site_growth_start(watched->growth, watched->latest);
    }
    watched->latest = sample;
    if (!watched->growth)
        return;
    site_growth_add(watched->growth, sample);

    int64_t rate = site_growth_rate(watched->growth);

    if (rate) {
        watched->leak_rate = rate;
        watched->leaked_ms = sample.at_ms;
    }
}

/* A site that has given everything back has leaked nothing so far. */
static void forget_emptied_sites(struct leak_detector *detector)
{
    vec_for_each (watched, &detector->previous) {
        if ((*watched)->round != detector->round)
            free_site(table_remove(&detector->sites, (*watched)->id));
    }
}

void leak_detector_observe(struct leak_detector *detector, int64_t at_ms, const struct site *sites,
                           size_t count)
{
    __typeof__(detector->listed) spare = detector->previous;
    size_t expected = 0;

    detector->previous = detector->listed;
    detector->listed = spare;
    detector->listed.count = 0;
    detector->round++;
    for (const struct site *site = sites; site < sites + count; site++) {
        /* An estimate rises with the whole heap, whichever site leaks. */
        if (site->live_bytes <= 0 || site->live_margin_bytes)
            continue;

        struct site_sample sample = {at_ms, site->live_bytes, MAX(site->allocated_bytes, 0)};
        struct watched_site *watched = find_site(detector, site->id, &expected);

        if (!watched)
            watched = add_site(detector, site, sample);
        else if (watched->round == detector->round)
            continue; /* the table of sites changed while it was being read */
        add_sample(watched, sample);
        watched->round = detector->round;
        watched->position = detector->listed.count;
        vec_push(&detector->listed, watched);
    }
    if (detector->sites.count != detector->listed.count)
        forget_emptied_sites(detector);
}

void leak_detector_suspects(const struct leak_detector *detector, leak_suspect_list *suspects)
{
    vec_for_each (listed, &detector->listed) {
        const struct watched_site *watched = *listed;
        int64_t stalled_ms = watched->latest.at_ms - watched->leaked_ms;

        if (watched->leak_rate && stalled_ms <= MAX_STALL_MS)
            vec_push(suspects, (struct leak_suspect){
                                   .site_id = watched->id,
                                   .kind = watched->kind,
                                   .bytes_per_second = watched->leak_rate,
                                   .for_ms = watched->leaked_ms - watched->growth->first.at_ms,
                                   .stalled = stalled_ms > 0,
                               });
    }
}
