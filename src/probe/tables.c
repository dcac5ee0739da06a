/* Reading and clearing the kernel's tables of blocks. */
#include "internal.h"

#include "nmtbpf/probe/pool_takes.h"

#define BATCH_ENTRIES 2048
/* Walking the block table is slow, so dead blocks stay until they are this part of it. */
#define DEAD_BLOCK_SHARE 16

typedef bool (*entry_visitor)(void *context, const void *key, const void *value);

static int for_each_entry(const struct bpf_map *map, entry_visitor visit, void *context)
{
    size_t key_size = bpf_map__key_size(map), value_size = bpf_map__value_size(map);
    AUTO_FREE char *keys = mem_alloc(BATCH_ENTRIES, key_size);
    AUTO_FREE char *values = mem_alloc(BATCH_ENTRIES, value_size);
    uint64_t position = 0;

    for (bool first = true;; first = false) {
        uint32_t count = BATCH_ENTRIES;
        int rc = bpf_map_lookup_batch(bpf_map__fd(map), first ? NULL : &position, &position, keys,
                                      values, &count, NULL);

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

struct listing {
    uint32_t epoch;
    block_visitor visit_block;
    void *context;
};

static bool list_block(void *context, const void *key, const void *value)
{
    const struct listing *listing = context;
    const struct address_key *block = key;

    return block->epoch != listing->epoch ||
           listing->visit_block(listing->context, block->address, value);
}

int probes_for_each_block(struct probes *probes, enum block_table table, uint32_t epoch,
                          block_visitor visit, void *context)
{
    struct listing listing = {.epoch = epoch, .visit_block = visit, .context = context};
    const struct probes_bpf *bpf = probes->bpf;

    return for_each_entry(table == LARGE_BLOCKS ? bpf->maps.large_blocks : bpf->maps.blocks,
                          list_block, &listing);
}

bool probes_find_block(struct probes *probes, uint32_t epoch, uint64_t address, struct block *out)
{
    return !bpf_map_lookup_elem(bpf_map__fd(probes->bpf->maps.blocks),
                                &(struct address_key){address, epoch}, out);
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

struct purge {
    const struct probes *probes;
    const struct bpf_map *map;
};

static bool delete_if_dead(void *context, const void *key, const void *value)
{
    const struct purge *purge = context;
    const struct address_key *entry = key;

    (void)value;
    for (uint32_t slot = 0; slot < purge->probes->options.max_processes; slot++) {
        if (purge->probes->slot_epochs[slot] == entry->epoch)
            return true;
    }
    bpf_map_delete_elem(bpf_map__fd(purge->map), key);
    return true;
}

static void delete_dead_entries(const struct probes *probes, const struct bpf_map *map)
{
    for_each_entry(map, delete_if_dead, &(struct purge){probes, map});
}

struct retirement {
    const struct bpf_map *map;
    uint32_t epoch, before_ms;
};

static bool delete_block_if_old(void *context, const void *key, const void *value)
{
    const struct retirement *retirement = context;
    const struct block *block = value;

    if (((const struct address_key *)key)->epoch == retirement->epoch &&
        (int32_t)(block->born_ms - retirement->before_ms) < 0)
        bpf_map_delete_elem(bpf_map__fd(retirement->map), key);
    return true;
}

static void delete_old_blocks(void *argument)
{
    const struct retirement *retirement = argument;

    for_each_entry(retirement->map, delete_block_if_old, argument);
}

void probes_retire_blocks(struct probes *probes, const struct tracked_process *process)
{
    const struct bpf_map *maps[] = {probes->bpf->maps.blocks, probes->bpf->maps.large_blocks};

    for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
        struct retirement *retirement = mem_alloc(1, sizeof(*retirement));

        *retirement = (struct retirement){maps[i], process->epoch, process->state->window_ms};
        run_in_background(probes, delete_old_blocks, retirement, 1);
    }
}

void tables_forget_process(struct probes *probes, const struct tracked_process *process)
{
    const volatile struct malloc_counters *left = &process->state->total;

    sites_forget_process(probes, process);
    if (process->state->window_ms)
        delete_dead_entries(probes, probes->bpf->maps.cohorts);
    if (process->state->parked_calls) {
        delete_dead_entries(probes, probes->bpf->maps.parked_allocs);
        delete_dead_entries(probes, probes->bpf->maps.parked_mappings);
    }
    if (left->live_bytes >= LARGE_BLOCK_BYTES)
        delete_dead_entries(probes, probes->bpf->maps.large_blocks);
    probes->dead_blocks += left->live_count;
    if (probes->dead_blocks > probes->options.max_blocks / DEAD_BLOCK_SHARE) {
        delete_dead_entries(probes, probes->bpf->maps.blocks);
        probes->dead_blocks = 0;
    }
}
