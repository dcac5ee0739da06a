/* One more look at a process, for anything that speaks for a suspect. */
#pragma once

#include "graph.h"

struct recheck;

struct recheck *recheck_create(struct graph *graph, const struct images *images,
                               struct effort *effort);
void recheck_destroy(struct recheck *recheck);

/* For a process that has not run since it was scanned: looks only for hidden pointers. */
void recheck_at_rest(struct recheck *recheck, const struct areas *areas);
/* Clears the suspects that are gone from `now`, have changed since the last pass, or that anything
 * else points to. The first pass also looks for hidden pointers. */
void recheck_running(struct recheck *recheck, const struct areas *areas,
                     const struct block_index *now);
/* Clears the suspect that this word points to. */
void recheck_word(struct recheck *recheck, uint64_t word);

bool recheck_met_swap(const struct recheck *recheck);
bool recheck_found_hidden(const struct recheck *recheck);
