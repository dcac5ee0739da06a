/* Unwind rules for compiled code that has no CFI.
 *
 * From each function's start, every path is followed while the depth of the stack is counted. The
 * result stands only if it adds up: paths meet at one depth, and return at the depth they began
 * with. Code that no path reaches (a case of a switch, a function that only data refers to) is
 * tried with each state that it might have, under the same test. */
#include "internal.h"
#include "steps.h"

#define WORD 8
#define CALL_ALIGNMENT 16
#define MAX_DEPTH (1 << 24)
#define NOWHERE SIZE_MAX
/* Paths that fail are followed again, but only this many times over in all. */
#define MAX_VISITS_PER_STEP 16

/* Distances below the CFA; 0 where there is none or it is not known. */
struct state {
    int32_t sp, fp;
    int16_t saved_fp;
    bool reached;
    bool starts_function;
};

struct analysis {
    struct step_list code;
    struct state *states; /* before each step */
    VEC(size_t) trail;    /* the steps that this attempt has reached */
    size_t visits_left;
};

enum call_policy {
    CALLS_RETURN,
    CALLS_ALIGNED, /* they return, and the stack is aligned as the ABI asks, which not all code does
                    */
    CALLS_END_PATH,
};

static const struct state at_entry = {.sp = WORD};

static int by_vaddr(const void *left, const void *right)
{
    const struct step *a = left, *b = right;

    return COMPARE(a->vaddr, b->vaddr);
}

static size_t step_at(const struct analysis *analysis, uint64_t vaddr)
{
    const struct step key = {.vaddr = vaddr}, *steps = analysis->code.steps.items;
    const struct step *found =
        bsearch(&key, steps, analysis->code.steps.count, sizeof(key), by_vaddr);

    return found && found->vaddr == vaddr ? (size_t)(found - steps) : NOWHERE;
}

static size_t step_after(const struct analysis *analysis, size_t index)
{
    const struct step *step = &analysis->code.steps.items[index];

    return index + 1 < analysis->code.steps.count && step[1].vaddr == step->vaddr + step->size
               ? index + 1
               : NOWHERE;
}

static bool set_sp(struct state *state, int32_t base, int64_t growth)
{
    int64_t depth = base + growth;

    state->sp = base ? depth : 0;
    return !base || (depth >= WORD && depth <= MAX_DEPTH);
}

static bool pop_fp(struct state *state)
{
    if (state->saved_fp == state->sp)
        state->saved_fp = 0;
    state->fp = 0;
    return set_sp(state, state->sp, -WORD);
}

/* False if the step cannot happen in that state. */
static bool apply(const struct step *step, struct state *state)
{
    switch (step->kind) {
    case STEP_GROW_STACK:
        return set_sp(state, state->sp, step->value);
    case STEP_PUSH_FP:
        if (!state->saved_fp && state->sp && state->sp < INT16_MAX - WORD)
            state->saved_fp = state->sp + WORD;
        return set_sp(state, state->sp, WORD);
    case STEP_POP_FP:
        return pop_fp(state);
    case STEP_FP_FROM_SP:
        state->fp = state->sp;
        return true;
    case STEP_SP_FROM_FP:
        return set_sp(state, state->fp, -(int64_t)step->value);
    case STEP_LEAVE:
        state->sp = state->fp;
        return pop_fp(state);
    case STEP_CHANGE_SP:
        state->sp = 0;
        return true;
    case STEP_CHANGE_FP:
        state->fp = 0;
        return true;
    case STEP_RETURN:
        return state->sp == WORD || state->sp == 0;
    default:
        return true;
    }
}

/* False if the step has been reached before, at another depth. */
static bool reach(struct analysis *analysis, size_t index, struct state state)
{
    if (index == NOWHERE)
        return true;

    struct state *known = &analysis->states[index];

    if (known->reached && known->sp == state.sp)
        return true;
    /* After an alloca on one path, only the frame pointer holds for both. */
    if (known->reached && (!state.fp || known->fp != state.fp))
        return !known->sp || !state.sp;
    if (known->reached && !known->sp)
        return true;
    if (known->reached)
        state.sp = 0;
    state.reached = true;
    state.starts_function = known->starts_function;
    *known = state;
    vec_push(&analysis->trail, index);
    return true;
}

/* Where a call comes back to, unless the look of that place says that it never does. */
static size_t step_after_call(const struct analysis *analysis, size_t index)
{
    size_t next = step_after(analysis, index);

    if (next == NOWHERE || analysis->code.steps.items[next].kind == STEP_PADDING)
        return NOWHERE;
    return analysis->states[next].reached ? NOWHERE : next;
}

static bool visit(struct analysis *analysis, size_t index, enum call_policy policy)
{
    const struct step *step = &analysis->code.steps.items[index];
    struct state state = analysis->states[index];
    size_t next[2] = {NOWHERE, NOWHERE};

    if (!apply(step, &state))
        return false;
    if (step->kind == STEP_BRANCH || step->kind == STEP_JUMP)
        next[0] = step_at(analysis, step->value);
    if (next[0] != NOWHERE && analysis->states[next[0]].starts_function && state.sp > WORD)
        return false;
    if (step->kind == STEP_CALL && policy == CALLS_ALIGNED && state.sp % CALL_ALIGNMENT)
        return false;
    if (step->kind == STEP_CALL)
        next[1] = policy != CALLS_END_PATH ? step_after_call(analysis, index) : NOWHERE;
    else if (step->kind != STEP_JUMP && step->kind != STEP_RETURN && step->kind != STEP_STOP)
        next[1] = step_after(analysis, index);
    for (size_t i = 0; i < ARRAY_SIZE(next); i++) {
        if (next[i] != NOWHERE && !analysis->states[next[i]].starts_function &&
            !reach(analysis, next[i], state))
            return false;
    }
    return true;
}

/* Follows every path from a step that has not been reached. On failure it leaves no trace. */
static bool attempt(struct analysis *analysis, size_t start, struct state state,
                    enum call_policy policy)
{
    bool valid = true;

    analysis->trail.count = 0;
    reach(analysis, start, state);
    for (size_t i = 0; valid && i < analysis->trail.count; i++) {
        valid = analysis->visits_left && visit(analysis, analysis->trail.items[i], policy);
        analysis->visits_left -= analysis->visits_left > 0;
    }
    if (!valid) {
        vec_for_each (index, &analysis->trail)
            analysis->states[*index].reached = false;
    }
    return valid;
}

static void mark_function(struct analysis *analysis, uint64_t vaddr)
{
    size_t index = step_at(analysis, vaddr);

    if (index != NOWHERE)
        analysis->states[index].starts_function = true;
}

static bool mark_symbol(const struct elf_symbol *symbol, void *analysis)
{
    /* The cold part of a function is jumped to, with the function's frame in place. */
    if (symbol->function && !strstr(symbol->name, ".cold"))
        mark_function(analysis, symbol->vaddr);
    return true;
}

static void follow_functions(struct analysis *analysis, struct elf_file *file)
{
    elf_file_for_each_symbol(file, mark_symbol, analysis);
    vec_for_each (step, &analysis->code.steps) {
        if (step->kind == STEP_CALL || step->kind == STEP_TAKE_ADDRESS)
            mark_function(analysis, step->value);
    }
    /* Where a function does not add up, the usual cause is a call that never returns. */
    for (size_t i = 0; i < analysis->code.steps.count; i++) {
        if (analysis->states[i].starts_function && !attempt(analysis, i, at_entry, CALLS_RETURN))
            attempt(analysis, i, at_entry, CALLS_END_PATH);
    }
}

static void follow_the_rest(struct analysis *analysis)
{
    struct state after_call = {0}, at_switch = {0};
    bool may_begin = true; /* at the first step after one that never goes on, or after a call */

    for (size_t i = 0; i < analysis->code.steps.count; i++) {
        const struct step *step = &analysis->code.steps.items[i];
        const struct state *state = &analysis->states[i];

        if (step->kind == STEP_PADDING)
            continue;
        if (state->starts_function)
            at_switch = (struct state){0};
        if (!state->reached && may_begin && !attempt(analysis, i, at_entry, CALLS_ALIGNED) &&
            !(after_call.reached && attempt(analysis, i, after_call, CALLS_RETURN)) &&
            at_switch.reached)
            attempt(analysis, i, at_switch, CALLS_RETURN);
        after_call = step->kind == STEP_CALL ? *state : (struct state){0};
        if (step->kind == STEP_JUMP && !step->value && state->reached && state->sp != WORD)
            at_switch = *state;
        may_begin = state->reached || step->kind == STEP_JUMP || step->kind == STEP_RETURN;
    }
}

static struct unwind_row row_of(const struct state *state)
{
    if (!state->reached || (!state->sp && !state->fp))
        return (struct unwind_row){.kind = UNWIND_NONE};
    return (struct unwind_row){
        .kind = state->sp ? UNWIND_CFA_SP : UNWIND_CFA_FP,
        .cfa_offset = state->sp ? state->sp : state->fp,
        .fp_offset = -state->saved_fp,
    };
}

void unwind_infer(struct elf_file *file, const struct elf_range *ranges, size_t count,
                  struct unwind_table *table)
{
    struct analysis analysis = {0};

    steps_decode(file, ranges, count, &analysis.code);
    if (!analysis.code.steps.count)
        return;
    analysis.states = mem_alloc(analysis.code.steps.count, sizeof(*analysis.states));
    analysis.visits_left = analysis.code.steps.count * MAX_VISITS_PER_STEP;
    follow_functions(&analysis, file);
    follow_the_rest(&analysis);
    for (size_t i = 0; i < analysis.code.steps.count; i++) {
        const struct step *step = &analysis.code.steps.items[i];

        unwind_table_append(table, step->vaddr, row_of(&analysis.states[i]));
        unwind_table_append(table, step->vaddr + step->size,
                            (struct unwind_row){.kind = UNWIND_NONE});
    }
    vec_free(&analysis.code.steps);
    vec_free(&analysis.trail);
    free(analysis.states);
}
