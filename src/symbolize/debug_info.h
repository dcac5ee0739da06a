/* Lines and inlined calls, from DWARF. Not for several threads at once. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/symbolize/demangle.h"

#define MAX_INLINE_DEPTH 64

struct debug_info;

/* A function's own code, or a call inlined into it. */
struct scope {
    uint64_t start, end;
    uint64_t entry;  /* where its DIE is */
    uint32_t parent; /* the index of the scope around it */
    uint32_t depth;  /* 0 for a function's own code */
};

struct source_place {
    uint64_t entry;   /* of the function; 0 if only the line is known */
    const char *file; /* not cleaned; NULL if unknown */
    uint32_t line;
};

/* Reads the DWARF in `source` and `shared` (which may be NULL) for the code in `file`. NULL if
 * there is none. */
struct debug_info *debug_info_open(const struct elf_file *file, const struct elf_file *source,
                                   const struct elf_file *shared);
void debug_info_close(struct debug_info *info);

/* Where `vaddr` is in each function that it belongs to, innermost first. Returns the count. */
size_t debug_info_find(struct debug_info *info, uint64_t vaddr,
                       struct source_place places[MAX_INLINE_DEPTH]);

void debug_info_for_each_scope(struct debug_info *info,
                               void (*visit)(const struct scope *scope, void *context),
                               void *context);

/* The name of the function at `entry`, or NULL. It lasts as long as `info`. */
const char *debug_info_name(struct debug_info *info, uint64_t entry, struct demangler *demangler);
