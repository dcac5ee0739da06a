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

static void for_each_entry(const struct bpf_map *map, entry_visitor visit, void *context)
{
    for_each_in_hash(bpf_map__fd(map), bpf_map__key_size(map), bpf_map__value_size(map), visit,
                     context);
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
    const struct address_key *cohort = key;
    struct cohort_counters counters;

    (void)value; /* it may have grown since */
    if (cohort->epoch == taking->epoch &&
        bpf_map_lookup_and_delete_elem(taking->map, key, &counters) == 0)
        taking->visit(taking->context, cohort->epoch << 32 | cohort->address >> 32,
                      (uint32_t)cohort->address, &counters);
    return true;
}

void probes_take_cohorts(struct probes *probes, const struct tracked_process *process,
                         cohort_visitor visit, void *context)
{
    const struct bpf_map *map = probes->bpf->maps.cohorts;

    for_each_entry(map, take_cohort,
                   &(struct taking){bpf_map__fd(map), process->epoch, visit, context});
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
    if (process->state->window_ms)
        delete_dead_entries(probes, probes->bpf->maps.cohorts);
    if (process->state->parked_calls) {
        delete_dead_entries(probes, probes->bpf->maps.parked_allocs);
        delete_dead_entries(probes, probes->bpf->maps.parked_mappings);
    }
    blocks_forget_process(probes, process);
}
