/* Keeps a recent walk of one process's heaps at hand for its reports. Walks run on a thread of
 * their own and take at most 5% of a core. Every function may be called from any thread. */
#pragma once

#include "nmtbpf/heap/heap.h"

struct heap_watch_options {
    const struct target *target; /* outlasts the watch */
    int64_t started_ms;          /* now_ms() at a report's duration_ms 0 */
    int64_t interval_ms;         /* the least time between walks, and the wait for the first */
    void *context;
    /* Visits the live malloc blocks of this process, in any order, without holding a lock that
     * tracking or reporting needs. Returns 0, or -errno if it could not list them all. It is called
     * from the watch's thread and from heap_watch_walk_now, maybe at once. May be NULL. */
    int (*list_blocks)(void *context, heap_block_visitor visit, void *visit_context);
    /* Their sum and number, under the same terms. May be NULL. */
    struct live_blocks (*count_blocks)(void *context);
};

/* What the tracker knows, and may learn late: at a library load, or a change of mode. */
struct heap_watch_facts {
    const char *allocator; /* as in report_target; it outlasts the watch */
    struct allocator_list allocators;
    bool blocks_tracked;  /* list_blocks has blocks to give */
    bool blocks_complete; /* they are all there: exact since launch, and none lost */
    size_t watches;       /* that share the 5% */
};

struct heap_watch;

/* Cheap: the first walk starts after one interval. After an exec, make a new watch. */
struct heap_watch *heap_watch_create(const struct heap_watch_options *options);
/* Ends the paced walks, without waiting. Accepts NULL. */
void heap_watch_stop(struct heap_watch *watch);
/* Waits for a walk under way to be cancelled. Its results outlast it. Accepts NULL. */
void heap_watch_destroy(struct heap_watch *watch);

void heap_watch_set_facts(struct heap_watch *watch, struct heap_watch_facts facts);

/* Walks at full speed on the caller's thread, waiting for no other walk, and gives up after
 * `budget_ms` of its own processor time, which leaves the last result in place. Returns whether the
 * result is fresh. */
bool heap_watch_walk_now(struct heap_watch *watch, int64_t budget_ms);

/* Whether the last heap_watch_walk_now ran out of time. */
bool heap_watch_is_outgrown(struct heap_watch *watch);

/* The last result, for the caller to release; NULL before the first. */
struct heap_set *heap_watch_latest(struct heap_watch *watch);
