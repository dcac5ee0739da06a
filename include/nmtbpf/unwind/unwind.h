/* Turns a file's call frame information into the table that BPF unwinds with. */
#pragma once

#include "nmtbpf/abi/unwind_row.h"
#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

struct unwind_table {
    VEC(struct unwind_row) rows; /* by vaddr; gaps and the end are UNWIND_NONE rows */
};

/* From `vaddr` on, `rule` applies. It is ignored if `vaddr` is before the last row's. */
void unwind_table_append(struct unwind_table *table, uint64_t vaddr, struct unwind_row rule);
/* Adds rows, with category 0, wherever the table has none yet. What cannot be read is left out. */
void unwind_table_build(struct elf_file *file, struct unwind_table *table);
/* The row that applies at `vaddr`. For a return address, ask for the byte before it. */
struct unwind_row unwind_table_find(const struct unwind_table *table, uint64_t vaddr);
