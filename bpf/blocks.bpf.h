/* Live blocks, and the counters that follow them. */
#pragma once

#include "block_tables.bpf.h"
#include "calls.bpf.h"
#include "peak.bpf.h"
#include "samples.bpf.h"

static __always_inline void add_live(struct malloc_counters *counters, __u64 size)
{
    __sync_fetch_and_add(&counters->live_count, 1);

    __u64 bytes = __sync_fetch_and_add(&counters->live_bytes, size) + size;

    if (bytes > counters->peak_bytes)
        raise_peak(counters, bytes);
}

static __always_inline void remove_live(struct malloc_counters *counters, __u64 size)
{
    __sync_fetch_and_add(&counters->live_bytes, -size);
    __sync_fetch_and_add(&counters->live_count, -1);
}

static __always_inline struct malloc_counters *counters_of(const struct tracked *who,
                                                           const struct block *block)
{
    return &who->process->categories[block->category & (CATEGORY_ID_LIMIT - 1)];
}

static __always_inline void count_free(const struct tracked *who, const struct block *block)
{
    struct site_counters *site = site_counters_of(block->site);
    __u32 window_ms = READ_ONCE(who->process->window_ms);

    if (window_ms) {
        bool is_late = (__s32)(block->born_ms - window_ms) < 0;

        count_sampled_block(block, is_late ? SAMPLE_FREED_LATE : SAMPLE_FREED);
        if (is_late)
            return;
    }
    remove_live(&who->process->total, block->size);
    add_since_peak(who->process, site, leave_peak(who->process, block->size), -block->size);
    remove_live(counters_of(who, block), block->size);
    if (site) {
        __sync_fetch_and_add(&site->freed_bytes, block->size);
        __sync_fetch_and_add(&site->freed_count, 1);
        __sync_fetch_and_add(&site->born_ms_sum, -(__u64)block->born_ms);
    }
}

static __always_inline void count_allocation(const struct tracked *who, const struct block *block)
{
    struct site_counters *site = site_counters_of(block->site);
    struct malloc_counters *category = counters_of(who, block);

    if (who->process->window_ms)
        count_sampled_block(block, SAMPLE_MADE);
    add_since_peak(who->process, site, add_to_total(who->process, block->size), block->size);
    add_live(category, block->size);
    __sync_fetch_and_add(&category->allocated_bytes, block->size);
    __sync_fetch_and_add(&category->allocated_count, 1);
    if (site) {
        __sync_fetch_and_add(&site->allocated_bytes, block->size);
        __sync_fetch_and_add(&site->allocated_count, 1);
        __sync_fetch_and_add(&site->born_ms_sum, block->born_ms);
    }
}

/* Takes a block out of the table, and leaves the counters alone. A block that is not there is
 * normal: it predates the attach. */
static __always_inline bool take_block(const struct tracked *who, __u64 address,
                                       struct block *block)
{
    return find_block(who->epoch, address, block);
}

/* One that is there already is a survivor, which user space has retired only from the others. */
static __always_inline bool add_large_block(const struct table_key *key, const struct block *block)
{
    int rc = spilling_add(SPILLING(large_blocks), key, block);

    if (rc == -EEXIST) {
        spilling_delete(SPILLING(large_blocks), key);
        rc = spilling_add(SPILLING(large_blocks), key, block);
    }
    return !rc;
}

/* Puts a block in the table, and leaves the counters alone. */
static __noinline bool put_block(const struct tracked *who, __u64 address,
                                 const struct block *block)
{
    struct table_key key = TABLE_KEY(who->epoch, address);
    int rc = add_block(who->epoch, address, block);
    struct block stale = {0};

    if (rc == -EEXIST && take_block(who, address, &stale)) {
        count_missed(who, LOSS_FREE_MISSED, 1);
        count_free(who, &stale);
        rc = add_block(who->epoch, address, block);
    }
    if (rc == -E2BIG)
        count_loss(who->process, LOSS_BLOCK_TABLE_FULL);
    else if (rc)
        count_loss(who->process, LOSS_NO_KERNEL_MEMORY);
    else if (block->size >= LARGE_BLOCK_BYTES && !add_large_block(&key, block))
        __sync_fetch_and_add(&who->process->large_blocks_dropped, 1);
    return !rc;
}
