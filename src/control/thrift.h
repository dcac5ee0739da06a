/* How much freed memory nmtbpf keeps for itself. Left alone, glibc lets each thread keep twice the
 * largest block that was ever freed, and loading BPF frees one of 6 MB. So nmtbpf gives memory back
 * at once, except while faulting it in again is a cost that goes on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct thrift {
    int64_t looked_ns, faults;
    int costly_looks; /* in a row */
    int64_t keep_until_ns;
    bool keeps;
};

void thrift_start(struct thrift *thrift, int64_t now_ns);
/* As often as is convenient. */
void thrift_tick(struct thrift *thrift, int64_t now_ns);
/* Unmaps the constants of nmtbpf and its libraries, which come back if they are read. Most served
 * only the start: relocations, the BPF programs, and the tables that decode instructions. */
void thrift_leave_start_up(void);
