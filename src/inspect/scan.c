#include "scan.h"

#include "objects.h"
#include "patterns.h"
#include "pointers.h"

/* Most loose ends are numbers or dangling pointers, of which a heap may have any amount. */
#define LEAST_LOOSE_ENDS (1 << 18)
#define BLOCKS_PER_LOOSE_END 16
#define LEAST_POINTER_ARRAY_WORDS 8
/* No object has another of its own class within it, though it may have a stale word of one. */
#define LEAST_POOLED 3
/* Room for late blocks. */
#define SPARE_PART 8
/* What a runtime that tracks its own blocks may put before each. */
#define MAX_RUNTIME_HEADER_BYTES 32
#define MAX_EDGES (UINT32_MAX - 1)

struct __attribute__((packed)) loose_end {
    uint64_t address;
    uint32_t edge;
};

struct scan {
    struct graph *graph;
    const struct images *images;
    const struct areas *areas;
    struct sweep sweep;
    VEC(struct loose_end) loose_ends;
    const struct span *recent;
};

/* The block or the area that is being read. */
struct source {
    uint32_t node;
    uint64_t address, usable; /* 0 for an area */
    const struct area *area;
    size_t first_edge;
    uint64_t doubtful_to; /* a container's further words, up to here, lead nowhere new */
    bool is_guided;       /* and so no container of C++'s */
};

struct scan *scan_create(struct graph *graph, const struct images *images,
                         const struct areas *areas, struct effort *effort)
{
    struct scan *scan = mem_alloc(1, sizeof(*scan));

    *scan = (struct scan){graph, images, areas, sweep_begin(images->host.target, effort),
                          .recent = graph->early->spans.items};
    return scan;
}

void scan_destroy(struct scan *scan)
{
    sweep_release(&scan->sweep);
    vec_free(&scan->loose_ends);
    free(scan);
}

/* Its number is that of its node. */
static struct used_block find_block(struct scan *scan, uint64_t address)
{
    const struct graph *graph = scan->graph;
    const struct span *span =
        address - scan->recent->start < scan->recent->end - scan->recent->start
            ? scan->recent
            : block_index_span(graph->early, address);
    struct used_block block = block_in_span(graph->early, span, address);

    scan->recent = span ?: scan->recent;
    if (block.number == NO_BLOCK && graph->late) {
        block = block_index_find(graph->late, address);
        block.number += block.number == NO_BLOCK ? 0 : graph->early->blocks.count;
    }
    return block;
}

static bool is_loose_end(const struct scan *scan, uint64_t word, const struct used_block *block)
{
    return !scan->graph->late && word <= ADDRESS_MASK &&
           scan->loose_ends.count <
               LEAST_LOOSE_ENDS + scan->graph->early->blocks.count / BLOCKS_PER_LOOSE_END &&
           (block->span ||
            (word % WORD_BYTES == 0 && areas_leave_room_at(scan->areas, scan->images, word)));
}

static enum edge_kind match(struct scan *scan, struct source *source, const struct piece *piece,
                            size_t i, const struct used_block *target)
{
    struct graph *graph = scan->graph;
    uint64_t address = piece->address + i * WORD_BYTES;
    struct sighting sighting = {
        &piece->words[i], piece->before + i,         piece->count + piece->after - i - 1,
        source->usable,   address - source->address, *target};
    struct pattern pattern =
        match_pattern(&sighting, scan->images->dialects, graph->early->blocks.count);

    for (size_t each = 0; each < pattern.guess_count; each++) {
        pattern.guesses[each].source = source->node;
        pattern.guesses[each].edge = graph->edges.count;
        vec_push(&graph->headers, pattern.guesses[each]);
    }
    source->doubtful_to = address + pattern.own_words * WORD_BYTES;
    return pattern.kind;
}

/* The source's last edge, if it leads to the same block. */
static struct edge *find_repeated(const struct graph *graph, const struct source *source,
                                  uint32_t target)
{
    struct edge *last = graph->edges.count > source->first_edge ? vec_last(&graph->edges) : NULL;

    return last && last->target == target && target != NO_BLOCK && edge_holds(last) ? last : NULL;
}

static void add_edge(struct scan *scan, const struct source *source, uint64_t address,
                     uint32_t target, enum edge_kind kind)
{
    struct graph *graph = scan->graph;
    uint16_t slot = source->area ? 0 : slot_at(address - source->address, source->usable);

    if (source->area)
        vec_push(&graph->roots, (struct root){address, source->area});
    vec_push(&graph->edges, (struct edge){target, slot, kind, RANK_NONE});
    if (graph->edges.count >= MAX_EDGES)
        scan->sweep.effort->failure = -ENOMEM;
}

static enum guided_word judge_by_guides(const struct scan *scan, const struct source *source,
                                        uint64_t address)
{
    return source->area && source->area->kind == AREA_MAPPING
               ? images_judge_word(scan->images, address)
               : WORD_UNJUDGED;
}

static void follow(struct scan *scan, struct source *source, const struct piece *piece, size_t i)
{
    uint64_t word = piece->words[i], address = piece->address + i * WORD_BYTES;
    struct used_block target = find_block(scan, word & ADDRESS_MASK);
    bool is_loose = target.number == NO_BLOCK, is_own_word = address - 1 < source->doubtful_to;

    if (is_loose ? is_own_word || !is_loose_end(scan, word, &target)
                 : target.number == source->node)
        return;

    enum edge_kind kind =
        is_loose ? EDGE_START : judge_pointer(word, &target, source->area, address);
    struct edge *repeated = find_repeated(scan->graph, source, target.number);

    if (kind == EDGE_NONE)
        return;
    /* Two variables may be two holders, while two words of a block are one referrer. */
    if (repeated && (!source->area || is_own_word)) {
        repeated->kind = repeated->kind == EDGE_INSIDE ? kind : repeated->kind;
        objects_note_landing(scan->graph->objects, repeated,
                             (word & ADDRESS_MASK) - target.address);
        return;
    }

    enum guided_word guided = is_loose ? WORD_UNJUDGED : judge_by_guides(scan, source, address);

    /* A stream's pointers into its buffer look like a vector, but for the first. */
    if (guided)
        kind = guided == WORD_LEFT_OVER ? EDGE_STALE : kind;
    else if (is_own_word)
        kind = EDGE_DOUBTFUL;
    else if (kind == EDGE_START && scan->images->dialects && piece->address && !source->is_guided &&
             !(repeated && address - vec_last(&scan->graph->roots)->address == WORD_BYTES))
        kind = match(scan, source, piece, i, &target);
    if (is_loose)
        vec_push(&scan->loose_ends, (struct loose_end){word, scan->graph->edges.count});
    add_edge(scan, source, address, target.number, is_loose ? EDGE_NONE : kind);
    objects_note_edge(scan->graph->objects, address);
    objects_note_landing(scan->graph->objects, vec_last(&scan->graph->edges),
                         (word & ADDRESS_MASK) - target.address);
    /* The object may be dead, so its field beats all but a proven owner. */
    if (guided == WORD_FIELD && word - target.address <= MAX_RUNTIME_HEADER_BYTES)
        vec_last(&scan->graph->edges)->rank = RANK_MUTUAL;
}

/* Returns the bits that any word has. */
static uint64_t scan_piece(struct scan *scan, struct source *source, const struct piece *piece)
{
    const struct block_index *index = scan->graph->early;
    const uint64_t *words = piece->words, lowest = index->lowest;
    uint64_t bits = 0;

    for (size_t i = 0, count = piece->count; i < count; i++) {
        bits |= words[i];
        if (words[i] >= lowest && block_index_is_near(index, words[i]))
            follow(scan, source, piece, i);
    }
    return bits;
}

static void scan_area(struct scan *scan, const struct area *area)
{
    struct source source = {ROOT, .area = area, .first_edge = scan->graph->edges.count};
    struct piece piece;

    if (area->kind == AREA_REGISTERS) {
        piece = piece_of_registers(area);
        scan_piece(scan, &source, &piece);
    }
    for_each_piece (piece, &scan->sweep, range_of(area->start, area->end))
        scan_piece(scan, &source, &piece);
}

/* Whether all eight bytes are from a tab to a tilde. */
static bool is_text(uint64_t word)
{
    const uint64_t ones = 0x0101010101010101, highs = 0x80 * ones;

    return !((word | (word + ones) | ((word - '\t' * ones) & ~word)) & highs);
}

/* A string may follow a header of a few bytes or of two words. */
static bool starts_with_text(const struct piece *piece)
{
    const uint64_t *words = piece->words;

    return is_text(words[0]) || (piece->count >= 2 && is_text(words[0] >> 24 | words[1] << 40)) ||
           (piece->count >= 4 && is_text(words[2]) && is_text(words[3]));
}

static size_t count_word(const struct piece *piece, uint64_t word)
{
    size_t count = 0;

    for (size_t i = 0; i < piece->count; i++)
        count += piece->words[i] == word;
    return count;
}

static void scan_block(struct scan *scan, const struct block_index *index,
                       const struct used_block *block)
{
    struct graph *graph = scan->graph;
    struct source source = {graph->nodes.count, block->address, block->usable,
                            .first_edge = graph->edges.count};
    struct node node = {.best_rank = RANK_NONE, .is_seen = true};
    struct sweep_range range = range_of_block(block);
    struct guided_block guided;
    struct piece piece;
    uint64_t bits = 0;

    guided.address = 0;
    while (sweep_next(&scan->sweep, &range, &piece)) {
        if (objects_mask(graph->objects, block, &piece, &range, &guided)) {
            source.is_guided = true;
        } else if (piece.address == block->address) {
            node.type = types_of_class(graph->types, piece.words[0]);
            if (node.type != TYPE_OTHER && count_word(&piece, piece.words[0]) >= LEAST_POOLED)
                node.type = TYPE_OTHER;
            node.hint = starts_with_text(&piece) ? HINT_TEXT : HINT_NONE;
        }
        bits |= scan_piece(scan, &source, &piece);
    }

    uint64_t words = block->usable / WORD_BYTES;

    if (!bits)
        node.hint = HINT_ZEROS;
    else if (words >= LEAST_POINTER_ARRAY_WORDS &&
             graph->edges.count - source.first_edge > words / 2)
        node.hint = HINT_POINTERS;
    if (source.is_guided)
        node.type = objects_add(graph->objects, block, &guided, source.first_edge);
    if (node.type == TYPE_OTHER)
        node.type = types_of_size(graph->types, block_bytes(index, block->number));
    vec_push(&graph->nodes, node);
    vec_push(&graph->first_edges, graph->edges.count);
}

static void scan_blocks(struct scan *scan, const struct block_index *index)
{
    struct used_block block;

    for_each_block (block, index) {
        if (scan->sweep.effort->failure)
            break;
        scan_block(scan, index, &block);
    }
}

void scan_early(struct scan *scan)
{
    struct graph *graph = scan->graph;
    size_t count = graph->early->blocks.count;

    effort_step(scan->sweep.effort, "Reading the blocks", graph->early->bytes);
    vec_reserve_large(&graph->nodes, count + count / SPARE_PART);
    vec_reserve_large(&graph->first_edges, count + count / SPARE_PART);
    vec_reserve_large(&graph->edges, 2 * count);
    vec_for_each (area, &scan->areas->all)
        scan_area(scan, area);
    vec_push(&graph->first_edges, graph->edges.count);
    scan_blocks(scan, graph->early);
}

bool scan_has_loose_ends(const struct scan *scan)
{
    return scan->loose_ends.count;
}

/* One that has only changed its size keeps its node. */
static bool is_late(void *context, uint64_t address, uint64_t usable)
{
    struct scan *scan = context;
    struct used_block early = find_block(scan, address);

    (void)usable;
    if (early.number == NO_BLOCK || early.address != address)
        return true;
    scan->graph->nodes.items[early.number].is_seen = true;
    return false;
}

void scan_late(struct scan *scan, struct heap_set *later)
{
    struct graph *graph = scan->graph;
    struct block_index *late = mem_alloc(1, sizeof(*late));

    vec_for_each (node, &graph->nodes)
        node->is_seen = false;
    block_index_fill(late, later, is_late, scan);
    graph->late = late;
    vec_for_each (end, &scan->loose_ends) {
        struct used_block block = find_block(scan, end->address);
        struct edge *edge = &graph->edges.items[end->edge];

        if (block.number != NO_BLOCK) {
            edge->target = block.number;
            edge->kind = block.address == end->address ? EDGE_START : EDGE_INSIDE;
            objects_note_landing(graph->objects, edge, end->address - block.address);
        }
    }
    effort_step(scan->sweep.effort, "Reading the new blocks", late->bytes);
    scan->sweep.start = scan->sweep.end = 0;
    scan_blocks(scan, late);
}

bool scan_met_swap(const struct scan *scan)
{
    return scan->sweep.met_swap;
}
