/* Code that a runtime compiled ahead of time, and that has no CFI or symbols but tables of the
 * runtime's own. This is what those say of a file, whichever process maps it. */
#pragma once

#include "nmtbpf/symbolize/code_names.h"
#include "nmtbpf/unwind/unwind.h"

struct compiled_code {
    struct elf_range range;
    /* For that range, and for the caller to free. If `has_tags`, their categories say whose a
     * call's memory is, and all other code in the file only passes requests on. */
    struct unwind_table table;
    bool has_tags;
    struct code_names *names; /* for the caller to destroy; may be NULL */
    /* In a static file: the functions that the code calls by those names, or 0. */
    uint64_t malloc, free;
    const char *trouble; /* what could not be read, to follow the file's name; or NULL */
};

/* All is zero for a file that no runtime knows. */
struct compiled_code runtime_read_code(const struct elf_file *file, bool is_program);
