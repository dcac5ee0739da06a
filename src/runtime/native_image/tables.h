/* An image's tables of its compiled methods: found in its file, checked, and copied. Once read they
 * never change, and need the file no more. */
#pragma once

#include "encoding.h"
#include "objects.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/vec.h"

struct compiled_method {
    uint32_t start, frame_size; /* it ends where the next one starts */
    struct java_method method;
    bool is_entry_point, is_named;
};

struct java_class {
    const char *name, *file; /* either may be NULL */
};

struct java_names {
    VEC(struct java_class) classes;
    VEC(const char *) methods; /* any may be NULL */
    struct string_pool strings;
};

struct code_tables {
    struct elf_range code;
    struct bytes index, entries;
    bool has_result_byte;
    VEC(struct compiled_method) methods; /* by start */

    bool has_names; /* without them, nothing that follows is of use */
    struct frame_tables frames;
    struct java_names names;
};

/* False if the file has none that agree with its code. Release them either way. */
bool tables_read(const struct elf_file *file, struct code_tables *tables);
void tables_release(struct code_tables *tables);

/* At the entry for `offset` in the code, or one shortly before it. */
struct entry_reader tables_entries_from(const struct code_tables *tables, uint64_t offset);
/* The method that holds `offset`, or NULL. */
const struct compiled_method *tables_method_at(const struct code_tables *tables, uint64_t offset);
/* The frames of an entry in `method`, innermost first. If it gives none, or is NULL, that is the
 * method alone. */
size_t tables_frames(const struct code_tables *tables, const struct compiled_method *method,
                     const struct code_entry *entry, struct java_frame frames[MAX_JAVA_FRAMES]);

/* Fills empty `names`, from arrays of classes and of strings. `bytes` is any byte[]. */
bool java_names_read(struct objects *objects, struct java_array classes, struct java_array methods,
                     uint64_t bytes, struct java_names *names);
