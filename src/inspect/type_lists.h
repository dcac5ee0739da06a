/* Adds blocks up, and turns the sums into a report's lists of types. */
#pragma once

#include "graph.h"
#include "nmtbpf/model/objects.h"

#define MAX_SAMPLES 3

struct tally {
    int64_t count, bytes;
    int64_t hint_bytes[HINTS];
    int64_t new_bytes; /* of the blocks that are not older than the probes */
    uint64_t maker_id;
    uint32_t samples[MAX_SAMPLES];
    uint32_t sample_count;
};

static inline void tally_add_node(struct tally *tally, const struct graph *graph, uint32_t node)
{
    int64_t bytes = (int64_t)graph_bytes(graph, node);

    tally->count += graph_shape(graph, node) != SHAPE_ANNEX;
    tally->bytes += bytes;
    tally->hint_bytes[graph->nodes.items[node].hint] += bytes;
    if (tally->sample_count < MAX_SAMPLES)
        tally->samples[tally->sample_count++] = node;
}

void tally_add(struct tally *tally, const struct tally *more);
/* Counts one of its blocks for the site, which becomes its maker once it has made the most. */
void vote_for_maker(struct table *votes, struct tally *tally, uint64_t site_id);

/* The blocks whose types have one name. */
struct entry {
    const struct block_type *type;
    struct tally tally;
    uint32_t group; /* under a holder: the largest */
};

typedef VEC(struct entry) entry_list;

struct list_maker {
    const struct graph *graph;
    const struct target *previewed; /* NULL for no previews */
    bool knows_ages;
    const char *object_hint; /* for each of a runtime's types, or NULL */
    struct arena *arena;
};

int64_t list_maker_old_bytes(const struct list_maker *maker, const struct tally *tally);
/* Sorts the entries. The list's items are the first of them, and then one for the rest, if there
 * are more than `most`. */
struct object_types list_entries(const struct list_maker *maker, struct entry *entries,
                                 size_t count, size_t most);
/* `tallies` are by the number of the type. */
struct object_types list_types(const struct list_maker *maker, const struct tally *tallies);
