/* The first step in reading a file: all that its own tables can tell. */
#pragma once

#include "nmtbpf/symbolize/symbolize.h"
#include "nmtbpf/unwind/unwind.h"

/* Each is a constant that follows the file's name in a sentence, or NULL. */
struct file_troubles {
    const char *code, *allocator;
};

/* Fills an empty `table`. Where a runtime has tables of its own, the symbolizer gets their names,
 * and a stripped file the symbols of its allocator. No other thread may have either yet. */
struct file_troubles file_tables_read(struct elf_file *file, bool is_program,
                                      struct symbolizer *symbolizer, struct unwind_table *table);

/* Likewise for a program that unpacks itself, and whose file may no longer be mapped. */
const char *program_trouble(const struct target *target);
