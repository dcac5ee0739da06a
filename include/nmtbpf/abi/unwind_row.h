/* One row of an unwind table, shared by user space and BPF. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* How to get from a frame to its caller's. The CFA is the caller's stack pointer; the return
 * address is the word below it. */
enum unwind_kind {
    UNWIND_NONE,      /* no usable rule: try the frame pointer */
    UNWIND_CFA_SP,    /* CFA = sp + cfa_offset */
    UNWIND_CFA_FP,    /* CFA = fp + cfa_offset */
    UNWIND_CFA_AT_FP, /* CFA = the word at fp + cfa_offset, the caller's fp is the word at fp:
                       * a function that realigns its stack */
    UNWIND_CFA_AT_SP, /* CFA = the word at sp + cfa_offset, plus 8: hand-written assembly */
    UNWIND_CFA_BX,    /* CFA = rbx + cfa_offset: the loader's lazy-binding trampoline */
    UNWIND_SIGNAL,    /* the signal trampoline: sp points at a ucontext_t */
    UNWIND_END,       /* the outermost frame of a thread */
};

/* In a row's category, above those of rules: what a runtime's tables say of the code. */
#define ROW_PASSES_ON 191 /* it asks for memory on behalf of its caller */
#define ROW_FIRST_TAG 192 /* plus an index into the process's tag_categories */

/* Applies from `vaddr` up to the next row's. */
struct unwind_row {
    __u32 vaddr;
    __s32 cfa_offset;
    __s16 fp_offset; /* the caller's fp is the word at CFA + fp_offset; 0: fp is unchanged */
    __u8 kind;       /* enum unwind_kind */
    __u8 category;   /* the category that a function rule gives this code, ROW_*, or 0 */
};

_Static_assert(sizeof(struct unwind_row) == 12, "BPF ABI");
