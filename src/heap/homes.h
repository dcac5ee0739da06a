/* Finds the loaded files that hold an allocator. Each file is examined once, and later walks of the
 * process are given what was found. */
#pragma once

#include "walk.h"

#include "nmtbpf/elf/elf_file.h"

#define HOME_NOTES_BYTES 512

/* A loaded file. */
struct heap_home {
    const char *name; /* the file's, without its folder */
    bool is_program;
    uint64_t bias;
    struct heap_range data; /* from its first writable segment to the end of .bss, as addresses */
    /* HOME_NOTES_BYTES that are the walker's own, zeroed at first and kept from walk to walk.
     * They may hold addresses in the process, and no pointers. */
    void *notes;
};

/* The `data` of a file that is loaded with this bias. */
struct heap_range home_data(const struct elf_file *elf, uint64_t bias);

/* A file while it is being examined. */
struct home_file;

struct elf_file *home_elf(struct home_file *file);
/* The vaddr of the first copy of `text` among the file's constants, or 0. */
uint64_t home_find_text(struct home_file *file, const char *text);

struct home_walker {
    /* Looks at the file alone, and may write notes. A library that maps no memory is not asked. */
    bool (*lives_in)(struct home_file *file, const struct heap_home *home);
    /* Adds the heap that it has there, or a refusal, or nothing if it has not been used yet. */
    void (*walk_in)(struct walk *walk, const struct heap_home *home);
};

void homes_find(struct walk *walk);
void homes_walk(struct walk *walk, const struct home_walker *walker);
/* Whether some file holds an allocator of this kind, which may be unused and so have no heap. */
bool homes_include(const struct heap_set *set, const struct heap_kind *kind);
