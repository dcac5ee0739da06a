/* Reading and clearing the kernel's tables of samples and of parked calls. */
#include "internal.h"

#include "nmtbpf/probe/pool_takes.h"

#define BATCH_ENTRIES 2048

int for_each_in_hash(int map, size_t key_size, size_t value_size, entry_visitor visit,
                     void *context)
{
    AUTO_FREE char *keys = mem_alloc(BATCH_ENTRIES, key_size);
    AUTO_FREE char *values = mem_alloc(BATCH_ENTRIES, value_size);
    uint64_t position = 0;

    for (bool first = true;; first = false) {
        uint32_t count = BATCH_ENTRIES;
        int rc = bpf_map_lookup_batch(map, first ? NULL : &position, &position, keys, values,
                                      &count, NULL);

        if (rc && rc != -ENOENT)
            return rc;
        for (uint32_t i = 0; i < count; i++) {
            if (!visit(context, keys + i * key_size, values + i * value_size))
                return -ECANCELED;
        }
        if (rc)
            return 0;
    }
}

/* A trie gives its keys in order, but starts again after one that has gone. */
int for_each_in_trie(int map, size_t value_size, entry_visitor visit, void *context)
{
    VEC(struct table_key) keys = {0};
    struct table_key next;
    AUTO_FREE char *value = mem_alloc(1, value_size);
    int rc;

    for (;;) {
        const struct table_key *last = keys.count ? &keys.items[keys.count - 1] : NULL;

        if ((rc = bpf_map_get_next_key(map, last, &next)))
            break;
        if (last && memcmp(&next, last, sizeof(next)) <= 0)
            keys.count--;
        else
            vec_push(&keys, next);
    }
    for (size_t i = 0; rc == -ENOENT && i < keys.count; i++) {
        if (!bpf_map_lookup_elem(map, &keys.items[i], value) &&
            !visit(context, &keys.items[i], value))
            rc = -ECANCELED;
    }
    vec_free(&keys);
    return rc == -ENOENT ? 0 : rc;
}

static void for_each_entry(const struct bpf_map *map, entry_visitor visit, void *context)
{
    for_each_in_hash(bpf_map__fd(map), bpf_map__key_size(map), bpf_map__value_size(map), visit,
                     context);
}

bool take_entry(int map, const struct table_key *key, void *value)
{
    int rc = bpf_map_lookup_and_delete_elem(map, key, value);

    /* A trie takes two calls. */
    if (rc && rc != -ENOENT)
        return !bpf_map_lookup_elem(map, key, value) && !bpf_map_delete_elem(map, key);
    return !rc;
}

struct taking {
    int map;
    uint32_t epoch;
    cohort_visitor visit;
    void *context;
};

static bool take_cohort(void *context, const void *key, const void *value)
{
    const struct taking *taking = context;
    const struct table_key *cohort = key;
    struct cohort_counters counters;

    (void)value; /* it may have grown since */
    if (cohort->epoch == taking->epoch && take_entry(taking->map, cohort, &counters) &&
        taking->visit)
        taking->visit(taking->context, (uint64_t)cohort->epoch << 32 | cohort->id >> 32,
                      (uint32_t)cohort->id, &counters);
    return true;
}

void probes_take_cohorts(struct probes *probes, const struct tracked_process *process,
                         cohort_visitor visit, void *context)
{
    const struct bpf_map *hash = probes->bpf->maps.cohorts;
    struct taking taking = {bpf_map__fd(hash), process->epoch, visit, context};

    for_each_entry(hash, take_cohort, &taking);
    taking.map = bpf_map__fd(probes->bpf->maps.cohorts_spill);
    for_each_in_trie(taking.map, sizeof(struct cohort_counters), take_cohort, &taking);
}

struct object_listing {
    uint32_t epoch;
    object_visitor visit;
    void *context;
};

static bool list_object(void *context, const void *key, const void *value)
{
    const struct object_listing *listing = context;
    const struct address_key *block = key;

    if (block->epoch == listing->epoch)
        listing->visit(listing->context, block->address, value);
    return true;
}

void probes_for_each_object(struct probes *probes, const struct tracked_process *process,
                            object_visitor visit, void *context)
{
    for_each_entry(probes->bpf->maps.objects, list_object,
                   &(struct object_listing){process->epoch, visit, context});
}

bool probes_remove_object(struct probes *probes, const struct tracked_process *process,
                          uint64_t address)
{
    return !bpf_map_delete_elem(bpf_map__fd(probes->bpf->maps.objects),
                                &(struct address_key){address, process->epoch});
}

bool epoch_is_alive(const struct probes *probes, uint64_t epoch)
{
    for (uint32_t slot = 0; slot < probes->options.max_processes; slot++) {
        if (probes->slot_epochs[slot] == epoch)
            return true;
    }
    return false;
}

struct purge {
    const struct probes *probes;
    const struct bpf_map *map;
};

static bool delete_if_dead(void *context, const void *key, const void *value)
{
    const struct purge *purge = context;
    const struct address_key *entry = key;

    (void)value;
    if (!epoch_is_alive(purge->probes, entry->epoch))
        bpf_map_delete_elem(bpf_map__fd(purge->map), key);
    return true;
}

static void delete_dead_entries(const struct probes *probes, const struct bpf_map *map)
{
    for_each_entry(map, delete_if_dead, &(struct purge){probes, map});
}

void tables_forget_process(struct probes *probes, const struct tracked_process *process)
{
    sites_forget_process(probes, process);
    if (__atomic_load_n(&process->state->window_ms, __ATOMIC_RELAXED))
        probes_take_cohorts(probes, process, NULL, NULL);
    if (process->state->parked_calls) {
        delete_dead_entries(probes, probes->bpf->maps.parked_allocs);
        delete_dead_entries(probes, probes->bpf->maps.parked_mappings);
    }
    blocks_forget_process(probes, process);
}
