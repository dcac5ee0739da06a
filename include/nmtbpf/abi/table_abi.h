/* Tables that take memory as they fill.
 *
 * A hash map takes 16 bytes from the start for each entry that it may ever hold. A trie takes
 * nothing, but is slower and has one lock. So hash maps are small, and what does not fit spills
 * into a trie. Blocks are many: user space adds hash maps for those as they fill, and their trie
 * only loses nothing when it is late. No entry ever moves. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* A key of both kinds of map. */
struct table_key {
    __u32 prefix_bits;
    __u32 epoch; /* 0 where the id implies it */
    __u64 id;
};

#define TABLE_KEY_BITS 96
#define TABLE_KEY(of_epoch, with_id)                                                               \
    ((struct table_key){.prefix_bits = TABLE_KEY_BITS, .epoch = (of_epoch), .id = (with_id)})

/* The tables of blocks have numbers. Those below this one are hash maps. */
#define SPILL_TABLE 15
#define FIRST_TABLE_BLOCKS (1 << 16)
/* No table is added for less, and so much is left for what spills while one is being added. */
#define LEAST_TABLE_BLOCKS (1 << 15)

#define REGION_SHIFT 16
#define REGION_SLOT_BITS 16
/* Gauges count the blocks at one address in 64, so that threads seldom contend for them. */
#define GAUGE_SHIFT 6

struct table_gauge {
    __s64 held, mark;
};

struct block_tables {
    /* For the addresses that share a slot: a bit for each table that was ever given one. They keep
     * to those while there is room, so a call looks in about one table however many there are. */
    __u32 regions[1 << REGION_SLOT_BITS];
    __u64 roomy; /* a bit for each table that is below its mark */
    __u64 padding[7];
    struct table_gauge all; /* past its mark, another table is wanted */
    struct table_gauge each[SPILL_TABLE];
    __s64 room;  /* --max-blocks, less what the hash maps can hold and the trie does */
    __u64 asked; /* user space has been woken, and has not finished */
};

#define FIBONACCI_HASH(word, bits) ((word)*0x9e3779b97f4a7c15ULL >> (64 - (bits)))

static inline __attribute__((always_inline)) __u32 *region_of(struct block_tables *tables,
                                                              const struct table_key *key)
{
    return &tables->regions[FIBONACCI_HASH((key->id >> REGION_SHIFT) + ((__u64)key->epoch << 32),
                                           REGION_SLOT_BITS)];
}

static inline __attribute__((always_inline)) int is_gauged(__u64 address)
{
    return FIBONACCI_HASH(address >> 3, GAUGE_SHIFT) == 0;
}

/* For a gauged block that has entered or left a hash map. A race may leave `roomy` wrong until the
 * next one, which costs only time. */
static inline __attribute__((always_inline)) void move_gauge(struct block_tables *tables,
                                                             __u64 table, __s64 blocks)
{
    struct table_gauge *gauge = &tables->each[table];
    __s64 change = blocks * (1 << GAUGE_SHIFT);
    __u64 is_roomy = __sync_fetch_and_add(&gauge->held, change) + change < gauge->mark;

    __sync_fetch_and_add(&tables->all.held, change);
    if (is_roomy != (tables->roomy >> table & 1))
        __sync_fetch_and_xor(&tables->roomy, 1ULL << table);
}

static inline __attribute__((always_inline)) int wants_table(const struct block_tables *tables)
{
    return tables->all.held >= tables->all.mark && tables->room >= 2LL * LEAST_TABLE_BLOCKS;
}
