/* The processes of an attached set, whether they have probes or not. BPF tells of their births,
 * execs and exits, so none is lost by outliving its parent. For one thread. */
#pragma once

#include "nmtbpf/probe/probes.h"
#include "nmtbpf/target/census.h"

/* `with_children` makes kin of all that descend from it from now on. */
void probes_add_kin(struct probes *probes, pid_t pid, bool with_children);
void probes_remove_kin(struct probes *probes, pid_t pid);
void probes_list_kin(struct probes *probes, pid_list *pids);
