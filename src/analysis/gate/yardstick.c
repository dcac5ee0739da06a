#include "yardstick.h"

void yardsticks_release(struct yardsticks *all)
{
    pairing_release(&all->pairing);
    table_release(&all->known);
    arena_release(&all->own);
}

static uint64_t key_of(const struct limit *limit, const void *subject)
{
    const void *pair[] = {limit, subject};

    return hash_bytes(0, pair, sizeof(pair));
}

struct reading yardstick_largest(struct yardsticks *all, const struct limit *limit,
                                 const struct process_list *olds)
{
    struct reading *best = table_get(&all->known, key_of(limit, olds));

    if (best)
        return *best;
    best = arena_alloc(&all->own, 1, sizeof(*best));
    vec_for_each (old, olds) {
        struct reading reading = read_figure(all->exclusions, limit, *old, all->arena);

        if (!best->process || (!best->doubt && (reading.doubt || reading.value > best->value)))
            *best = reading;
    }
    table_put(&all->known, key_of(limit, olds), best);
    return *best;
}

static int lowest_first(const void *left, const void *right)
{
    const struct reading *a = left, *b = right;

    return COMPARE(a->value, b->value) ?: COMPARE(a->process->target.pid, b->process->target.pid);
}

static struct reading *read_in_order(struct yardsticks *all, const struct limit *limit,
                                     const struct process_list *processes)
{
    struct reading *readings = mem_alloc(processes->count, sizeof(*readings));

    for (size_t i = 0; i < processes->count; i++)
        readings[i] = read_figure(all->exclusions, limit, processes->items[i], all->arena);
    qsort(readings, processes->count, sizeof(*readings), lowest_first);
    return readings;
}

/* Peers are paired by rank, which is the pairing that passes if any does. So the smallest of the
 * old ones are taken to have gone, and the largest of the new ones to have come. */
static void rank_peers(struct yardsticks *all, const struct limit *limit, const struct peers *peers)
{
    AUTO_FREE struct reading *news = read_in_order(all, limit, &peers->news);
    AUTO_FREE struct reading *olds = read_in_order(all, limit, &peers->olds);
    size_t gone = peers->olds.count - MIN(peers->olds.count, peers->news.count);

    for (size_t i = 0; i < peers->news.count; i++) {
        struct yardstick yardstick = {.old = olds[MIN(gone + i, peers->olds.count - 1)],
                                      .peers = peers,
                                      .least = olds[0].value,
                                      .is_further = i >= peers->olds.count};

        table_put(&all->known, key_of(limit, news[i].process),
                  arena_copy(&all->own, &yardstick, sizeof(yardstick)));
    }
}

struct yardstick yardstick_of(struct yardsticks *all, const struct limit *limit,
                              const struct report *process)
{
    const struct peers *peers = pairing_find(&all->pairing, process);

    if (!peers)
        return (struct yardstick){.old = {.value = FIGURE_UNKNOWN}, .is_further = true};
    if (peers->olds_are_taken)
        return (struct yardstick){
            .old = yardstick_largest(all, limit, &peers->olds), .peers = peers, .is_further = true};
    if (!table_get(&all->known, key_of(limit, process)))
        rank_peers(all, limit, peers);
    return *(const struct yardstick *)table_get(&all->known, key_of(limit, process));
}
