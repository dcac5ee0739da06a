/* Counts one process's allocations. It owns the links, and has a thread that does nothing else, so
 * the limit on overhead holds whatever the others are busy with. For any thread to call. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/collect/alloc_snapshot.h"
#include "nmtbpf/collect/budget.h"
#include "nmtbpf/subject/image.h"

/* A way of counting, which `--mode` names. */
struct collector_ops;

/* NULL if there is none of that name. */
const struct collector_ops *collector_named(const char *name);
/* For a run that must see every call, or for one that must be cheap. */
const struct collector_ops *collector_by_default(bool needs_every_call);
bool collector_counts_calls(const struct collector_ops *ops);
bool collector_keeps_to_limit(const struct collector_ops *ops);

struct collect_settings {
    const struct collector_ops *collector;
    double max_overhead_percent; /* of one core */
    uint32_t max_blocks;
    struct trap_costs traps;
    struct budget *budget;
};

struct collection;

/* `subject` outlasts it. */
struct collection *collection_create(const struct collect_settings *settings,
                                     const struct subject *subject);
void collection_destroy(struct collection *collection);

/* These wait for its thread. */

/* Takes over the links of the program that this one has replaced by exec. */
void collection_inherit(struct collection *collection, struct collection *previous);
/* Probes the files that are new. `held` says that the process cannot have used them yet. The first
 * call starts the counting. */
int collection_set_image(struct collection *collection, const struct image *image, bool held,
                         struct error *err);
/* While it is paused, the process has no probe at all. */
void collection_pause(struct collection *collection, bool paused);
/* Turns the probes on the calls that split mappings on or off. */
void collection_probe_splits(struct collection *collection, bool wanted);
struct alloc_snapshot *collection_snapshot(struct collection *collection, bool with_sites);

/* These do not. */

/* Stops counting, and removes the probes. Snapshots give the last figures. */
void collection_stop(struct collection *collection);
void collection_observe(struct collection *collection, const struct heap_measure *measure);
/* Takes them. */
void collection_place(struct collection *collection, struct placements placements);
/* For the heap that an interpreter has for its small objects, if there is one among them. */
void collection_observe_pools(struct collection *collection, const struct image *image,
                              const struct heap_set *heaps);
/* A child has inherited the breakpoints, and is not tracked. */
void collection_note_fork(struct collection *collection);
/* The thread that the links were tied to has exited. */
void collection_move_anchor(struct collection *collection);
