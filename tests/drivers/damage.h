/* Makes a process's memory seem corrupt. The process is only read: the damage is done to nmtbpf's
 * copies, by standing in for target_read_some. */
#pragma once

#include "nmtbpf/target/target.h"

#include <stdlib.h>
#include <string.h>

static unsigned seed, words_per_fault;

/* The linker's --wrap gives these their names. */
__typeof__(target_read_some) read_undamaged __asm__("__real_target_read_some");
__typeof__(target_read_some) read_damaged __asm__("__wrap_target_read_some");

ssize_t read_damaged(const struct target *target, uint64_t address, void *buffer, size_t size)
{
    ssize_t got = read_undamaged(target, address, buffer, size);
    uint8_t *bytes = buffer;

    for (ssize_t at = 0; words_per_fault; at += 8) {
        at += 8 * (ssize_t)(rand_r(&seed) % (2 * words_per_fault));
        if (at + 16 > got)
            break;

        int how = rand_r(&seed) % 3;

        if (how == 0)
            bytes[at + rand_r(&seed) % 8] ^= 1 << rand_r(&seed) % 8;
        else if (how == 1)
            memset(bytes + at, 0xff, 8);
        else
            memcpy(bytes + at, bytes + at + 8, 8);
    }
    return got;
}
