/* Inspects one process's heaps now and then. A heap changes under a slow inspection, so each runs
 * at full speed, on a thread of its own, once its cost has been saved up. For one thread. */
#pragma once

#include "nmtbpf/account/accountant.h"
#include "nmtbpf/analysis/holders.h"

struct inspector;

struct inspector *inspector_create(const struct accountant_options *options);
/* Cancels an inspection under way, without waiting, and starts no other. */
void inspector_stop(struct inspector *inspector);
/* Waits for it. */
void inspector_destroy(struct inspector *inspector);

/* Takes in an inspection that has ended, and starts the next if it is due. It does not wait. The
 * time for them is shared among `processes`. */
void inspector_step(struct inspector *inspector, const struct scan *scan, const struct image *image,
                    size_t processes);
/* Starts one now, on another's budget, unless one is under way. Not if it would take too long. */
void inspector_demand(struct inspector *inspector, const struct scan *scan,
                      const struct image *image);
bool inspector_is_busy(const struct inspector *inspector);
/* Takes in an inspection that has ended. NULL before the first. */
const struct holder_trends *inspector_latest(struct inspector *inspector);
/* Adds its warnings. */
void inspector_report(const struct inspector *inspector, struct report *report);
