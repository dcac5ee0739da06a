/* Which lines make the small objects by which an interpreter's own heap grows. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"
#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/base/shared.h"
#include "nmtbpf/runtime/object_pools.h"

struct holder_trends;

/* A block that was made in a window, and has been the same ever since. */
struct lasting_object {
    uint64_t site;
    uint32_t bytes;
    char type[OBJECT_TYPE_BYTES]; /* as in a pooled_object */
};

/* For how long the probes have seen every block of a size, at the target's own pace. They slow it
 * by an amount that is known only within bounds. */
struct object_exposure {
    double least_seconds, most_seconds;
    int windows;
};

/* It never changes. */
struct object_samples {
    struct shared shared;
    const char *category; /* of the heap; it outlasts the reports */
    struct object_exposure exposures[FINE_CLASSES];
    VEC(struct lasting_object) objects;
};

struct object_evidence {
    const struct object_samples *samples; /* a reference, or NULL */
    struct growth_figures growth;
};

/* Adds a finding for each function without which the growth of some sizes cannot be explained. It
 * comes after the findings of growth, and takes the place of one that it explains. `holders` may
 * be NULL. */
void report_add_small_objects(struct report *report, const struct object_evidence *evidence,
                              const struct holder_trends *holders, site_namer name_site,
                              void *context);
