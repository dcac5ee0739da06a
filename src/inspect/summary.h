/* Adds up a graph for the report. */
#pragma once

#include "holder_lists.h"
#include "nmtbpf/inspect/inspect.h"

/* Types and holders. `holdings` need no tallies. */
void summarise_held(const struct list_maker *maker, struct holdings holdings,
                    struct object_summary *objects);
/* `doubt` is the note, should any block be uncertain. */
struct unreachable_objects summarise_lost(const struct list_maker *maker, struct graph *graph,
                                          const made_blocks *made, const char *doubt);
lost_site_list summarise_lost_sites(const struct graph *graph, const made_blocks *made);
