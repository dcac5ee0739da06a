/* The extent of a function that has no symbol, and what it calls. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

/* A jump that goes further, or backwards past the start, is taken to leave the function. */
#define MAX_OUTLINE_BYTES 4096

struct outlined_call {
    uint64_t vaddr, target;
};

struct outline {
    uint64_t size;     /* to the end of the last instruction that can be reached */
    uint64_t jumps_to; /* if the function is nothing but a jump; else 0 */
    VEC(struct outlined_call) calls;
};

/* Fills an empty outline, whose calls are for the caller to free. False if some of the function is
 * no code. */
bool outline_function(const struct elf_file *file, uint64_t vaddr, struct outline *outline);
