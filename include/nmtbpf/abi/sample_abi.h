/* What BPF counts while it only samples, and the classes of sizes that it shares with heap walks.
 */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* A class includes its upper end, where allocators put their own. Up to FINE_BYTES there is one for
 * every 8 bytes, and then eight for each doubling. */
#define SIZE_CLASSES 384
#define FINE_BYTES 1024
#define FINE_CLASSES (FINE_BYTES / 8 + 1)

static inline __attribute__((always_inline)) __u32 size_class(__u64 size)
{
    if (size <= FINE_BYTES)
        return (size + 7) / 8;

    /* BPF cannot count leading zeros, and each branch would double the verifier's work. */
    __u64 top = size - 1, shifts = 0;

    for (__u64 step = 32; step; step /= 2) {
        __u64 shift = ((7 - (top >> step)) >> 63) * step;

        top >>= shift;
        shifts += shift;
    }
    shifts = FINE_CLASSES + (shifts - 7) * 8 + top - 8;
    return shifts < SIZE_CLASSES ? shifts : SIZE_CLASSES - 1;
}

/* The largest size in it. */
static inline __u64 size_class_top(__u32 index)
{
    __u32 coarse = index - FINE_CLASSES;

    return index < FINE_CLASSES ? index * 8ULL : (9ULL + coarse % 8) << (7 + coarse / 8);
}

struct class_set {
    __u64 words[SIZE_CLASSES / 64];
};

static inline __attribute__((always_inline)) int class_set_has(const struct class_set *set,
                                                               __u32 index)
{
    return set->words[index / 64] >> index % 64 & 1;
}

static inline void class_set_add(struct class_set *set, __u32 index)
{
    set->words[index / 64] |= 1ULL << index % 64;
}

enum sample_source {
    SAMPLE_SURVEY,  /* a short burst, of all sizes */
    SAMPLE_FOCUS,   /* a long one, of the sizes that grow */
    SAMPLE_DETOUR,  /* a call that left the allocator's fast path; nothing sees it freed */
    SAMPLE_MAPPING, /* a mapping that the allocator made for a call; likewise */
    SAMPLE_SOURCES,
};

/* In a block's category: it was sampled by a focused burst. */
#define BLOCK_FOCUSED (1U << 31)

/* No allocator takes a larger request for a small one. */
#define DETOUR_BYTES 4096
/* The least that glibc gives a mapping of its own. */
#define OWN_MAPPING_BYTES (128 << 10)

#define MAX_COHORTS (1 << 16)
/* With the epoch, the key of the samples of one site and size class. */
#define COHORT_KEY(site, index) ((__u64)(__u32)(site) << 32 | (index))

/* Since user space last took them. */
struct cohort_counters {
    __u64 count[SAMPLE_SOURCES], bytes[SAMPLE_SOURCES];
    /* Of the bursts' samples: within their own burst, and in any later one. */
    __u32 freed[SAMPLE_FOCUS + 1], late_frees[SAMPLE_FOCUS + 1];
    __u64 category; /* the site's */
};
