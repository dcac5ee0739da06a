/* The processes that /proc lists, each followed from scan to scan. */
#pragma once

#include "commands.h"
#include "groups.h"
#include "nmtbpf/target/glance.h"

#include <dirent.h>

enum {
    RESOURCE_ADDRESS_SPACE,
    RESOURCE_DATA,
    RESOURCE_COUNT,
};

struct resource {
    int64_t limit, used;
    struct trend trend;
};

struct process {
    pid_t pid;
    uint64_t id, parent_id; /* the second is 0 if its parent is not listed */
    int fd; /* -1 if there was none to spare: it is then taken for a new process at each scan */
    ino_t inode; /* of its folder */
    int error;   /* of reading it; or 0 */
    struct glance_sizes sizes;
    struct glance_status status; /* may be older */
    int64_t peak_bytes;          /* of those in `sizes` */
    struct group *group;
    char *command;
    bool awaits_command, has_stirred;
    uint64_t seen_at, changed_at, studied_at, patience; /* in scans */
    struct resource *resources[RESOURCE_COUNT];         /* those that are limited */
    struct trend *trend;                                /* NULL without memory */
};

/* With the first four fields set, and the rest zeroed, it is empty. */
struct processes {
    DIR *proc;
    struct groups *groups;
    struct commands *commands;
    size_t spare_fds;
    VEC(struct process *) all;
    struct table by_pid;
    uint64_t made, scans;
};

void processes_release(struct processes *processes);

struct scan {
    int64_t now_ms;
    bool swap_is_in_use, reads_all;
};

void processes_scan(struct processes *processes, struct scan scan);
/* Finds new homes for those whose cgroups are gone, at the next scan. */
void processes_leave_gone_groups(struct processes *processes);
void processes_take_commands(struct processes *processes);
