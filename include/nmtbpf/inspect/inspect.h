/* Tells what the used blocks of a running process are, and who holds them, by following pointers.
 * It sets no probe, and does not stop the process. */
#pragma once

#include "nmtbpf/base/shared.h"
#include "nmtbpf/heap/heap.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/probe/threads.h"

struct inspect_options {
    /* Its `keep_going` paces and ends every step. `list_blocks` is implied. */
    struct heap_walk_options walk;
    /* Takes further passes, and a second or more, if blocks are unreached and a thread has run. */
    bool finds_lost;
    bool preview;
    /* The blocks that the probes know of, which give makers; and if they are all that were made
     * since the attach, the bytes from before it. May be NULL. */
    const struct tracked_blocks *tracked;
    bool tracked_since_attach;
    /* The most that it may take of nmtbpf's memory; 0 for no limit but half of what the host and
     * nmtbpf's cgroup have to spare. */
    int64_t max_bytes;
    const struct thread_record *held_thread; /* as for thread_lister_hold; may be NULL */
    const struct probes *probes;             /* if they are loaded */
};

/* The lost blocks that one site has made, in the bytes that it asked for. */
struct lost_site {
    uint64_t id;
    int64_t count, bytes;
};

typedef VEC(struct lost_site) lost_site_list;

/* It never changes, so threads and reports share it. */
struct inspection {
    struct shared shared;
    struct object_summary objects; /* but for `inspected_at_ms`, and each `maker` */
    struct heap_set *heaps;        /* the walk that it rests on, without its lists of blocks */
    lost_site_list lost_sites;     /* of the tracked blocks */
    bool saw_tracked;              /* they could be listed */
    VEC(const char *) warnings;
    struct arena arena;
};

/* -ENOENT if the process has no heap that can be walked, -ENOMEM if that has too many blocks for
 * the memory at hand, -ECANCELED from `keep_going`. */
int inspect_process(const struct target *target, const struct inspect_options *options,
                    struct inspection **out, struct error *err);
