/* Finds the variables and structures of a file's DWARF, and the members of those. */
#pragma once

#include "dwarf_image.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/symbolize/data_names.h"

/* Zeroed, it finds nothing. */
struct data_index {
    struct dwarf_image image, shared;
    struct table
        variables; /* their types, by vaddr; a thread-local one by the offset's complement */
    struct table structures; /* their definitions, by the hash of the bare name */
};

/* `shared` may be NULL. */
void data_index_load(struct data_index *index, const struct elf_file *source,
                     const struct elf_file *shared);
void data_index_release(struct data_index *index);

/* False if `type` is NULL. */
bool data_index_die(const struct data_index *index, const struct data_type *type, Dwarf_Die *die);
const struct data_type *data_index_structure(const struct data_index *index, const char *name);
struct data_member data_index_member(const struct data_index *index, const struct data_type *type,
                                     uint64_t offset);
bool die_is_structure(Dwarf_Die *die);
/* Whether its members have the names that only the standard library may use. */
bool die_is_library_type(Dwarf_Die *die);
