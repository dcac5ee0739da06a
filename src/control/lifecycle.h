/* Decides what happens when a process loads a library, forks, execs or exits: who is held, and who
 * is tracked. BPF's ring and ptrace tell of those. For the main thread alone. */
#pragma once

#include "launch.h"
#include "roster.h"

struct lifecycle;

/* `launch` is NULL for an attach, and `roster` unless that is to a set. Starts the first processes,
 * or lets the command go. */
int lifecycle_create(const struct process_set_options *options, struct launch *launch,
                     struct roster *roster, struct lifecycle **out, struct error *err);
/* Once it is over. Accepts NULL. */
void lifecycle_destroy(struct lifecycle *lifecycle);

/* Handles all that has happened. Returns when it wants to be called again, at the latest. */
int64_t lifecycle_serve(struct lifecycle *lifecycle);
/* Readable when something has. */
int lifecycle_fd(const struct lifecycle *lifecycle);
/* Leaves every process to itself until the second call. */
void lifecycle_pause(struct lifecycle *lifecycle, bool paused);
void lifecycle_stop(struct lifecycle *lifecycle);

enum lifecycle_stage {
    LIFECYCLE_STARTING,
    LIFECYCLE_TRACKING,
    LIFECYCLE_ENDING,
    LIFECYCLE_OVER, /* the last reports have been made */
};

enum lifecycle_stage lifecycle_stage(const struct lifecycle *lifecycle);
/* Why the first process could not be tracked, if that is why it has ended. */
int lifecycle_error(const struct lifecycle *lifecycle, struct error *err);
