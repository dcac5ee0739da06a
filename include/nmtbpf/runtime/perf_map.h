/* Keeps a map file for perf equal to a code map, unless somebody else is writing that file. */
#pragma once

#include "nmtbpf/runtime/code_map.h"
#include "nmtbpf/target/target.h"

struct perf_map;

/* `path` NULL: /tmp/perf-PID.map, which perf also takes for a process in a container. Nothing is
 * written yet. `target` outlasts the map. */
struct perf_map *perf_map_create(const struct target *target, const char *path);
/* The file stays. Accepts NULL. */
void perf_map_destroy(struct perf_map *map);
const char *perf_map_path(const struct perf_map *map);

/* Whether the target has a map in its own /tmp that is neither nmtbpf's nor an earlier process's.
 */
bool perf_map_is_written_by(const struct target *target);

/* Replaces the file if it is out of date or gone. -EEXIST: it is the runtime's own, and stays. */
int perf_map_update(struct perf_map *map, const struct code_map *code, struct error *err);
