/* The names of one file's variables, and of their members where it has DWARF. All are cleaned.
 * Not for several threads at once. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/target/target.h"

struct data_names;
/* A type of one file's DWARF. It lasts as long as that file's names. */
struct data_type;

/* `file` outlasts them. `path` is as the target sees it. DWARF of more than `most_bytes` is left
 * unread. */
struct data_names *data_names_open(struct elf_file *file, const char *path,
                                   const struct target *target, size_t most_bytes);
/* Accepts NULL. */
void data_names_close(struct data_names *names);

struct data_variable {
    const char *name;             /* NULL if there is none; it lasts as long as the names */
    uint64_t within;              /* the offset of the byte that was asked about */
    const struct data_type *type; /* or NULL */
};

struct data_variable data_variable_at(struct data_names *names, uint64_t vaddr);
/* Of the program, by its offset from a thread's pointer. */
struct data_variable data_thread_variable_at(struct data_names *names, int64_t offset);

/* By its demangled name; NULL if the file has none, or several that differ. */
const struct data_type *data_class_named(struct data_names *names, const char *name);
/* "struct session" or "Session". NULL for what is no structure, or is the standard library's. It
 * lasts as long as the names. */
const char *data_type_name(struct data_names *names, const struct data_type *type);
/* 0 if it is not known. */
uint64_t data_type_size(struct data_names *names, const struct data_type *type);

/* A pointer within a type. */
struct data_member {
    char path[256]; /* ".cache.entries", without the standard library's own; may be "" */
    const struct data_type *pointee; /* or NULL */
    const struct data_type *element; /* of the standard container that it is part of; or NULL */
};

/* `type` may be NULL, which gives nothing. */
struct data_member data_member_at(struct data_names *names, const struct data_type *type,
                                  uint64_t offset);
