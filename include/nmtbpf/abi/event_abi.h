/* What BPF tells user space through its ring. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

enum event_kind {
    EVENT_MAP,
    EVENT_UNMAP,
    EVENT_PROTECT,
    EVENT_SPLIT, /* a call is about to set the range apart from its neighbours */
    EVENT_REMAP,
    EVENT_CODE_CHANGED, /* libraries came or went */
    EVENT_GATE,         /* `tid` is at the gate `value`; its process has `length` bytes of code */
    EVENT_FORK, /* `tid` has made the process `address`; `value` says that they share memory */
    EVENT_EXEC, /* `value` says that another thread than the main one did it */
    EVENT_ANCHOR_EXIT,
    EVENT_EXIT, /* `value` is the wait status, and `length` the resident peak in pages, or 0 */
    /* These have no epoch, and are about the process `address`. */
    EVENT_KIN_BIRTH, /* `value` says that it shares its parent's memory */
    EVENT_KIN_EXEC,  /* where no EVENT_EXEC tells of it */
    EVENT_KIN_EXIT,
};

#define EVENT_KEEP_OLD 1 /* EVENT_REMAP: MREMAP_DONTUNMAP */
#define EVENT_BREAK 1    /* EVENT_MAP: by brk or sbrk */
#define EVENT_OOM 1      /* EVENT_EXIT */

struct event {
    __u32 kind, epoch;
    __u64 began_ns, ended_ns; /* of the call */
    __u64 address, length;
    __u64 old_address, old_length;
    __u64 site;
    union {
        __u32 tid;
        /* Of private anonymous memory: the category of the module whose own code made the call,
         * whatever the rules say. 0 for an allocator, and for the C and C++ libraries. */
        __u32 maker;
    };
    __u32 value; /* for a mapping, its protection */
    __u32 category, flags;
    /* The process that has the thread of an exec, or the child of a fork, under ptrace; and at a
     * gate or a fork, how many threads there are. */
    __u32 tracer, threads;
};

_Static_assert(sizeof(struct event) == 88, "BPF ABI");
