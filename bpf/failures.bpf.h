/* Calls that asked for memory and got none. Their exits have probes anyway, since every call that
 * is entered must be seen to end; a call that succeeds never comes here. */
#pragma once

#include "common.bpf.h"

/* `site` is 0 for an allocator's own mapping call, which says nothing of who wanted the memory. */
static __always_inline void count_failure(struct process_state *process, __u64 *counter, __u64 site,
                                          __u64 bytes)
{
    __sync_fetch_and_add(counter, 1);
    if (site) {
        process->failures.last_site = site;
        process->failures.last_bytes = bytes;
    }
}
