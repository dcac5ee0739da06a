/* All that is known of one process's memory over time. An account reads nothing itself, not even
 * the clock: it is given observations, and gives snapshots, which never change. Reports are made
 * from those alone, on any thread, so making one has no effect on the next. */
#pragma once

#include "nmtbpf/collect/alloc_snapshot.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/subject/image.h"

/* What scans have found so far. */
struct scan {
    const struct mapping_summary *summary;
    struct mapping_list mappings;
    struct residency *residency; /* NULL before the first scan */
    int64_t scanned_ms, peak_resident_bytes, hugetlb_bytes, minor_faults;
    struct earlier_list earlier;
    struct allocator_list allocators;
    struct heap_set *heaps; /* the walk that the last scan used; NULL before the first */
};

/* What the process's parent would know. */
struct process_fate {
    bool exited, out_of_memory;
    bool has_status;
    int wait_status;
    int64_t peak_resident_bytes; /* the kernel's, or 0 */
    int64_t untracked_children;
    int64_t began_ms, ended_ms; /* when its probes were live, and when it came to its exit */
    int64_t unseen_ms; /* from its birth to its probes; 0 if that was not in an attached set */
};

/* Gives a site its frames. It is a `struct shared`, and any thread may use it. */
struct stack_source {
    struct shared shared;
    void (*name)(struct stack_source *self, const struct image *image, struct site *site);
};

struct holder_trends;

struct observation {
    int64_t now_ms, wall_ms;
    /* Whether it counts towards trends and the history. Only those on the run's own beat do, so
     * that findings do not depend on who asks for a report, and when. */
    bool on_beat;
    const struct image *image;
    const struct alloc_snapshot *allocations;
    const struct scan *scan;
    const struct holder_trends *holders; /* of the last inspection; NULL before the first */
    struct process_fate fate;
    struct spike spike; /* since the last beat, at a now_ms; or zeros */
    /* Optional: adds the parts of a report that others keep. */
    void (*add_parts)(void *context, struct report *report);
    void *context;
};

struct account;
/* A `struct shared`. */
struct account_snapshot;

/* It uses the subject's names, notes and rules, and holds both arguments. */
struct account *account_create(const struct subject *subject, struct stack_source *stacks);
void account_destroy(struct account *account);

const struct account_snapshot *account_update(struct account *account,
                                              const struct observation *observation);
/* It has no findings, and its sites no frames. It lasts as long as the snapshot. */
const struct report *account_figures(const struct account_snapshot *snapshot);
/* Without `all_names`, only the sites of findings have their frames. */
struct report *account_report(const struct account_snapshot *snapshot, bool all_names);
/* Later snapshots then know of this one's findings, and when it had them. It is for those on the
 * beat, in their order. `report` is the snapshot's, or NULL if none has been made. */
void account_remember(const struct account_snapshot *snapshot, const struct report *report);
