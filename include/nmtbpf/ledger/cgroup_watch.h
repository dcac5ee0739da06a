/* Follows the charge of one process's memory cgroup from scan to scan. */
#pragma once

#include "nmtbpf/ledger/cgroup.h"
#include "nmtbpf/target/target.h"

struct cgroup_watch;

struct cgroup_watch *cgroup_watch_create(void);
void cgroup_watch_destroy(struct cgroup_watch *watch);

void cgroup_watch_refresh(struct cgroup_watch *watch, const struct target *target,
                          int64_t anonymous_bytes, int64_t now_ms);
/* For a family's own cgroup instead. The family has its total. */
void cgroup_watch_refresh_family(struct cgroup_watch *watch, int version, const char *path,
                                 const struct report *family, int64_t now_ms);
/* NULL if the process is charged to no cgroup that can be read. */
const struct cgroup_reading *cgroup_watch_reading(const struct cgroup_watch *watch);
/* Gives the last reading, which outlasts the process, and a warning if nmtbpf shares a limit. */
void cgroup_watch_report(const struct cgroup_watch *watch, struct report *report);
