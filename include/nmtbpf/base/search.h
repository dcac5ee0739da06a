/* Binary search by address. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How many of `items` start at or before `address`. Each begins with its start, a uint64_t, and
 * they are sorted by it. */
static inline size_t count_starts_up_to(const void *items, size_t count, size_t item_size,
                                        uint64_t address)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (*(const uint64_t *)((const char *)items + middle * item_size) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
