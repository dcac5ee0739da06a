/* The two halves of a probe plan: entries and exits. */
#pragma once

#include "decode.h"

#include "nmtbpf/probe/probe_plan.h"

struct probe_point {
    uint64_t vaddr, cookie;
    bool emulated;
    bool on_failure; /* only a call that fails comes here */
};

static inline uint64_t cookie_operand(unsigned operand, int reg)
{
    return (uint64_t)(reg == NO_REGISTER ? COOKIE_NO_OPERAND : reg)
           << COOKIE_OPERAND_SHIFT(operand);
}

/* `holds` gives, for each of MAX_REGISTERS, the argument that it has a copy of. */
void hold_arguments(uint8_t *holds);
void follow_registers(const struct instruction *insn, uint8_t *holds);
/* False if an operand is in no register. */
bool make_cookie(const struct probe_request *request, const uint8_t *holds, uint64_t *cookie);

/* The first emulated instruction that every call passes once, with its arguments still in
 * registers; or else the function's first instruction. */
struct probe_point place_entry(struct decoder *decoder, const struct probe_request *request);

struct detour {
    struct probe_point point;
    uint64_t target;
    bool is_inner; /* it is in a function that this one calls */
};

typedef VEC(struct detour) detour_list;

/* Adds the calls and jumps by which an allocating function leaves its fast path, where the size is
 * still in a register. */
void place_detours(struct decoder *decoder, const struct probe_request *request,
                   detour_list *detours);

struct exit_search {
    struct decoder *decoder;
    struct elf_file *file;
    const struct unwind_table *unwind;
    VEC(uint64_t) entry_points; /* instructions that carry an entry probe */
    VEC(struct probe_point) exits;
};

/* Fills `exits` with a probe on every way out of the function. False if its code cannot be followed
 * with certainty: a probe in the middle of an instruction would corrupt the target. */
bool place_exits(struct exit_search *search, const struct probe_request *request);
