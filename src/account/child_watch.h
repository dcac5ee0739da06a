/* The descendants of a process that is attached to alone. They have no probes, but a master's
 * workers are where its service's memory is. For one thread. */
#pragma once

#include "nmtbpf/model/report.h"

#include <sys/types.h>

struct child_watch;

struct child_watch *child_watch_create(pid_t parent);
/* These accept NULL. */
void child_watch_destroy(struct child_watch *watch);
/* `forks` is how many children the process has made so far. Paces itself, unless `fresh`. */
void child_watch_refresh(struct child_watch *watch, int64_t forks, bool fresh);
void child_watch_report(const struct child_watch *watch, struct report *report);
