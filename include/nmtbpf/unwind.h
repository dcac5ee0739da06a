/* Turns a file's call frame information into the table that BPF unwinds with. */
#pragma once

#include "nmtbpf/elf_file.h"
#include "nmtbpf/unwind_row.h"
#include "nmtbpf/vec.h"

struct unwind_table {
    VEC(struct unwind_row) rows; /* by vaddr; gaps and the end are UNWIND_NONE rows */
};

/* Fills an empty table, with every row's category 0. What cannot be read is left out. */
void unwind_table_build(struct elf_file *file, struct unwind_table *table);
/* The row that applies at `vaddr`. For a return address, ask for the byte before it. */
struct unwind_row unwind_table_find(const struct unwind_table *table, uint64_t vaddr);
