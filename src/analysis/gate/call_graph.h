/* Who calls whom on the way to an allocation, in a run and in its baseline. It tells which frame of
 * a stack to show first. */
#pragma once

#include "pairing.h"

/* Zeroed, it is empty. */
struct call_graph {
    struct table calls;   /* from how many lines each function calls each other, in either run */
    struct table seen;    /* those lines */
    struct table callers; /* how many each function has */
    struct arena arena;
    bool has_baseline;
};

void call_graph_init(struct call_graph *graph, const struct process_list *news,
                     const struct process_list *olds, const struct pairing *pairing);
void call_graph_release(struct call_graph *graph);

struct lead {
    size_t index;
    bool is_new_call; /* that the baseline did not make */
};

/* The innermost frame that makes a new call, if `has_grown`; else the one that asked for the
 * memory, past the project's own wrappers. The site has frames. */
struct lead call_graph_lead(const struct call_graph *graph, const struct site *site,
                            bool has_grown);
