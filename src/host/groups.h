/* The memory cgroups that processes have been seen in, and their ancestors. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/ledger/cgroup.h"
#include "trend.h"

struct group {
    struct group *parent; /* the nearest that has a charge of its own; or NULL */
    uint64_t id, key;
    int version;
    char *path, *folder;
    struct cgroup_level level;
    struct trend trend;
    bool is_stirred; /* a process in it has changed since it was read */
    bool is_gone;
};

/* With the first field set, and the rest zeroed, it is empty. */
struct groups {
    int proc_fd;
    char *mounts;
    VEC(struct group *) all; /* a parent comes before its children */
    struct table by_folder;
    uint64_t made, scans;
};

void groups_release(struct groups *groups);

/* `membership` is the text of /proc/PID/cgroup. NULL if nothing is charged apart from the host. */
struct group *groups_find(struct groups *groups, const char *membership);
void group_stir(struct group *group);
/* Reads them. Returns whether some are gone: those must be let go of before groups_sweep. */
bool groups_scan(struct groups *groups, int64_t now_ms);
void groups_sweep(struct groups *groups);
