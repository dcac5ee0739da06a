#include "hidden.h"

#include "lost.h"

#define FILTER_BITS 18
/* Any number may match 32 bits by chance, so a sample of a type's leaders must mostly match. */
#define LEAST_SAMPLES 16
#define MAX_SAMPLES 64
#define MAX_ALL_SAMPLES 2048

/* An address is cut to 32 bits as it is, or in units of 8 or of 16 bytes. */
static const unsigned shifts[] = {0, 3, 4};

struct sample {
    uint64_t address, usable;
    uint16_t type;
    bool is_seen[ARRAY_SIZE(shifts)][2]; /* each form, and the number after it */
};

struct type_samples {
    uint32_t leaders, passed, taken, matched;
};

struct hidden_search {
    struct graph *graph;
    struct type_samples *types;
    struct sample samples[MAX_ALL_SAMPLES];
    size_t sample_count;
    struct table short_forms; /* to the flag of the first sample that wants one */
    uint8_t filter[(1 << FILTER_BITS) / 8];
    bool has_found;
};

static uint32_t filter_bit(uint32_t form)
{
    return form * 0x9e3779b1U >> (32 - FILTER_BITS);
}

static void want_form(struct hidden_search *search, uint32_t form, bool *is_seen)
{
    uint32_t bit = filter_bit(form);

    if (!table_get(&search->short_forms, form))
        table_put(&search->short_forms, form, is_seen);
    search->filter[bit / 8] |= 1 << (bit % 8);
}

static void add_sample(struct hidden_search *search, uint16_t type, struct used_block block)
{
    struct sample *sample = &search->samples[search->sample_count++];

    *sample = (struct sample){.address = block.address, .usable = block.usable, .type = type};
    search->types[type].taken++;
    for (size_t i = 0; i < ARRAY_SIZE(shifts); i++) {
        want_form(search, block.address >> shifts[i], &sample->is_seen[i][0]);
        want_form(search, (block.address >> shifts[i]) + 1, &sample->is_seen[i][1]);
    }
}

static bool was_seen(const struct hidden_search *search, uint32_t form)
{
    return *(const bool *)table_get(&search->short_forms, form);
}

/* Counts and ids come in runs, so they also match the next number. A pointer does that only if
 * another block may start there. */
static bool is_matched(const struct hidden_search *search, const struct sample *sample)
{
    for (size_t i = 0; i < ARRAY_SIZE(shifts); i++) {
        uint32_t form = sample->address >> shifts[i];

        if (was_seen(search, form) &&
            (sample->usable <= 1U << shifts[i] || !was_seen(search, form + 1)))
            return true;
    }
    return false;
}

struct hidden_search *hidden_search_create(struct graph *graph)
{
    struct hidden_search *search = mem_alloc(1, sizeof(*search));
    const struct node *nodes = graph->nodes.items;

    search->graph = graph;
    search->types = mem_alloc(graph->types->all.count, sizeof(*search->types));
    vec_for_each (node, &graph->nodes)
        search->types[node->type].leaders += node->is_leader;
    for (uint32_t i = 0; i < graph->nodes.count && search->sample_count < MAX_ALL_SAMPLES; i++) {
        struct type_samples *type = &search->types[nodes[i].type];

        if (nodes[i].is_leader && type->leaders >= LEAST_SAMPLES &&
            type->passed++ % (type->leaders / MAX_SAMPLES + 1) == 0)
            add_sample(search, nodes[i].type, block_index_get(graph->early, i));
    }
    return search;
}

static void try_short(struct hidden_search *search, uint32_t form)
{
    uint32_t bit = filter_bit(form);
    bool *is_seen =
        search->filter[bit / 8] >> (bit % 8) & 1 ? table_get(&search->short_forms, form) : NULL;

    if (is_seen)
        *is_seen = true;
}

static inline void try_whole(struct hidden_search *search, uint64_t address)
{
    struct graph *graph = search->graph;

    if ((address & ~(ADDRESS_MASK - (WORD_BYTES - 1))) ||
        !block_index_is_near(graph->early, address))
        return;

    struct used_block block = block_index_find(graph->early, address);

    if (block.address == address && graph->nodes.items[block.number].fate == FATE_SUSPECT) {
        graph_spread(graph, block.number, FATE_UNCERTAIN);
        search->has_found = true;
    }
}

static bool has_zero_byte(uint64_t word)
{
    return (word - 0x0101010101010101) & ~word & 0x8080808080808080;
}

void hidden_search_piece(struct hidden_search *search, const struct piece *piece)
{
    for (size_t i = 0; i < piece->count; i++) {
        uint64_t word = piece->words[i];
        uint64_t next = i + 1 < piece->count + piece->after ? piece->words[i + 1] : 0;

        if (!word)
            continue;
        try_whole(search, ~word);
        try_whole(search, word >> (64 - ADDRESS_BITS));
        if (search->sample_count) {
            try_short(search, word);
            try_short(search, word >> 32);
        }
        /* An unaligned pointer's top byte is in the next word. */
        for (unsigned shift = 8; shift < 64 && has_zero_byte(next) && word >> shift; shift += 8)
            try_whole(search, word >> shift | next << (64 - shift));
    }
}

bool hidden_search_finish(struct hidden_search *search)
{
    struct graph *graph = search->graph;
    bool has_found = search->has_found;

    array_for_each (sample, search->samples, search->sample_count)
        search->types[sample->type].matched += is_matched(search, sample);
    for (uint32_t i = 0; search->sample_count && i < graph->nodes.count; i++) {
        const struct type_samples *type = &search->types[graph->nodes.items[i].type];

        if (graph->nodes.items[i].is_leader && type->matched > type->taken / 2) {
            graph_spread(graph, i, FATE_UNCERTAIN);
            has_found = true;
        }
    }
    table_release(&search->short_forms);
    free(search->types);
    free(search);
    return has_found;
}
