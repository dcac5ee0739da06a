/* The tables of sites: ids by hash, counters by id, and frames that user space has yet to take. */
#pragma once

#include "spilling.bpf.h"

/* Full pages, and a last one for each process. */
#define MAX_SITE_PAGES 16384

DEFINE_SPILLING(site_ids, 1 << 15, SITE_TABLE_ENTRIES, sizeof(__u64));
DEFINE_HASH(site_pages, MAX_SITE_PAGES, __u64, struct site_page);
DEFINE_MAP(blank_site_page, BPF_MAP_TYPE_ARRAY, 0, 1, __u32, struct site_page);
DEFINE_SPILLING(stacks, 1 << 14, SITE_TABLE_ENTRIES,
                MAX_FRAMES * sizeof(__u64) /* cut to --depth */);

/* 0 if there is no such site. */
GLOBAL __u64 site_with_hash(__u64 hash)
{
    const __u64 *id = spilling_find(SPILLING(site_ids), &TABLE_KEY(0, hash));

    return id ? *id : 0;
}

/* NULL if there is no such site. */
static __always_inline struct site_counters *site_counters_of(__u64 id)
{
    __u64 key = id & ~SITE_SLOT_MASK;
    struct site_page *page = bpf_map_lookup_elem(&site_pages, &key);
    __u64 slot = id & SITE_SLOT_MASK;

    barrier_var(slot);
    if (!page || slot >= SITES_PER_PAGE)
        return NULL;
    /* Or the compiler adds first and tests after, which the verifier refuses. */
    barrier_var(page);
    return &page->sites[slot];
}

/* Fills the process's next slot, and returns its id; or 0. */
static __always_inline __u64 take_site_slot(const struct tracked *who,
                                            const struct site_counters *site)
{
    if (who->process->site_numbers >= MAX_SITE_NUMBERS)
        return 0;

    __u64 number = __sync_fetch_and_add(&who->process->site_numbers, 1);
    __u64 id = SITE_ID(who->epoch, number), key = id & ~SITE_SLOT_MASK;
    __u32 zero = 0;
    const struct site_page *blank = bpf_map_lookup_elem(&blank_site_page, &zero);

    if (blank && !bpf_map_lookup_elem(&site_pages, &key))
        bpf_map_update_elem(&site_pages, &key, blank, BPF_NOEXIST);

    struct site_counters *slot = site_counters_of(id);

    if (!slot)
        return 0;
    *slot = *site;
    return id;
}

/* Adds a site with the frames that were just walked, unless its `end` says that it has none.
 * Returns its id, or 0 if there is no room. */
static __noinline __u64 add_site(const struct tracked *who, const struct site_counters *site)
{
    bool has_frames = site->end != WALK_DROPPED;

    if (site_count >= (has_frames ? MAX_SITES_WITH_FRAMES : SITE_TABLE_ENTRIES))
        return 0;

    __u64 id = take_site_slot(who, site);
    struct table_key by_id = TABLE_KEY(0, id);

    /* The frames go first, so that user space finds them for every site that has been used. */
    if (!id || (has_frames && spilling_add(SPILLING(stacks), &by_id, who->thread->walk.frames)))
        return 0;
    if (!spilling_add(SPILLING(site_ids), &TABLE_KEY(0, site->hash), &id)) {
        __sync_fetch_and_add(&site_count, 1);
        return id;
    }
    /* Another thread was first. This slot stays unused, and so is never listed. */
    spilling_delete(SPILLING(stacks), &by_id);
    return site_with_hash(site->hash);
}
