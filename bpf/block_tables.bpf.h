/* Which table a live block is in: see table_abi.h. */
#pragma once

#include "spilling.bpf.h"

#define MAX_LARGE_BLOCKS (1 << 17)
/* The kernel frees a trie without a pause, so it must not be huge. */
#define MAX_SPILLED_BLOCKS (1 << 22)

/* The first table is not among the added ones, since adding one waits for a grace period. */
DEFINE_TABLE(blocks, BPF_MAP_TYPE_HASH, FIRST_TABLE_BLOCKS, sizeof(struct block));
DEFINE_TABLE(blocks_spill, BPF_MAP_TYPE_LPM_TRIE, MAX_SPILLED_BLOCKS, sizeof(struct block));
DEFINE_SPILLING(large_blocks, 1 << 13, MAX_LARGE_BLOCKS, sizeof(struct block));

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, SPILL_TABLE);
    __type(key, __u32);
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_HASH);
            __uint(map_flags, BPF_F_NO_PREALLOC);
            __uint(max_entries, 1);
            __uint(key_size, sizeof(struct table_key));
            __uint(value_size, sizeof(struct block));
        });
} added_blocks SEC(".maps");

struct block_tables block_tables __attribute__((aligned(64))) = {0};

/* The verifier makes a map call direct, which is faster, only where it is always on one kind of
 * map. This keeps the compiler from joining such calls. */
#define KEEP_APART(number) asm volatile("" : : "i"(number))

/* The number of the highest bit that is set, or 0. It has no branch for the verifier to follow. */
static __always_inline __u32 last_table(__u64 tables)
{
    __u64 table = 0;

#pragma unroll
    for (__u64 step = 8; step; step /= 2) {
        __u64 higher = -(tables >> table >> step);

        barrier_var(higher);
        table += (higher >> 63) * step;
    }
    return table;
}

/* Books a block that has entered or left a table, and wakes user space if another is wanted. */
GLOBAL int book_block(__u64 table, __s64 change)
{
    barrier_var(table);
    if (table < SPILL_TABLE)
        move_gauge(&block_tables, table, change);
    else if (change < 0)
        __sync_fetch_and_add(&block_tables.room, 1);
    if (change > 0 && !block_tables.asked && wants_table(&block_tables) &&
        !__sync_lock_test_and_set(&block_tables.asked, 1)) {
        __u64 request = 0; /* known by its size */

        if ((int)bpf_ringbuf_output(&events, &request, sizeof(request), BPF_RB_FORCE_WAKEUP))
            block_tables.asked = 0;
    }
    return 0;
}

/* With `out`, also takes the block out of the map. */
static __always_inline bool search_map(void *map, const struct table_key *key, struct block *out)
{
    const struct block *found = map ? bpf_map_lookup_elem(map, key) : NULL;

    if (!found || !out)
        return found;
    *out = *found;
    return !(int)bpf_map_delete_elem(map, key);
}

static __always_inline bool search_table(__u32 table, const struct table_key *key,
                                         struct block *out)
{
    bool found;

    if (!table) {
        found = search_map(&blocks, key, out);
        KEEP_APART(0);
    } else if (table < SPILL_TABLE) {
        found = search_map(bpf_map_lookup_elem(&added_blocks, &table), key, out);
        KEEP_APART(1);
    } else {
        found = search_map(&blocks_spill, key, out);
        KEEP_APART(2);
    }
    return found;
}

/* Looks for a block in those `tables`. With `out`, also takes it out of its table. */
GLOBAL int search_tables(__u32 tables, __u32 epoch, __u64 address, struct block *out)
{
    struct table_key key = TABLE_KEY(epoch, address);

#pragma clang loop unroll(disable)
    for (int i = 0; i <= SPILL_TABLE && tables; i++) {
        __u32 table = last_table(tables);

        tables ^= 1 << table;
        if (!search_table(table, &key, out))
            continue;
        if (out && (table == SPILL_TABLE || is_gauged(address)))
            book_block(table, -1);
        if (out && out->size >= LARGE_BLOCK_BYTES)
            spilling_delete(SPILLING(large_blocks), &key);
        return true;
    }
    return false;
}

/* With `out`, also takes the block out of its table. */
static __always_inline bool find_block(__u32 epoch, __u64 address, struct block *out)
{
    return search_tables(*region_of(&block_tables, &TABLE_KEY(epoch, address)), epoch, address,
                         out);
}

static __always_inline int spill_block(const struct table_key *key, const struct block *block)
{
    if (block_tables.room <= 0)
        return -E2BIG;

    int rc = __sync_fetch_and_add(&block_tables.room, -1) > 0
                 ? add_to_trie(&blocks_spill, key, block)
                 : -E2BIG;

    if (rc)
        __sync_fetch_and_add(&block_tables.room, 1);
    return rc;
}

/* -E2BIG if that table is full, or not there. */
static __always_inline int add_to_table(__u32 table, const struct table_key *key,
                                        const struct block *block)
{
    int rc;

    if (!table) {
        rc = bpf_map_update_elem(&blocks, key, block, BPF_NOEXIST);
        KEEP_APART(0);
    } else if (table < SPILL_TABLE) {
        void *map = bpf_map_lookup_elem(&added_blocks, &table);

        rc = map ? (int)bpf_map_update_elem(map, key, block, BPF_NOEXIST) : -E2BIG;
        KEEP_APART(1);
    } else {
        rc = spill_block(key, block);
        KEEP_APART(2);
    }
    return rc;
}

/* -EEXIST if some table has a block at that address, and -E2BIG at --max-blocks. */
GLOBAL int add_block(__u32 epoch, __u64 address, const struct block *given)
{
    if (!given)
        return -ENOENT;

    struct block block = *given;
    struct table_key key = TABLE_KEY(epoch, address);
    __u32 *region = region_of(&block_tables, &key), known = *region;
    __u32 roomy = block_tables.roomy, table = last_table(known & roomy ?: roomy);
    __u32 others = known & ~(1 << table);

    if (others && search_tables(others, epoch, address, NULL))
        return -EEXIST;

    int rc = add_to_table(table, &key, &block);

#pragma clang loop unroll(disable)
    for (__u32 next = 0; rc == -E2BIG && next <= SPILL_TABLE; next++)
        rc = add_to_table(table = next, &key, &block);
    if (rc)
        return rc;
    if (!(known >> table & 1))
        __sync_fetch_and_or(region, 1 << table);
    if (table == SPILL_TABLE || is_gauged(address))
        book_block(table, 1);
    return 0;
}
