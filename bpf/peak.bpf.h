/* The total's peak, and what each site held then, at a constant cost for a call.
 *
 * Peaks are numbered. One word has the latest number and how far the total is below that peak, so
 * the atomic change of it puts the calls of all threads in one order, and tells each which peak it
 * comes after. A site's word sums its changes after that peak. Late ones are rightly dropped: what
 * came before the latest peak is part of it. */
#pragma once

#include "common.bpf.h"

#define PEAK_ATTEMPTS 16
#define SWAP_ATTEMPTS 64

/* Read now, the count includes every block whose bytes made this peak. If another thread raises the
 * peak meanwhile, its count must be the one that stays. */
static __always_inline void keep_count_at_peak(struct malloc_counters *counters, __u64 bytes)
{
    __u64 count = READ_ONCE(counters->live_count);

    for (int i = 0; i < PEAK_ATTEMPTS; i++) {
        __u64 old = READ_ONCE(counters->count_at_peak);

        if (READ_ONCE(counters->peak_bytes) != bytes ||
            __sync_val_compare_and_swap(&counters->count_at_peak, old, count) == old)
            break;
    }
}

/* A peak that knows nothing of sites. */
GLOBAL int raise_peak(struct malloc_counters *counters, __u64 bytes)
{
    if (!counters)
        return 0;
    for (int i = 0; i < PEAK_ATTEMPTS; i++) {
        __u64 peak = READ_ONCE(counters->peak_bytes);

        if (bytes <= peak)
            return 0;
        if (__sync_val_compare_and_swap(&counters->peak_bytes, peak, bytes) == peak)
            break;
    }
    keep_count_at_peak(counters, bytes);
    return 0;
}

GLOBAL int note_new_peak(struct process_state *process, __u64 rise)
{
    if (!process)
        return 0;

    __u64 bytes = __sync_fetch_and_add(&process->total.peak_bytes, rise) + rise;
    __u32 tick = bpf_jiffies64();

    keep_count_at_peak(&process->total, bytes);
    if (bytes >= PEAK_BYTES_LIMIT)
        process->peak_is_lost = true;
    /* Reading the clock is slow, and a growing heap peaks at every call. */
    if (tick != process->peak_tick) {
        process->peak_tick = tick;
        process->total.peak_ns = bpf_ktime_get_ns();
    }
    return 0;
}

/* Returns the number of the peak that the allocation comes after. */
static __always_inline __u64 approach_peak(struct process_state *process, __u64 size)
{
    __u64 word = READ_ONCE(process->total.below_peak);

    for (int i = 0; i < SWAP_ATTEMPTS; i++) {
        __u64 below = word & PEAK_BYTES_MASK;
        __u64 next = size <= below ? word - size : (word | PEAK_BYTES_MASK) + 1;
        __u64 found = __sync_val_compare_and_swap(&process->total.below_peak, word, next);

        if (found == word) {
            if (size > below)
                note_new_peak(process, size - below);
            return PEAK_NUMBER(word);
        }
        word = found;
    }
    process->peak_is_lost = true;
    return 0;
}

/* `change` is negative for a free. */
GLOBAL int add_since_peak(struct process_state *process, struct site_counters *site, __u64 number,
                          __u64 change)
{
    if (!process || !site)
        return 0;

    __u64 word = READ_ONCE(site->since_peak);

    for (int i = 0; i < SWAP_ATTEMPTS; i++) {
        if (PEAK_NUMBER(READ_ONCE(process->total.below_peak)) != number)
            return 0;

        __u64 sum = (PEAK_NUMBER(word) == number ? word : 0) + change;
        __u64 found = __sync_val_compare_and_swap(
            &site->since_peak, word, number << PEAK_BYTES_BITS | (sum & PEAK_BYTES_MASK));

        if (found == word)
            return 0;
        word = found;
    }
    process->peak_is_lost = true;
    return 0;
}

/* Adds a block to the total, and returns the number for add_since_peak. */
GLOBAL int add_to_total(struct process_state *process, __u64 size)
{
    if (!process)
        return 0;
    __sync_fetch_and_add(&process->total.live_count, 1);

    __u64 bytes = __sync_fetch_and_add(&process->total.live_bytes, size) + size;

    return process->peak_is_lost ? raise_peak(&process->total, bytes)
                                 : approach_peak(process, size);
}

/* Likewise, for a block that has been taken from it. */
static __always_inline __u64 leave_peak(struct process_state *process, __u64 size)
{
    return PEAK_NUMBER(__sync_fetch_and_add(&process->total.below_peak, size));
}
