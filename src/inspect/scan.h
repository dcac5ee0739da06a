/* Reads a process's memory once, and keeps only its pointers. */
#pragma once

#include "graph.h"

struct scan;

struct scan *scan_create(struct graph *graph, const struct images *images,
                         const struct areas *areas, struct effort *effort);
void scan_destroy(struct scan *scan);

/* The roots, and then the early blocks. */
void scan_early(struct scan *scan);
/* Whether some pointer led where the walk had no block, which may have been made since. */
bool scan_has_loose_ends(const struct scan *scan);
/* Adds the blocks that only a later walk has. The set must outlast the graph. */
void scan_late(struct scan *scan, struct heap_set *later);
bool scan_met_swap(const struct scan *scan);
