/* What an unwind row's fp_offset means on arm64, where a function saves its return address wherever
 * it likes, or leaves it in the link register.
 *
 * The return address is the word at ANCHOR + offset + 8, so that the offset is that of the frame
 * record if there is one. It is a multiple of 8, and its low bits say the rest. */
#pragma once

/* Where the caller's frame pointer is. */
enum saved_layout {
    SAVED_AS_RECORD,  /* just below the return address */
    SAVED_WITH_GAP,   /* two words below it */
    SAVED_WITHOUT_FP, /* still in its register */
    SAVED_NOTHING,    /* likewise, and so is the return address */
};

#define SAVED_LAYOUT_MASK 3
/* ANCHOR is the stack pointer and not the CFA: gcc saves at the bottom of a frame of any size. */
#define SAVED_FROM_SP 4
#define SAVED_OFFSET_MASK (~7)
