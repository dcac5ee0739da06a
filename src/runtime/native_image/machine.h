/* What Graal's compiled code looks like on this architecture. */
#pragma once

#include "nmtbpf/abi/unwind_row.h"
#include "nmtbpf/elf/elf_file.h"

/* Whether the code at `vaddr` begins by making a frame of that size. */
bool machine_makes_frame(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size);
/* The rule for the calls of the method at `vaddr`. */
struct unwind_row machine_rule(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size,
                               bool is_entry_point);
/* The C function whose address the code in `range` loads from a variable, as it does to call one.
 * 0 unless there is just one. */
uint64_t machine_c_function(const struct elf_file *file, struct elf_range range);
