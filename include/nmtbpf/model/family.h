/* A run's processes as one. The family is a report of its own, with a total, categories, sites,
 * findings, losses, a history, a cgroup and `members`.
 *
 * Each figure of a usage is the sum over the processes that are alive, so `resident_bytes` counts a
 * shared page many times, and `pss_bytes` once. Peaks are not known. The history's resident bytes
 * are Pss. */
#pragma once

#include "nmtbpf/model/processes.h"

/* Gives the report's family what it has of its root: its name, mode and times. Puts it in order. */
void family_complete(struct report *report);

/* The family as if it were one process: its resident bytes are its Pss, and its sites hold what the
 * living do. For the caller to release, before the family is. */
struct report *family_as_process(const struct report *family);

/* The report and its children: the living first, and then the largest. For vec_free. */
struct process_list processes_by_pss(const struct report *report);

/* The point of the family's history that stands for its peak of Pss; -1 if none comes near it. */
int64_t family_peak_point(const struct report *family);
