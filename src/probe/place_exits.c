/* Sees a function's result without a return probe.
 *
 * First the code is followed from the entry through every jump, tail jumps included, to find
 * all its return instructions. Those are stepped, so each is then followed backwards for as long as
 * the result sits in a register, to the jumps that lead to it, which are emulated. The probe on a
 * conditional jump reads the flags to learn whether this call is the one leaving. */
#include "placement.h"

#include "nmtbpf/base/table.h"

#define MAX_INSTRUCTIONS 50000
#define MAX_STEPS_BACK 48

struct edge {
    struct node *from;
    bool taken; /* by a jump, not by running on */
    struct edge *next;
};

struct node {
    struct instruction insn;
    struct edge *predecessors;
    bool is_root;
    bool escapes;          /* it jumps to code that cannot be followed */
    bool returns_argument; /* it jumps to a function whose result is its first argument */
};

struct graph {
    struct exit_search *search;
    struct table nodes; /* by vaddr */
    VEC(struct node *) order;
    struct arena arena;
    bool failed;
};

/* Where the result is before some instruction runs, and how far the stack is from its entry state.
 */
struct result_place {
    int reg;
    int frame_bytes;
};

static bool contains(const uint64_t *items, size_t count, uint64_t value)
{
    for (size_t i = 0; i < count; i++) {
        if (items[i] == value)
            return true;
    }
    return false;
}

static struct node *node_at(struct graph *graph, uint64_t vaddr)
{
    struct node *node = table_get(&graph->nodes, vaddr);

    if (node)
        return node;
    node = arena_alloc(&graph->arena, 1, sizeof(*node));
    table_put(&graph->nodes, vaddr, node);
    if (graph->order.count < MAX_INSTRUCTIONS && decode(graph->search->decoder, vaddr, &node->insn))
        vec_push(&graph->order, node);
    else
        graph->failed = true;
    return node;
}

static void add_edge(struct graph *graph, struct node *from, uint64_t to, bool taken)
{
    struct node *node = node_at(graph, to);
    struct edge edge = {from, taken, node->predecessors};

    node->predecessors = arena_copy(&graph->arena, &edge, sizeof(edge));
}

/* After a call that never returns comes padding or other code, which has another frame. */
static bool call_returns(const struct graph *graph, const struct instruction *call)
{
    struct unwind_row before = unwind_table_find(graph->search->unwind, call->vaddr);
    struct unwind_row after = unwind_table_find(graph->search->unwind, call->next);

    return before.kind == UNWIND_NONE ||
           (after.kind == before.kind && after.cfa_offset == before.cfa_offset);
}

/* calloc ends in a jump to memset, whose code the loader chooses. */
static bool returns_first_argument(const char *name)
{
    return !strcmp(name, "memset") || !strcmp(name, "memcpy") || !strcmp(name, "memmove");
}

static void follow(struct graph *graph, struct node *node)
{
    const struct instruction *insn = &node->insn;
    struct elf_symbol symbol;
    const char *name;

    switch (insn->kind) {
    case INSTRUCTION_BRANCH:
        add_edge(graph, node, insn->target, true);
        add_edge(graph, node, insn->next, false);
        break;
    case INSTRUCTION_JUMP:
        add_edge(graph, node, insn->target, true);
        break;
    case INSTRUCTION_JUMP_VIA_SLOT:
        name = elf_file_slot_symbol(graph->search->file, insn->target);
        if (name && returns_first_argument(name))
            node->returns_argument = true;
        else if (name && elf_file_find_symbol(graph->search->file, name, &symbol) &&
                 symbol.function)
            add_edge(graph, node, symbol.vaddr, true);
        else
            node->escapes = true;
        break;
    case INSTRUCTION_JUMP_INDIRECT:
        node->escapes = true;
        break;
    case INSTRUCTION_RETURN:
    case INSTRUCTION_TRAP:
        break;
    default:
        if (insn->kind != INSTRUCTION_CALL || call_returns(graph, insn))
            add_edge(graph, node, insn->next, false);
    }
}

static bool instructions_overlap(const struct graph *graph)
{
    vec_for_each (node, &graph->order) {
        for (uint64_t inside = (*node)->insn.vaddr + 1; inside < (*node)->insn.next; inside++) {
            if (table_get(&graph->nodes, inside))
                return true;
        }
    }
    return false;
}

static bool add_exit(struct exit_search *search, const struct instruction *insn,
                     struct result_place place, uint64_t condition, uint64_t flags)
{
    uint64_t words = place.frame_bytes / 8;

    if (!insn->steppable || place.frame_bytes < 0 || place.frame_bytes % 8 ||
        words > COOKIE_MAX_FRAME_WORDS)
        return false;
    vec_push(&search->exits,
             (struct probe_point){
                 .vaddr = insn->vaddr,
                 .cookie = cookie_operand(0, place.reg) | flags | words << COOKIE_FRAME_SHIFT |
                           condition << COOKIE_CONDITION_SHIFT,
                 .emulated = insn->emulated,
             });
    return true;
}

static bool cover(struct exit_search *search, const struct node *node, struct result_place place,
                  int steps);

/* Puts probes before the edge, so that every call that takes it is seen. */
static bool cover_edge(struct exit_search *search, const struct edge *edge,
                       struct result_place place, int steps)
{
    const struct instruction *insn = &edge->from->insn;

    /* Two probes on one instruction run in no set order. */
    if (contains(search->entry_points.items, search->entry_points.count, insn->vaddr))
        return false;
    if (insn->kind == INSTRUCTION_BRANCH)
        return insn->emulated && insn->condition != NO_CONDITION &&
               add_exit(search, insn, place, insn->condition ^ !edge->taken, 0);
    if (insn->kind == INSTRUCTION_JUMP && insn->emulated)
        return add_exit(search, insn, place, COOKIE_ALWAYS, 0);
    if (insn->kind == INSTRUCTION_CALL || insn->kind == INSTRUCTION_OPAQUE)
        return false;
    if (insn->written >> place.reg & 1)
        place.reg = insn->copied_from;
    place.frame_bytes += insn->stack_change;
    return place.reg != NO_REGISTER && cover(search, edge->from, place, steps + 1);
}

/* Puts probes at or before the node, so that every call that reaches it is seen. */
static bool cover(struct exit_search *search, const struct node *node, struct result_place place,
                  int steps)
{
    size_t before = search->exits.count;
    bool cheap_already = node->insn.kind == INSTRUCTION_RETURN && node->insn.emulated;
    bool covered = !cheap_already && !node->is_root && steps < MAX_STEPS_BACK;

    for (const struct edge *edge = node->predecessors; covered && edge; edge = edge->next)
        covered = cover_edge(search, edge, place, steps);
    if (covered)
        return true;
    search->exits.count = before;
    return add_exit(search, &node->insn, place, COOKIE_ALWAYS, 0);
}

bool place_exits(struct exit_search *search, uint64_t function)
{
    struct graph graph = {.search = search};
    struct result_place at_return = {result_register(), 0};

    search->exits.count = 0;
    node_at(&graph, function)->is_root = true;
    for (size_t i = 0; i < graph.order.count && !graph.failed; i++)
        follow(&graph, graph.order.items[i]);

    bool placed = !graph.failed && !instructions_overlap(&graph);

    for (size_t i = 0; placed && i < graph.order.count; i++) {
        const struct node *node = graph.order.items[i];

        if (node->insn.kind == INSTRUCTION_RETURN)
            placed = cover(search, node, at_return, 0);
        else if (node->returns_argument)
            placed = cover(search, node, (struct result_place){argument_register(1), 0}, 0);
        else if (node->escapes)
            placed = add_exit(search, &node->insn, at_return, COOKIE_ALWAYS, COOKIE_ESCAPES);
    }
    table_release(&graph.nodes);
    vec_free(&graph.order);
    arena_release(&graph.arena);
    return placed;
}
