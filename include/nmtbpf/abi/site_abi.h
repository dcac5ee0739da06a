/* The totals of each site, as BPF keeps them and user space reads them.
 *
 * A process's sites are numbered as they appear, and their counters fill pages in that order.
 * Reading a page at a time is ten times faster than walking a hash of single sites, and unlike an
 * array, the pages take no memory until they are needed. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* The same order as enum stack_state. */
enum walk_end {
    WALK_COMPLETE,
    WALK_TRUNCATED,
    WALK_BROKEN,
    WALK_DROPPED,
};

/* One word has the number of a peak above some bytes: see bpf/peak.bpf.h. Numbers wrap, so a site
 * that has been idle for an exact multiple of 16 million peaks is taken to have changed since the
 * last. */
#define PEAK_BYTES_BITS 40
#define PEAK_BYTES_MASK ((1ULL << PEAK_BYTES_BITS) - 1)
#define PEAK_BYTES_LIMIT (1ULL << (PEAK_BYTES_BITS - 1))
#define PEAK_NUMBER(word) ((word) >> PEAK_BYTES_BITS)

/* A cache line each. Its frames wait in another table, under its id, until user space takes them.
 */
struct site_counters {
    __u64 allocated_bytes, allocated_count;
    __u64 freed_bytes, freed_count;
    __u64 born_ms_sum; /* over the live blocks */
    __u64 hash;        /* of its stack, category, kind and epoch: its key in the table of ids */
    __u64 since_peak;  /* the signed change of its live bytes since a peak of the total */
    __u32 epoch;       /* 0 in a slot that has no site */
    __u16 category;
    __u8 is_mapping;
    __u8 end; /* enum walk_end */
};

/* With its key and the map's header, this fills one page of memory. */
#define SITES_PER_PAGE 63

struct site_page {
    struct site_counters sites[SITES_PER_PAGE];
};

/* A site's id is its epoch, page and slot, so it is never 0. With slot 0, it is the page's key. */
#define SITE_SLOT_MASK 63ULL
#define SITE_ID(epoch, number)                                                                     \
    ((__u64)(epoch) << 32 | (number) / SITES_PER_PAGE * (SITE_SLOT_MASK + 1) |                     \
     (number) % SITES_PER_PAGE)

/* Of all processes together. The last few are for sites without frames, one in each category. */
#define SITE_TABLE_ENTRIES (1 << 18)
#define MAX_SITES_WITH_FRAMES 260000
/* Of one process. Threads that race to add the same site use up a number each. */
#define MAX_SITE_NUMBERS (2 * SITE_TABLE_ENTRIES)

_Static_assert(sizeof(struct site_counters) == 64, "BPF ABI");
