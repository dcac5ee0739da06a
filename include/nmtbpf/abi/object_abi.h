/* What the probes on an interpreter's own pools share with user space: see bpf/objects.bpf.h. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* Of all processes together. */
#define MAX_SAMPLED_OBJECTS 16384

/* One window. The probes run under the interpreter's lock, so they add without atomics. */
struct object_window {
    __u64 sizes; /* a bit for each multiple of 16 that is wanted; 0 once the window has closed */
    __u64 hits, added;
    __u64 stacks_ns;
    __u64 idle_ns; /* in long gaps between hits, which the probes have not lengthened */
    __u64 last_hit_ns;
    __u64 unused[2]; /* to a cache line */
};

#define OBJECT_GRAIN 16

/* Who was the last to be given a block. */
struct sampled_object {
    __u64 site, bytes;
};
