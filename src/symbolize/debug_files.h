/* Finds the files that hold what was stripped from a program or library. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/target/target.h"

/* Each is NULL if there is none that is proven to belong to the file. */
struct debug_files {
    struct target_file *separate; /* by build id or .gnu_debuglink */
    struct target_file *shared;   /* the DWARF that dwz moved out: .gnu_debugaltlink */
    size_t dwarf_bytes; /* that reading lines would take, from these or from the file itself */
};

/* `target` may be NULL. */
struct debug_files debug_files_find(const struct elf_file *file, const char *path,
                                    const struct target *target);

/* By a path as nmtbpf sees it. NULL unless it is a debug file with that build id. */
struct elf_file *debug_files_open_if_built_as(const char *path, const char *build_id);
/* That of the file with its shared DWARF, for the caller to free; or NULL. */
char *debug_files_shared_build_id(const struct elf_file *file);
/* Takes both. `shared` may be NULL. */
struct debug_files debug_files_keep(struct elf_file *separate, struct elf_file *shared);

/* MiniDebugInfo: the ELF image of symbols in .gnu_debugdata, or NULL. */
struct elf_file *debug_files_open_embedded(const struct elf_file *file);
