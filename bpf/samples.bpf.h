/* While calls are only sampled: the counts of each site in each class of sizes. */
#pragma once

#include "site_table.bpf.h"

/* A call that asks for more will fail, which no sample without a block would show. */
#define MAX_SAMPLED_BYTES (1ULL << 40)

DEFINE_SPILLING(cohorts, 1 << 13, MAX_COHORTS, sizeof(struct cohort_counters));
DEFINE_MAP(blank_cohort, BPF_MAP_TYPE_ARRAY, 0, 1, __u32, struct cohort_counters);

enum sample_event {
    SAMPLE_MADE,
    SAMPLE_FREED,
    SAMPLE_FREED_LATE,
};

GLOBAL __u32 class_of_size(__u64 size)
{
    return size_class(size);
}

/* `what` is the source, plus the event times SAMPLE_SOURCES. */
GLOBAL int count_in_cohort(__u64 site, __u32 category, __u64 size, __u32 what)
{
    struct table_key key = TABLE_KEY(site >> 32, COHORT_KEY(site, class_of_size(size)));
    struct cohort_counters *cohort = spilling_find(SPILLING(cohorts), &key);
    __u32 source = what % SAMPLE_SOURCES, zero = 0;

    if (!cohort) {
        const struct cohort_counters *blank = bpf_map_lookup_elem(&blank_cohort, &zero);

        if (blank)
            spilling_add(SPILLING(cohorts), &key, blank);
        cohort = spilling_find(SPILLING(cohorts), &key);
    }
    if (!cohort)
        return 0;
    cohort->category = category % CATEGORY_ID_LIMIT;
    if (what < SAMPLE_SOURCES) {
        __sync_fetch_and_add(&cohort->count[source], 1);
        __sync_fetch_and_add(&cohort->bytes[source], size);
    } else if (what < SAMPLE_FREED_LATE * SAMPLE_SOURCES) {
        __sync_fetch_and_add(&cohort->freed[source & SAMPLE_FOCUS], 1);
    } else {
        __sync_fetch_and_add(&cohort->late_frees[source & SAMPLE_FOCUS], 1);
    }
    return 0;
}

static __always_inline void count_sampled_block(const struct block *block, enum sample_event event)
{
    count_in_cohort(block->site, block->category, block->size,
                    event * SAMPLE_SOURCES + (block->category >> 31));
}

/* For a sample with no block. Its site is listed from then on, as holding nothing. */
static __always_inline void count_sampled_call(__u64 site_id, __u64 size, enum sample_source source)
{
    struct site_counters *site = site_counters_of(site_id);

    if (!site)
        return;
    __sync_fetch_and_add(&site->allocated_count, 1);
    __sync_fetch_and_add(&site->freed_count, 1);
    count_in_cohort(site_id, site->category, size, source);
}

static __always_inline bool is_in_focus(const struct process_state *process, __u64 size)
{
    __u64 index = class_of_size(size), word = index / 64;

    barrier_var(word);
    return word < SIZE_CLASSES / 64 && process->focus.words[word] >> index % 64 & 1;
}
