/* Machine code reduced to what it does to the stack and to the flow of control. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

enum step_kind {
    STEP_OTHER,
    STEP_PADDING,
    STEP_GROW_STACK, /* by `value` bytes, which may be negative */
    STEP_PUSH_FP,
    STEP_POP_FP,
    STEP_FP_FROM_SP,
    STEP_SP_FROM_FP, /* plus `value` */
    STEP_LEAVE,
    STEP_CHANGE_SP, /* in any other way */
    STEP_CHANGE_FP,
    STEP_TAKE_ADDRESS, /* `value`, which may be a function's */
    /* For these three, `value` is the destination, or 0 if that is computed. */
    STEP_CALL,
    STEP_BRANCH,
    STEP_JUMP,
    STEP_RETURN,
    STEP_STOP,
};

/* One instruction. */
struct step {
    uint32_t vaddr;
    int32_t value;
    uint8_t size;
    uint8_t kind; /* enum step_kind */
};

struct step_list {
    VEC(struct step) steps;
};

void steps_decode(const struct elf_file *file, const struct elf_range *ranges, size_t count,
                  struct step_list *list);
