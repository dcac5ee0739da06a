/* Follows every process that /proc lists, and their memory cgroups. It sets no probe, and its
 * caller's thread reads nothing that a process could keep it waiting for. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/host.h"

struct host_watch;

/* `proc` is where procfs is mounted. It keeps a descriptor for each process, as far as the soft
 * limit on those allows. */
int host_watch_create(const char *proc, struct host_watch **out, struct error *err);
void host_watch_destroy(struct host_watch *watch);

/* On a crowded host, small processes that have long been still take turns, unless `reads_all`. */
void host_watch_scan(struct host_watch *watch, int64_t now_ms, bool reads_all);
/* Command lines come late. This waits for those that have been asked for, or for `most_ms`. */
void host_watch_await_commands(struct host_watch *watch, int most_ms);
/* Of the last scan. The caller destroys it. */
struct host_snapshot *host_watch_snapshot(struct host_watch *watch);

/* Whether the pid of that entry is still its own. */
bool host_watch_still_has(const struct host_watch *watch, const struct host_entry *process);
