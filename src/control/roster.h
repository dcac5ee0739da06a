/* Who belongs to an attached set, now and later, and which of them are tracked. For the main thread
 * alone. */
#pragma once

#include "process_set.h"

struct roster;

/* Checks that there is such a cgroup or unit. */
int roster_create(const struct tracker_options *options, struct roster **out, struct error *err);
/* Accepts NULL. */
void roster_destroy(struct roster *roster);

/* Starts those that exist. Fails if none of the pids that were named can be tracked. */
int roster_begin(struct roster *roster, const struct process_set_options *parts,
                 struct process_set *set, struct error *err);
/* For an event about kin. */
void roster_handle(struct roster *roster, const struct event *event);
/* Its probes are live. */
void roster_note_started(struct roster *roster, struct process *process);
/* It is tracked no more, though it may live. */
void roster_note_dropped(struct roster *roster, pid_t pid);
/* Does what is due, and returns when more will be. */
int64_t roster_tick(struct roster *roster, int64_t now_ns);
/* Whether none is left, and none is expected. */
bool roster_is_over(const struct roster *roster);

/* Also once the set has gone: */

/* Fails if no process was ever tracked. */
int roster_check_outcome(const struct roster *roster, struct error *err);
/* Gives a report its `set`, and the warnings and losses that go with it. */
void roster_describe(void *roster, struct report *report);
