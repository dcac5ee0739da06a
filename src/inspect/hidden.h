/* Looks for pointers to suspects in the forms that programs hide them in: unaligned, inverted,
 * shifted above a tag, or cut to 32 bits. What it finds is uncertain, and no longer lost. */
#pragma once

#include "graph.h"
#include "sweep.h"

struct hidden_search;

/* The leaders have been found. */
struct hidden_search *hidden_search_create(struct graph *graph);
void hidden_search_piece(struct hidden_search *search, const struct piece *piece);
/* Destroys it. Returns whether anything was found. */
bool hidden_search_finish(struct hidden_search *search);
