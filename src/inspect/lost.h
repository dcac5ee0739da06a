/* What is left once every holder has its blocks. */
#pragma once

#include "graph.h"

/* Raises the node to that fate, with all that it leads to. */
void graph_spread(struct graph *graph, uint32_t node, enum fate fate);
void graph_doubt_suspects(struct graph *graph);
/* Clears what has moved or gone, doubts what a doubtful edge leads to, and keeps only the edges of
 * what is not held. Returns whether any suspect is left. */
bool graph_sift_suspects(struct graph *graph);
/* Marks as leaders the fewest suspects from which all the others are reached. */
void graph_find_leaders(struct graph *graph);
/* Visits each suspect once, with a leader that reaches it. */
void graph_visit_lost(struct graph *graph,
                      void (*visit)(void *context, uint32_t node, uint32_t leader), void *context);
