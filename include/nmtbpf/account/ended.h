/* The last reports of the children that have ended, in bounded space. The first thousand are kept.
 * After those, a child is only added to totals if a kept one stands for it: a run of the same
 * program that left the same blocks behind, and has no lower figures. No limit on amounts that the
 * kept ones pass could then have failed. For one thread. */
#pragma once

#include "nmtbpf/model/report.h"

#define ENDED_ALWAYS_KEPT 1000
/* Up to this many, so is one with a command line of its own: a baseline needs each test. */
#define ENDED_KEPT_AS_TESTS 6000
/* Past this, children are folded whatever they are, which is a loss. */
#define ENDED_MOST_KEPT 10000

#define ENDED_LATEST_WORKERS 32

struct ended_children;

struct ended_children *ended_children_create(void);
void ended_children_destroy(struct ended_children *ended);

/* Takes the report. */
void ended_children_add(struct ended_children *ended, struct report *child);
/* Likewise, for a service, which recycles its workers for ever and where no two are alike. It keeps
 * the latest few, and those that hold a record among runs of one program that ended alike. */
void ended_children_add_worker(struct ended_children *ended, struct report *worker);
/* Gives a report the children that were kept, and the totals of the others. */
void ended_children_report(const struct ended_children *ended, struct report *report);
