/* Which allocators a file holds, and the functions to probe in it. */
#pragma once

#include "nmtbpf/heap/heap.h"
#include "nmtbpf/owner/owner.h"
#include "nmtbpf/probe/probe_plan.h"

#define MAPPING_FAMILY "mapping"
/* What a loader calls for debuggers, before and after it changes the libraries. */
#define LOADER_HOOK "_dl_debug_state"

/* The owners of the allocators that have one, in turn; NULL after the last. */
const struct memory_owner *allocators_owner(size_t index);

struct file_allocators {
    const char *name;     /* the one that the file is best known for; NULL if it has none */
    bool is_c_library;    /* that one is glibc's or musl's, which any other replaces */
    bool is_private;      /* a library keeps it for its own use, beside the process's malloc */
    const char *untraced; /* describes an allocator in the file that cannot be probed; or NULL */
    /* Exported functions that seem to allocate or free, and that no table describes. */
    const char *unlisted[8];
    size_t unlisted_count;
    struct allocator_list copies;
    bool is_loader;
    uint8_t code_flags; /* CODE_* */
    VEC(struct probe_request) requests;
};

/* For a static file without symbols, whose malloc and free are known to be there. Gives it the
 * symbols of its allocator, if that can be told for certain by its code. */
bool allocators_name_stripped(struct elf_file *file, uint64_t malloc_vaddr, uint64_t free_vaddr);

/* Fills an empty `found`, whose requests are for the caller to free. `module` is the file's name
 * cut at ".so". Without `with_malloc`, only mapping calls are requested. */
void allocators_find(struct elf_file *file, const char *module, bool is_program, bool with_malloc,
                     struct file_allocators *found);
