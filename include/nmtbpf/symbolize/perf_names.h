/* Names for code outside any file, from the /tmp/perf-PID.map that a runtime writes for itself.
 * Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/model/report.h"
#include "nmtbpf/target/target.h"

struct perf_names;

struct perf_names *perf_names_create(void);
void perf_names_destroy(struct perf_names *names);

/* Reads what has been added to the target's map, if it has one: a few system calls when nothing
 * has. Call it once while the target lives, and then before each round of naming. */
void perf_names_refresh(struct perf_names *names, const struct target *target);

/* The frame for a return address, which lasts as long as `names`; NULL if no line covers it. Where
 * lines overlap, the later one wins. */
const struct frame *perf_names_find(struct perf_names *names, uint64_t return_address);
