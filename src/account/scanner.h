/* Reads what one process has mapped, what is resident, and what its heaps, JITs and cgroup say. For
 * one thread. */
#pragma once

#include "nmtbpf/account/accountant.h"

struct scanner;

/* It takes the events of the subject's queue. Its heap walks have a thread of their own. */
struct scanner *scanner_create(const struct accountant_options *options);
void scanner_destroy(struct scanner *scanner);

/* Applies the mapping events so far. */
void scanner_catch_up(struct scanner *scanner);
/* Brings the mapping table in line with what was read after a library load. */
void scanner_take_maps(struct scanner *scanner, const struct image *image,
                       const struct maps_reading *maps);
/* `fresh` also walks the heaps now, and spares nothing. Paced walks are shared among `processes`.
 */
void scanner_scan(struct scanner *scanner, const struct image *image, bool fresh, size_t processes);
/* Brings the JITs' figures and the perf map up to date. */
void scanner_follow_jit(struct scanner *scanner, bool fresh);

/* Valid until the next call of any of these. */
const struct scan *scanner_latest(struct scanner *scanner);
/* Adds the cgroup, the JITs, and warnings. */
void scanner_report(const struct scanner *scanner, struct report *report);
