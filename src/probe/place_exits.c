/* Sees a function's result without a return probe, which would replace the return address. That
 * kills a target that throws through the function, or whose calls do not nest.
 *
 * First the code is followed from the entry through every jump, tail jumps included, to find
 * all its return instructions. Those are stepped, so each is then followed backwards for as long as
 * the result is a constant or sits in a register, to the jumps that lead to it, which are emulated.
 * The probe on a conditional jump reads the flags to learn whether this call is the one leaving. */
#include "placement.h"

#include "nmtbpf/base/table.h"

#define MAX_INSTRUCTIONS 50000
#define MAX_STEPS_BACK 48
#define MAX_STEPS_AHEAD 256
#define ASSERTION_TEXTS 3       /* the condition, the file and the function */
#define MAX_STUB_INSTRUCTIONS 5 /* in an entry of the PLT */

/* calloc ends in one of these. They return their first argument, and are not followed: the loader
 * chooses their code, and a probe in it would trap all their other callers. */
static const char *const memset_and_its_like[] = {"memset", "memcpy", "memmove"};

struct edge {
    struct node *from;
    bool taken; /* by a jump, not by running on */
    struct edge *next;
};

struct node {
    struct instruction insn;
    struct edge *predecessors;
    bool is_root;
    bool shares_stack; /* it or code before it takes an address there, which a call may write to */
    bool escapes;      /* it jumps to code that cannot be followed */
    bool returns_argument; /* it jumps to a function whose result is its first argument */
};

struct graph {
    struct exit_search *search;
    const struct probe_request *request;
    struct elf_symbol memsets[ARRAY_SIZE(memset_and_its_like)]; /* that the file defines */
    struct table nodes;                                         /* by vaddr */
    VEC(struct node *) order;
    struct arena arena;
    bool failed;
};

/* Where the result is before some instruction runs, and how far the stack is from its entry state.
 */
struct result_place {
    int reg; /* or NO_REGISTER, for `constant` */
    int8_t constant;
    int store_to, store_from; /* the registers of a store that is still to come */
    bool spilled;             /* it is in no register, but on the stack at `spill_offset` */
    int64_t spill_offset;
    bool has_probe; /* there is a good place for one already, so only a better one will do */
    int frame_bytes;
};

static struct result_place in_register(int reg)
{
    return (struct result_place){.reg = reg, .store_to = NO_REGISTER, .store_from = NO_REGISTER};
}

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
    if (graph->order.count < MAX_INSTRUCTIONS &&
        decode_instruction(graph->search->decoder, vaddr, &node->insn))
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

static bool goes_to_memset(const struct graph *graph, const struct instruction *insn)
{
    bool via_slot = insn->kind == INSTRUCTION_JUMP_VIA_SLOT;
    const char *name = via_slot ? elf_file_slot_symbol(graph->search->file, insn->target) : NULL;

    for (size_t i = 0; i < ARRAY_SIZE(memset_and_its_like); i++) {
        if (name ? strcmp(name, memset_and_its_like[i]) == 0
                 : graph->memsets[i].vaddr == insn->target)
            return true;
    }
    return false;
}

static bool calls_memset(const struct graph *graph, const struct instruction *call)
{
    struct instruction stub = {.next = call->target, .kind = INSTRUCTION_PLAIN};

    for (int i = 0; i < MAX_STUB_INSTRUCTIONS && stub.kind == INSTRUCTION_PLAIN; i++) {
        if (!call->target || !decode_instruction(graph->search->decoder, stub.next, &stub))
            return false;
    }
    return goes_to_memset(graph, stub.kind == INSTRUCTION_JUMP_VIA_SLOT ? &stub : call);
}

/* A wrapper's work is done once its system call is. Going on would lead, in musl, to code that
 * every system call passes. */
static bool ends_wrapper(const struct graph *graph, const struct instruction *insn)
{
    return insn->kind == INSTRUCTION_SYSTEM_CALL &&
           graph->request->result == RESULT_OF_SYSTEM_CALL &&
           unwind_table_find(graph->search->unwind, insn->next).kind == UNWIND_CFA_SP;
}

static void follow(struct graph *graph, struct node *node)
{
    const struct instruction *insn = &node->insn;
    struct elf_symbol symbol;
    const char *name;

    node->returns_argument =
        (insn->kind == INSTRUCTION_JUMP || insn->kind == INSTRUCTION_JUMP_VIA_SLOT) &&
        goes_to_memset(graph, insn);
    if (node->returns_argument)
        return;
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
        if (name && elf_file_find_symbol(graph->search->file, name, &symbol) && symbol.function)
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
        if (insn->kind == INSTRUCTION_CALL ? call_returns(graph, insn) : !ends_wrapper(graph, insn))
            add_edge(graph, node, insn->next, false);
    }
}

static void mark_shared_stacks(const struct graph *graph)
{
    for (bool changed = true; changed;) {
        changed = false;
        vec_for_each (each, &graph->order) {
            struct node *node = *each;
            bool shares = node->insn.stack_use == STACK_ADDRESS;

            for (const struct edge *edge = node->predecessors; edge; edge = edge->next)
                shares |= edge->from->shares_stack;
            changed |= shares != node->shares_stack;
            node->shares_stack = shares;
        }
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

static bool is_failure(const struct graph *graph, struct result_place place)
{
    return place.reg == NO_REGISTER &&
           (graph->request->result == RESULT_STORED ? place.constant != 0 : place.constant <= 0);
}

static bool add_exit(const struct graph *graph, const struct instruction *insn,
                     struct result_place place, uint64_t condition, uint64_t flags)
{
    uint64_t words = place.frame_bytes / 8;

    if (!insn->steppable || place.spilled || place.frame_bytes < 0 || place.frame_bytes % 8 ||
        words > COOKIE_MAX_FRAME_WORDS)
        return false;
    vec_push(&graph->search->exits,
             (struct probe_point){
                 .vaddr = insn->vaddr,
                 .cookie = (uint8_t)place.constant | cookie_operand(EXIT_RESULT, place.reg) |
                           cookie_operand(EXIT_STORE_TO, place.store_to) |
                           cookie_operand(EXIT_STORE_FROM, place.store_from) | flags |
                           words << COOKIE_FRAME_SHIFT | condition << COOKIE_CONDITION_SHIFT,
                 .emulated = insn->emulated,
                 .on_failure = is_failure(graph, place),
             });
    return true;
}

static bool cover(const struct graph *graph, const struct node *node, struct result_place place,
                  int steps);

static bool writes(const struct instruction *insn, int reg)
{
    return reg != NO_REGISTER && insn->written >> reg & 1;
}

/* A last call, to clear the block or free the old one, may come when the result is known. But what
 * BPF reads through a pointer is not ready until that call is done. */
static bool may_precede_a_call(const struct probe_request *request)
{
    return request->result == RESULT_RETURNED && !request->skip_entry;
}

/* Moves the place from after the instruction to before it. */
static bool step_back(const struct graph *graph, const struct node *node,
                      struct result_place *place)
{
    const struct instruction *insn = &node->insn;
    bool is_stored = graph->request->result == RESULT_STORED;

    if (place->spilled) {
        if (insn->stack_use == STACK_SPILL && insn->stack_offset == place->spill_offset) {
            place->spilled = false;
            place->reg = insn->store_from;
            return true;
        }
        return insn->stack_use == STACK_UNUSED && !insn->stack_change;
    }
    if (writes(insn, place->reg) && insn->stack_use == STACK_RELOAD) {
        place->spilled = true;
        place->spill_offset = insn->stack_offset;
        return may_precede_a_call(graph->request) && !node->shares_stack;
    }
    if (writes(insn, place->store_to) || writes(insn, place->store_from))
        return false;
    if (is_stored && insn->stores) {
        if (!insn->stores_register || place->store_to != NO_REGISTER)
            return false;
        place->store_to = insn->store_to;
        place->store_from = insn->store_from;
    }
    if (writes(insn, place->reg)) {
        /* What is returned beside a stored result is an int. */
        place->reg = insn->copies_half && !is_stored ? NO_REGISTER : insn->copied_from;
        place->constant = insn->constant;
        if (place->reg == NO_REGISTER && !insn->is_constant)
            return false;
    }
    place->frame_bytes += insn->stack_change;
    return true;
}

static bool cover_call(const struct graph *graph, const struct instruction *call,
                       struct result_place place)
{
    if (!call->emulated || place.has_probe || !may_precede_a_call(graph->request))
        return false;
    if (place.reg == result_register() && calls_memset(graph, call))
        place.reg = argument_register(1);
    else if (writes(call, place.reg))
        return false;
    return add_exit(graph, call, place, COOKIE_ALWAYS, 0);
}

/* Nothing marks the call of a failed assertion as one that never returns, but its arguments do. */
static bool is_failed_assertion(const struct node *node)
{
    int texts = 0;

    while (node->predecessors && !node->predecessors->next && !node->is_root &&
           node->predecessors->from->insn.kind == INSTRUCTION_PLAIN) {
        node = node->predecessors->from;
        texts += node->insn.takes_address;
    }
    return texts >= ASSERTION_TEXTS;
}

/* Whether every way on from `vaddr` that returns, returns what the registers in `holders` have. */
static bool is_settled(const struct graph *graph, uint64_t vaddr, uint32_t holders, int *steps)
{
    for (const struct node *node; (node = table_get(&graph->nodes, vaddr));) {
        const struct instruction *insn = &node->insn;
        bool copies = insn->copied_from != NO_REGISTER && !insn->copies_half &&
                      holders >> insn->copied_from & 1;

        if (++*steps > MAX_STEPS_AHEAD)
            return false;
        if (node->returns_argument || insn->kind == INSTRUCTION_RETURN)
            return holders >> (node->returns_argument ? argument_register(1) : result_register()) &
                   1;
        if (insn->kind == INSTRUCTION_TRAP)
            return true;
        if (insn->kind == INSTRUCTION_CALL)
            return is_failed_assertion(node);
        if (insn->kind == INSTRUCTION_BRANCH
                ? !is_settled(graph, insn->target, holders, steps)
                : insn->kind != INSTRUCTION_PLAIN && insn->kind != INSTRUCTION_JUMP)
            return false;
        holders = copies ? holders | insn->written : holders & ~insn->written;
        vaddr = insn->kind == INSTRUCTION_JUMP ? insn->target : insn->next;
    }
    return false;
}

/* A probe on a branch traps whichever way it goes. So of several on the way out, only the first
 * after which the result is settled gets one; and a failure is rather stepped. */
static bool cover_jump(const struct graph *graph, const struct edge *edge,
                       struct result_place place, int steps)
{
    const struct instruction *insn = &edge->from->insn;
    int steps_ahead = 0;

    if (!insn->emulated || (insn->kind == INSTRUCTION_BRANCH && insn->condition == NO_CONDITION))
        return false;
    if (may_precede_a_call(graph->request) && place.reg != NO_REGISTER && !place.spilled &&
        is_settled(graph, insn->vaddr, 1U << place.reg, &steps_ahead)) {
        place.has_probe = true;
        return cover(graph, edge->from, place, steps + 1);
    }
    if (place.has_probe)
        return false;
    if (insn->kind == INSTRUCTION_JUMP)
        return add_exit(graph, insn, place, COOKIE_ALWAYS, 0);
    return !is_failure(graph, place) &&
           add_exit(graph, insn, place, insn->condition ^ !edge->taken, 0);
}

/* Puts probes before the edge, so that every call that takes it is seen. */
static bool cover_edge(const struct graph *graph, const struct edge *edge,
                       struct result_place place, int steps)
{
    struct exit_search *search = graph->search;
    const struct instruction *insn = &edge->from->insn;

    /* Two probes on one instruction run in no set order. */
    if (contains(search->entry_points.items, search->entry_points.count, insn->vaddr))
        return false;
    if (insn->kind == INSTRUCTION_BRANCH || insn->kind == INSTRUCTION_JUMP)
        return cover_jump(graph, edge, place, steps);
    if (insn->kind == INSTRUCTION_CALL && !place.spilled)
        return cover_call(graph, insn, place);
    if (insn->kind == INSTRUCTION_SYSTEM_CALL || insn->kind == INSTRUCTION_OPAQUE ||
        !step_back(graph, edge->from, &place))
        return false;
    return cover(graph, edge->from, place, steps + 1);
}

/* Puts probes at or before the node, so that every call that reaches it is seen. */
static bool cover(const struct graph *graph, const struct node *node, struct result_place place,
                  int steps)
{
    struct exit_search *search = graph->search;
    size_t before = search->exits.count;
    bool cheap_already = !steps && node->insn.emulated;
    bool covered = !cheap_already && !node->is_root && steps < MAX_STEPS_BACK;

    for (const struct edge *edge = node->predecessors; covered && edge; edge = edge->next)
        covered = cover_edge(graph, edge, place, steps);
    if (covered)
        return true;
    search->exits.count = before;
    return (node->insn.emulated || !place.has_probe) &&
           add_exit(graph, &node->insn, place, COOKIE_ALWAYS, 0);
}

/* Goes on from a system call for as long as its result stays put, to an emulated instruction. The
 * probe must not be on code that can also be reached without the call. */
static bool cover_system_call(const struct graph *graph, const struct instruction *call)
{
    struct exit_search *search = graph->search;
    int cfa_offset = unwind_table_find(search->unwind, call->next).cfa_offset;
    struct result_place place = in_register(result_register());
    struct instruction insn, next;

    place.frame_bytes = cfa_offset - return_address_bytes();
    if (table_get(&graph->nodes, call->next) ||
        !decode_instruction(search->decoder, call->next, &insn))
        return false;
    while (!insn.emulated && insn.kind == INSTRUCTION_PLAIN && !writes(&insn, place.reg) &&
           !table_get(&graph->nodes, insn.next) &&
           decode_instruction(search->decoder, insn.next, &next) && next.steppable) {
        place.frame_bytes -= insn.stack_change;
        insn = next;
    }
    return add_exit(graph, &insn, place, COOKIE_ALWAYS, 0);
}

static bool cover_if_exit(const struct graph *graph, const struct node *node)
{
    struct result_place at_return = in_register(result_register());

    if (node->insn.kind == INSTRUCTION_RETURN)
        return cover(graph, node, at_return, 0);
    if (node->returns_argument)
        return cover(graph, node, in_register(argument_register(1)), 0);
    if (node->escapes)
        return add_exit(graph, &node->insn, at_return, COOKIE_ALWAYS, COOKIE_ESCAPES);
    return !ends_wrapper(graph, &node->insn) || cover_system_call(graph, &node->insn);
}

bool place_exits(struct exit_search *search, const struct probe_request *request)
{
    struct graph graph = {.search = search, .request = request};

    for (size_t i = 0; i < ARRAY_SIZE(memset_and_its_like); i++)
        elf_file_find_symbol(search->file, memset_and_its_like[i], &graph.memsets[i]);
    search->exits.count = 0;
    node_at(&graph, request->vaddr)->is_root = true;
    for (size_t i = 0; i < graph.order.count && !graph.failed; i++)
        follow(&graph, graph.order.items[i]);

    bool placed = !graph.failed && !instructions_overlap(&graph);

    mark_shared_stacks(&graph);
    for (size_t i = 0; placed && i < graph.order.count; i++)
        placed = cover_if_exit(&graph, graph.order.items[i]);
    table_release(&graph.nodes);
    vec_free(&graph.order);
    arena_release(&graph.arena);
    if (placed || request->result != RESULT_OF_SYSTEM_CALL)
        return placed;

    struct probe_request whole = *request;

    whole.result = RESULT_RETURNED;
    return place_exits(search, &whole);
}
