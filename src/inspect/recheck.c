/* No graph is built again. Every block that is no suspect is taken to be alive, so one that is too
 * new to be reached, or whose owner has just let go of it, still speaks for what it points to. */
#include "recheck.h"

#include "hidden.h"
#include "lost.h"
#include "objects.h"
#include "pointers.h"

/* A bit for each stretch of memory that may have a suspect saves most searches of the index. */
#define STRETCH_SHIFT 9
#define FILTER_BITS (1 << 21)

/* The words in free memory that point to one suspect. */
struct trace {
    uint32_t count, places; /* the latter is a hash of their addresses */
};

struct recheck {
    struct graph *graph;
    struct sweep sweep;
    uint32_t *contents;                 /* a hash for each suspect, after the first pass */
    struct hidden_search *hidden;       /* during the first */
    struct trace *traces, *last_traces; /* for each suspect, of this pass and the one before */
    struct guided_block guided;
    bool is_at_rest, found_hidden;
    uint8_t filter[FILTER_BITS / 8];
};

static uint64_t filter_bit(uint64_t address)
{
    return (address >> STRETCH_SHIFT) % FILTER_BITS;
}

struct recheck *recheck_create(struct graph *graph, const struct images *images,
                               struct effort *effort)
{
    struct recheck *recheck = mem_alloc(1, sizeof(*recheck));
    struct used_block block;

    recheck->graph = graph;
    recheck->sweep = sweep_begin(images->host.target, effort);
    recheck->hidden = hidden_search_create(graph);
    for_each_block (block, graph->early) {
        uint64_t end = block.address + MIN(block.usable, (uint64_t)FILTER_BITS << STRETCH_SHIFT);

        for (uint64_t at = align_down(block.address, 1 << STRETCH_SHIFT);
             graph->nodes.items[block.number].fate == FATE_SUSPECT && at < end;
             at += 1 << STRETCH_SHIFT)
            recheck->filter[filter_bit(at) / 8] |= 1 << (filter_bit(at) % 8);
    }
    return recheck;
}

static void end_hidden_search(struct recheck *recheck)
{
    if (recheck->hidden)
        recheck->found_hidden = hidden_search_finish(recheck->hidden);
    recheck->hidden = NULL;
}

void recheck_destroy(struct recheck *recheck)
{
    end_hidden_search(recheck);
    sweep_release(&recheck->sweep);
    free(recheck->contents);
    free(recheck->last_traces);
    free(recheck);
}

static inline bool find_suspect(const struct recheck *recheck, uint64_t word,
                                struct used_block *block)
{
    const struct graph *graph = recheck->graph;
    uint64_t bit = filter_bit(word);

    if (!block_index_is_near(graph->early, word) || !(recheck->filter[bit / 8] >> (bit % 8) & 1))
        return false;
    *block = block_index_find(graph->early, word & ADDRESS_MASK);
    return block->number != NO_BLOCK && graph->nodes.items[block->number].fate == FATE_SUSPECT;
}

static inline void look_at_word(struct recheck *recheck, uint64_t word, const struct area *area,
                                uint64_t address)
{
    struct used_block block;
    enum edge_kind kind = find_suspect(recheck, word, &block)
                              ? judge_pointer(word, &block, area, address)
                              : EDGE_NONE;

    if (kind != EDGE_NONE)
        graph_spread(recheck->graph, block.number,
                     kind == EDGE_DOUBTFUL ? FATE_UNCERTAIN : FATE_CLEARED);
}

void recheck_word(struct recheck *recheck, uint64_t word)
{
    look_at_word(recheck, word, NULL, 0);
}

static void look_at_piece(struct recheck *recheck, const struct piece *piece,
                          const struct area *area)
{
    for (size_t i = 0; !recheck->is_at_rest && i < piece->count; i++)
        look_at_word(recheck, piece->words[i], area, piece->address + i * WORD_BYTES);
    if (recheck->hidden)
        hidden_search_piece(recheck->hidden, piece);
}

static void look_at_range(struct recheck *recheck, struct sweep_range range,
                          const struct area *area)
{
    struct piece piece;

    for_each_piece (piece, &recheck->sweep, range)
        look_at_piece(recheck, &piece, area);
}

/* A runtime's own links between its objects speak for none, and change while those do not. */
static bool next_of_block(struct recheck *recheck, const struct used_block *block,
                          struct sweep_range *range, struct piece *piece)
{
    struct guided_block *guided = &recheck->guided;

    if (!sweep_next(&recheck->sweep, range, piece))
        return false;
    if (objects_mask(recheck->graph->objects, block, piece, range, guided) && guided->type &&
        guided->type->is_husk)
        piece->count = 0;
    return true;
}

static void look_at_block(struct recheck *recheck, const struct used_block *block)
{
    struct piece piece;

    for (struct sweep_range range = range_of_block(block);
         next_of_block(recheck, block, &range, &piece);)
        look_at_piece(recheck, &piece, NULL);
}

/* A thread that is stopped within its allocator has a block by its header. */
static void look_at_registers(struct recheck *recheck, const struct area *area)
{
    struct graph *graph = recheck->graph;
    struct piece piece = piece_of_registers(area);

    for (size_t i = 0; i < piece.count; i++) {
        const struct span *span = block_index_span(graph->early, piece.words[i]);
        uint64_t payload = span ? piece.words[i] + span->heap->kind->payload_offset : 0;
        struct used_block block = block_index_find(graph->early, payload);

        look_at_word(recheck, piece.words[i], area, 0);
        if (block.number != NO_BLOCK && block.address == payload)
            graph_spread(graph, block.number, FATE_UNCERTAIN);
    }
}

static void look_at_areas(struct recheck *recheck, const struct areas *areas)
{
    recheck->sweep.start = recheck->sweep.end = 0;
    vec_for_each (area, &areas->all) {
        if (area->kind == AREA_REGISTERS)
            look_at_registers(recheck, area);
        else
            look_at_range(recheck, range_of(area->start, area->end), area);
    }
}

void recheck_at_rest(struct recheck *recheck, const struct areas *areas)
{
    const struct graph *graph = recheck->graph;
    struct used_block block;

    recheck->is_at_rest = true;
    effort_step(recheck->sweep.effort, "Looking for hidden pointers", graph->early->bytes);
    look_at_areas(recheck, areas);
    for_each_block (block, graph->early) {
        if (graph->nodes.items[block.number].fate != FATE_SUSPECT)
            look_at_block(recheck, &block);
    }
    end_hidden_search(recheck);
}

/* It does not depend on where the pieces are cut. */
static uint32_t hash_block(struct recheck *recheck, const struct used_block *block)
{
    uint64_t sum = 0;
    struct piece piece;

    for (struct sweep_range range = range_of_block(block);
         next_of_block(recheck, block, &range, &piece);) {
        for (size_t i = 0; i < piece.count; i++) {
            uint64_t mixed = piece.words[i] * ((piece.address / WORD_BYTES + i) * 2 + 1);

            sum += mixed ^ (mixed >> 29);
        }
    }
    return sum ^ (sum >> 32);
}

/* Returns whether the block is still a suspect. */
static bool look_at_suspect(struct recheck *recheck, const struct used_block *block, bool is_first)
{
    struct graph *graph = recheck->graph;
    struct used_block then = block_index_find(graph->early, block->address);

    if (then.address != block->address || then.usable != block->usable)
        return false;
    graph->nodes.items[then.number].is_seen = true;
    if (graph->nodes.items[then.number].fate != FATE_SUSPECT)
        return false;

    uint32_t hash = hash_block(recheck, block);

    if (!is_first && hash != recheck->contents[then.number]) {
        graph_spread(graph, then.number, FATE_CLEARED);
        return false;
    }
    recheck->contents[then.number] = hash;
    return true;
}

static void trace_range(struct recheck *recheck, struct sweep_range range)
{
    struct used_block block;
    struct piece piece;

    for_each_piece (piece, &recheck->sweep, range) {
        for (size_t i = 0; i < piece.count; i++) {
            if (find_suspect(recheck, piece.words[i], &block) && piece.words[i] == block.address) {
                recheck->traces[block.number].count++;
                recheck->traces[block.number].places += piece.address / WORD_BYTES + i;
            }
        }
    }
}

/* Traces what lies between `from` and `to`, in whichever spans. */
static void trace_free(struct recheck *recheck, const struct block_index *now, size_t *next_span,
                       uint64_t from, uint64_t to)
{
    for (; *next_span < now->spans.count; ++*next_span) {
        const struct span *span = &now->spans.items[*next_span];
        uint64_t start = MAX(from, span->start), end = MIN(to, span->end);

        if (start + span->header_bytes < end)
            trace_range(recheck, (struct sweep_range){start, end, span->end, start});
        if (to < span->end)
            return;
    }
}

/* An array that is copied again and again is seldom where the walk has a block. What a freed one
 * has left stays where it is, and only gets less. */
static void clear_moved(struct recheck *recheck)
{
    for (uint32_t node = 0; recheck->last_traces && node < recheck->graph->nodes.count; node++) {
        if (recheck->graph->nodes.items[node].fate != FATE_SUSPECT)
            continue;

        struct trace now = recheck->traces[node], then = recheck->last_traces[node];

        if (now.count >= then.count && now.places != then.places)
            graph_spread(recheck->graph, node, FATE_CLEARED);
    }
    free(recheck->last_traces);
    recheck->last_traces = recheck->traces;
}

void recheck_running(struct recheck *recheck, const struct areas *areas,
                     const struct block_index *now)
{
    struct graph *graph = recheck->graph;
    bool is_first = !recheck->contents;
    uint64_t free_from = 0;
    size_t next_span = 0;
    struct used_block block;

    if (is_first)
        recheck->contents = mem_alloc(graph->nodes.count, sizeof(*recheck->contents));
    vec_for_each (node, &graph->nodes)
        node->is_seen = false;
    effort_step(recheck->sweep.effort, "Looking again for what is not reached", now->bytes);
    look_at_areas(recheck, areas);
    recheck->traces = mem_alloc(graph->nodes.count, sizeof(*recheck->traces));
    for_each_block (block, now) {
        trace_free(recheck, now, &next_span, free_from, block.address);
        free_from = block.address + block.usable;
        if (!look_at_suspect(recheck, &block, is_first))
            look_at_block(recheck, &block);
    }
    trace_free(recheck, now, &next_span, free_from, UINT64_MAX);
    clear_moved(recheck);
    end_hidden_search(recheck);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        if (!graph->nodes.items[node].is_seen)
            graph_spread(graph, node, FATE_CLEARED);
    }
}

bool recheck_met_swap(const struct recheck *recheck)
{
    return recheck->sweep.met_swap;
}

bool recheck_found_hidden(const struct recheck *recheck)
{
    return recheck->found_hidden;
}
