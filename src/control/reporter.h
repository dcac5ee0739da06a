/* Asks the accounts for snapshots when they are due, and has a thread of its own make them into
 * reports for the listener. A listener that is slow or blocked misses reports, and holds up nothing
 * else. For the main thread alone. */
#pragma once

#include "nmtbpf/account/accountant.h"
#include "nmtbpf/control/tracker.h"

struct reporter;

struct reporter *reporter_create(const struct tracker_options *options, int wake_fd);
/* After the accountants. Accepts NULL. */
void reporter_destroy(struct reporter *reporter);

/* Of a run that has attached to a set. */
struct reported_set {
    struct budget *budget;
    void (*describe)(void *context, struct report *report); /* adds `set`, and remarks */
    void *context;
};

void reporter_serve_set(struct reporter *reporter, struct reported_set set);
/* Tells the listener that the run is ready, though it has no process yet. */
void reporter_announce(struct reporter *reporter);

/* The run has a new root, of which nothing is known yet. */
void reporter_change_root(struct reporter *reporter, uint32_t epoch);
/* Between these two, the accountant is asked. */
void reporter_add(struct reporter *reporter, uint32_t epoch, struct accountant *accountant);
void reporter_remove(struct reporter *reporter, uint32_t epoch);
/* Takes the results of accountant_finish. */
void reporter_keep(struct reporter *reporter, const struct account_answer *last);

/* Every probe is live. */
void reporter_set_ready(struct reporter *reporter);
void reporter_request(struct reporter *reporter, enum report_reason reason);
/* Does what is due, and returns when more will be. */
int64_t reporter_tick(struct reporter *reporter, int64_t now_ns);

/* Waits for the listener. The last report, for the caller to release; NULL if there is none. */
struct report *reporter_finish(struct reporter *reporter);
