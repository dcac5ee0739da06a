/* Which processes there are: below a process, or in a cgroup. Nothing here reads their memory. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/base/vec.h"

#include <sys/types.h>

typedef VEC(pid_t) pid_list;

struct process_facts {
    pid_t parent;
    char name[16]; /* the kernel's, cleaned */
    bool is_kernel_thread;
    int64_t started_ms; /* as by glance_started_ms */
    int64_t resident_bytes;
};

/* False once it has gone. */
bool census_read(pid_t pid, struct process_facts *facts);
/* The resident bytes that no file backs; negative once it has gone. */
int64_t census_anonymous_bytes(pid_t pid);

/* Adds the descendants of those in the list, but not nmtbpf and its own. Reads all of /proc. */
void census_add_descendants(pid_list *pids);

/* These give a cgroup's folder, for the caller to free. `path` is that already, or is as in
 * /proc/PID/cgroup. A unit without a type is a service. */
int census_find_cgroup(const char *path, char **folder, struct error *err);
int census_find_unit(const char *name, char **folder, struct error *err);

#define CENSUS_MOST_CGROUPS 4096

/* Adds the processes of a cgroup and of those below it. False if it has left some out: they are
 * outside nmtbpf's pid namespace, or in too many cgroups. */
bool census_add_cgroup(const char *folder, pid_list *pids);
