/* Each inspection is held against the oldest that is kept. They come further and further apart, so
 * that one is from early in the run, or from several minutes ago. */
#include "nmtbpf/analysis/holders.h"

#include "nmtbpf/base/table.h"

#include <math.h>

#define KEPT_INSPECTIONS 8
#define REST "" /* in place of a type */

/* What is kept of one. */
struct tally {
    int64_t at_ms, took_ms, all_bytes;
    struct table bytes; /* by key_of */
};

struct holder_watch {
    struct tally tallies[KEPT_INSPECTIONS]; /* the oldest first */
    size_t count;
    int64_t peak_bytes, fallen_bytes;
};

struct change {
    uint64_t key;
    double rate; /* in bytes a second */
};

typedef VEC(struct change) change_list;

struct holder_watch *holder_watch_create(void)
{
    return mem_alloc(1, sizeof(struct holder_watch));
}

void holder_watch_destroy(struct holder_watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        table_release(&watch->tallies[i].bytes);
    free(watch);
}

void holder_watch_note_walk(struct holder_watch *watch, int64_t used_bytes)
{
    watch->peak_bytes = MAX(watch->peak_bytes, used_bytes);
    watch->fallen_bytes = MAX(watch->fallen_bytes, watch->peak_bytes - used_bytes);
}

/* Without a type, of all that the holder has. */
static uint64_t key_of(const char *holder, const char *type)
{
    return hash_text(hash_text(0, holder), type);
}

static uint64_t key_of_type(const struct object_holder *holder, size_t index)
{
    const struct object_type *type = &holder->types.items[index];

    return key_of(holder->path, type->is_rest ? REST : type->name);
}

/* A table's values are its sums plus 1. */
static int64_t sum_in(const struct table *sums, uint64_t key)
{
    return MAX((intptr_t)table_get(sums, key) - 1, 0);
}

static void add_to(struct table *sums, uint64_t key, int64_t amount)
{
    table_put(sums, key, (void *)(intptr_t)(sum_in(sums, key) + amount + 1));
}

static int64_t bytes_in(const struct tally *tally, uint64_t key)
{
    return sum_in(&tally->bytes, key);
}

static struct tally take_tally(const struct object_summary *objects, int64_t at_ms)
{
    struct tally tally = {at_ms, objects->inspect_ms, .all_bytes = objects->bytes};

    add_to(&tally.bytes, key_of(NULL, NULL), MAX(objects->bytes - objects->held_bytes, 0));
    for (size_t i = 0; i < objects->holder_count; i++) {
        const struct object_holder *holder = &objects->holders[i];

        add_to(&tally.bytes, key_of(holder->path, NULL), holder->bytes);
        for (size_t j = 0; j < holder->types.count; j++)
            add_to(&tally.bytes, key_of_type(holder, j), holder->types.items[j].bytes);
    }
    return tally;
}

static int64_t grown_bytes(const struct holder_watch *watch, uint64_t key)
{
    return bytes_in(&watch->tallies[watch->count - 1], key) - bytes_in(&watch->tallies[0], key);
}

/* A holder that has gone back since the inspection before is not rising, however large it is. */
static bool is_still_rising(const struct holder_watch *watch, uint64_t key)
{
    const struct tally *last = &watch->tallies[watch->count - 1];

    return bytes_in(last, key) - bytes_in(last - 1, key) > -grown_bytes(watch, key) / 4;
}

static void add_if_rising(const struct holder_watch *watch, const char *path,
                          struct object_types types, struct holder_trends *trends)
{
    struct rising_holder holder = {path, .grown_bytes = grown_bytes(watch, key_of(path, NULL))};

    if (holder.grown_bytes <= 0 || !is_still_rising(watch, key_of(path, NULL)))
        return;
    vec_for_each (type, &types) {
        int64_t grown = grown_bytes(watch, key_of(path, type->name));

        if (grown > holder.type_grown_bytes && !type->is_rest) {
            holder.type = type;
            holder.type_grown_bytes = grown;
        }
    }
    for (size_t i = 0; i < MAX_RISING_HOLDERS; i++) {
        struct rising_holder other = trends->rising[i];

        if (holder.grown_bytes > other.grown_bytes) {
            trends->rising[i] = holder;
            holder = other;
        }
    }
    trends->rising_count = MIN(trends->rising_count + 1, MAX_RISING_HOLDERS);
}

static void find_rising(const struct holder_watch *watch, struct holder_trends *trends)
{
    const struct object_summary *objects = &trends->inspection->objects;

    add_if_rising(watch, NULL, (struct object_types){0}, trends);
    for (size_t i = 0; i < objects->holder_count; i++) {
        if (!objects->holders[i].is_rest)
            add_if_rising(watch, objects->holders[i].path, objects->holders[i].types, trends);
    }
}

static int slowest_first(const void *left, const void *right)
{
    return COMPARE(((const struct change *)left)->rate, ((const struct change *)right)->rate);
}

static change_list list_changes(const struct holder_watch *watch,
                                const struct holder_trends *trends)
{
    const struct object_summary *objects = &trends->inspection->objects;
    change_list changes = {0};

    vec_push(&changes, (struct change){.key = key_of(NULL, NULL)});
    for (size_t i = 0; i < objects->holder_count; i++) {
        const struct object_holder *holder = &objects->holders[i];

        for (size_t j = 0; j < holder->types.count; j++)
            vec_push(&changes, (struct change){.key = key_of_type(holder, j)});
    }
    vec_for_each (change, &changes)
        change->rate =
            (double)MAX(grown_bytes(watch, change->key), 0) * 1000 / (double)trends->span_ms;
    vec_sort(&changes, slowest_first);
    return changes;
}

/* A leak may be spread over many holders, each of which grows little. So each counts with all that
 * are slower. */
static struct placements place_samples(const struct holder_watch *watch,
                                       const struct holder_trends *trends)
{
    const struct object_summary *objects = &trends->inspection->objects;
    change_list changes = list_changes(watch, trends);
    struct placements placements = {0};
    struct table by_key = {0};

    vec_for_each (change, &changes) {
        change->rate = placements.growth += change->rate;
        table_put(&by_key, change->key, change);
    }
    for (size_t i = 0; i < objects->share_count; i++) {
        const struct site_share *share = &objects->shares[i];
        const struct change *change = table_get(&by_key, key_of(share->holder, share->type));

        /* The small types of a holder are summed up. */
        if (!change && share->holder)
            change = table_get(&by_key, key_of(share->holder, REST));
        vec_push(&placements.samples,
                 (struct placement){share->site_id, share->size_class, share->count,
                                    change ? change->rate : INFINITY});
    }
    table_release(&by_key);
    vec_free(&changes);
    return placements;
}

/* Of the blocks that nothing holds, only the sum is known. */
static uint64_t key_of_share(const struct site_share *share)
{
    return key_of(share->holder, share->holder ? share->type : NULL);
}

static void share_out_gains(const struct holder_watch *watch, struct holder_trends *trends)
{
    const struct object_summary *objects = &trends->inspection->objects;
    struct table made = {0};

    for (size_t i = 0; i < objects->share_count; i++)
        add_to(&made, key_of_share(&objects->shares[i]), objects->shares[i].bytes);
    for (size_t i = 0; i < objects->share_count; i++) {
        const struct site_share *share = &objects->shares[i];
        uint64_t key = key_of_share(share);
        double part = (double)share->bytes / (double)MAX(sum_in(&made, key), 1);
        /* A type too small to be listed may be all new. */
        bool is_listed = table_get(&watch->tallies[watch->count - 1].bytes, key);

        add_to(&trends->seen, share->site_id, share->bytes);
        add_to(&trends->gains, share->site_id,
               is_listed ? llround(part * (double)MAX(grown_bytes(watch, key), 0)) : share->bytes);
    }
    table_release(&made);
}

struct site_holding holder_trends_of_site(const struct holder_trends *trends, uint64_t site_id)
{
    return (struct site_holding){sum_in(&trends->seen, site_id), sum_in(&trends->gains, site_id)};
}

static void destroy_trends(void *self)
{
    struct holder_trends *trends = self;

    shared_release(trends->inspection);
    table_release(&trends->seen);
    table_release(&trends->gains);
    free(self);
}

const struct holder_trends *holder_watch_observe(struct holder_watch *watch,
                                                 const struct inspection *inspection, int64_t at_ms,
                                                 struct placements *placements)
{
    struct holder_trends *trends = mem_alloc(1, sizeof(*trends));

    if (watch->count == KEPT_INSPECTIONS) {
        table_release(&watch->tallies[0].bytes);
        memmove(watch->tallies, watch->tallies + 1, --watch->count * sizeof(*watch->tallies));
    }
    watch->tallies[watch->count++] = take_tally(&inspection->objects, at_ms);
    *trends = (struct holder_trends){SHARED(destroy_trends), shared_retain(inspection), at_ms,
                                     .span_ms = at_ms - watch->tallies[0].at_ms};
    *placements = (struct placements){0};
    if (trends->span_ms > 0) {
        trends->grown_bytes = inspection->objects.bytes - watch->tallies[0].all_bytes;
        trends->longest_ms = MAX(inspection->objects.inspect_ms, watch->tallies[0].took_ms);
        trends->fallen_bytes = watch->fallen_bytes;
        find_rising(watch, trends);
        share_out_gains(watch, trends);
        *placements = place_samples(watch, trends);
    }
    return trends;
}
