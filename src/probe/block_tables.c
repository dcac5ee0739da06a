/* Adding to the kernel's tables of blocks, and reading and clearing them: see table_abi.h. */
#include "internal.h"

/* Walking the tables is slow, so dead blocks stay until they are this part of what the tables can
 * hold, or a smaller part of --max-blocks. */
#define DEAD_SHARE_OF_TABLES 4
#define DEAD_SHARE_OF_LIMIT 16
#define GROWER_STACK_BYTES (128 * 1024)

static struct block_tables *shared_state(const struct probes *probes)
{
    return &probes->bpf->bss->block_tables;
}

/* A table is given new regions up to seven eighths. The rest is for those that it has. */
static void announce_table(struct probes *probes, int fd, uint32_t blocks)
{
    struct block_tables *tables = shared_state(probes);
    uint32_t table = probes->table_count;

    probes->table_fds[table] = fd;
    probes->table_count++;
    probes->table_blocks += blocks;
    tables->each[table].mark = blocks - blocks / 8;
    tables->all.mark = probes->table_blocks - probes->table_blocks / 4;
    __atomic_fetch_or(&tables->roomy, 1ULL << table, __ATOMIC_SEQ_CST);
}

void block_tables_start(struct probes *probes)
{
    const struct bpf_map *first = probes->bpf->maps.blocks;

    announce_table(probes, bpf_map__fd(first), bpf_map__max_entries(first));
    shared_state(probes)->room = probes->options.max_blocks - probes->table_blocks;
}

/* False if no more can be added. Blocks then spill, which is only slower. */
static bool add_table(struct probes *probes)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_NO_PREALLOC);
    volatile struct block_tables *tables = shared_state(probes);
    uint32_t table = probes->table_count, blocks = FIRST_TABLE_BLOCKS << table;

    while (blocks > LEAST_TABLE_BLOCKS && blocks > tables->room - LEAST_TABLE_BLOCKS)
        blocks /= 2;

    int fd = table < SPILL_TABLE
                 ? bpf_map_create(BPF_MAP_TYPE_HASH, "blocks", sizeof(struct table_key),
                                  sizeof(struct block), blocks, &options)
                 : -1;

    if (fd < 0)
        return false;
    if (blocks > tables->room) { /* what spilled meanwhile has taken its place */
        close(fd);
        return true;
    }
    /* The probes may use it at once, though the call returns much later. */
    announce_table(probes, fd, blocks);
    if (bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.added_blocks), &table, &fd, BPF_ANY))
        return false;
    __atomic_fetch_sub(&tables->room, blocks, __ATOMIC_SEQ_CST);
    return true;
}

static void *add_tables(void *argument)
{
    struct probes *probes = argument;

    while (wants_table(shared_state(probes))) {
        if (!add_table(probes))
            return NULL;
    }
    __atomic_store_n(&shared_state(probes)->asked, 0, __ATOMIC_SEQ_CST);
    return NULL;
}

static void join_grower(struct probes *probes)
{
    if (probes->has_grower)
        pthread_join(probes->grower, NULL);
    probes->has_grower = false;
}

void block_tables_grow(struct probes *probes)
{
    pthread_attr_t attributes;

    join_grower(probes); /* which has finished, or nothing would have asked */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, GROWER_STACK_BYTES);
    probes->has_grower = !pthread_create(&probes->grower, &attributes, add_tables, probes);
    pthread_attr_destroy(&attributes);
    if (!probes->has_grower)
        add_tables(probes);
}

void block_tables_release(struct probes *probes)
{
    join_grower(probes);
    for (uint32_t table = 1; table < probes->table_count; table++)
        close(probes->table_fds[table]);
}

/* Walks */

struct block_walk {
    struct probes *probes;
    enum block_table which;
    /* Returns false to stop. */
    bool (*visit)(const struct block_walk *walk, const struct table_key *key,
                  const struct block *block);
    uint32_t epoch, before_ms;
    block_visitor list;
    void *context;

    uint32_t table; /* that is being walked */
    int fd;
};

static bool visit_entry(void *context, const void *key, const void *value)
{
    const struct block_walk *walk = context;

    return walk->visit(walk, key, value);
}

static int walk_blocks(struct block_walk walk)
{
    const struct probes *probes = walk.probes;
    const struct probes_bpf *bpf = probes->bpf;
    bool is_large = walk.which == LARGE_BLOCKS;

    for (walk.table = 0; walk.table < (is_large ? 1 : probes->table_count); walk.table++) {
        walk.fd = is_large ? bpf_map__fd(bpf->maps.large_blocks) : probes->table_fds[walk.table];

        int rc = for_each_in_hash(walk.fd, sizeof(struct table_key), sizeof(struct block),
                                  visit_entry, &walk);

        if (rc)
            return rc;
    }
    walk.table = SPILL_TABLE;
    walk.fd = bpf_map__fd(is_large ? bpf->maps.large_blocks_spill : bpf->maps.blocks_spill);
    return for_each_in_trie(walk.fd, sizeof(struct block), visit_entry, &walk);
}

static bool list_block(const struct block_walk *walk, const struct table_key *key,
                       const struct block *block)
{
    return key->epoch != walk->epoch || walk->list(walk->context, key->id, block);
}

int probes_for_each_block(struct probes *probes, enum block_table table, uint32_t epoch,
                          block_visitor visit, void *context)
{
    return walk_blocks((struct block_walk){.probes = probes,
                                           .which = table,
                                           .visit = list_block,
                                           .epoch = epoch,
                                           .list = visit,
                                           .context = context});
}

bool probes_find_block(struct probes *probes, uint32_t epoch, uint64_t address, struct block *out)
{
    struct table_key key = TABLE_KEY(epoch, address);
    uint32_t known = *region_of(shared_state(probes), &key);

    for (uint32_t table = 0; table < probes->table_count; table++) {
        if (known >> table & 1 && !bpf_map_lookup_elem(probes->table_fds[table], &key, out))
            return true;
    }
    return known >> SPILL_TABLE &&
           !bpf_map_lookup_elem(bpf_map__fd(probes->bpf->maps.blocks_spill), &key, out);
}

static void delete_block(const struct block_walk *walk, const struct table_key *key)
{
    struct block_tables *tables = shared_state(walk->probes);

    if (bpf_map_delete_elem(walk->fd, key) || walk->which == LARGE_BLOCKS)
        return;
    if (walk->table == SPILL_TABLE)
        __atomic_fetch_add(&tables->room, 1, __ATOMIC_SEQ_CST);
    else if (is_gauged(key->id))
        move_gauge(tables, walk->table, -1);
}

static bool delete_if_old(const struct block_walk *walk, const struct table_key *key,
                          const struct block *block)
{
    if (key->epoch == walk->epoch && (int32_t)(block->born_ms - walk->before_ms) < 0)
        delete_block(walk, key);
    return true;
}

static void run_walk(void *walk)
{
    walk_blocks(*(struct block_walk *)walk);
}

void probes_retire_blocks(struct probes *probes, const struct tracked_process *process)
{
    for (enum block_table which = ALL_BLOCKS; which <= LARGE_BLOCKS; which++) {
        struct block_walk *walk = mem_alloc(1, sizeof(*walk));

        *walk = (struct block_walk){
            .probes = probes,
            .which = which,
            .visit = delete_if_old,
            .epoch = process->epoch,
            .before_ms = __atomic_load_n(&process->state->window_ms, __ATOMIC_RELAXED)};
        run_in_background(probes, run_walk, walk, 1);
    }
}

static bool delete_if_dead(const struct block_walk *walk, const struct table_key *key,
                           const struct block *block)
{
    (void)block;
    if (!epoch_is_alive(walk->probes, key->epoch))
        delete_block(walk, key);
    return true;
}

void blocks_forget_process(struct probes *probes, const struct tracked_process *process)
{
    const volatile struct malloc_counters *left = &process->state->total;
    struct block_walk walk = {.probes = probes, .which = LARGE_BLOCKS, .visit = delete_if_dead};

    if (left->live_bytes >= LARGE_BLOCK_BYTES)
        walk_blocks(walk);
    probes->dead_blocks += left->live_count;
    if (probes->dead_blocks > MIN(probes->table_blocks / DEAD_SHARE_OF_TABLES,
                                  probes->options.max_blocks / DEAD_SHARE_OF_LIMIT)) {
        walk.which = ALL_BLOCKS;
        walk_blocks(walk);
        probes->dead_blocks = 0;
    }
}
