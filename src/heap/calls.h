/* How an allocator describes itself to allocators_find. The registry is in src/heap/allocators.c.
 */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/model/traits.h"

#include <stdbool.h>
#include <stdint.h>

struct elf_file;
struct file_allocators;

/* The numbers say which argument, from 1, is each operand. */
struct entry_point {
    const char *name;
    uint8_t op;
    uint8_t arguments[COOKIE_OPERANDS];
};

// clang-format off
#define FREES(name) {name, ALLOC_FREE, {[ALLOC_OLD] = 1}}
#define ALLOCATES(name, size) {name, ALLOC_NEW_BLOCK, {[ALLOC_SIZE] = (size)}}
#define ARRAY(name, count) {name, ALLOC_NEW_BLOCK, {[ALLOC_COUNT] = (count), [ALLOC_SIZE] = (count) + 1}}
#define RESIZES(name, old) {name, ALLOC_NEW_BLOCK, {[ALLOC_OLD] = (old), [ALLOC_SIZE] = (old) + 1}}
#define RESIZES_ARRAY(name, old) {name, ALLOC_NEW_BLOCK, {[ALLOC_OLD] = (old), [ALLOC_COUNT] = (old) + 1, [ALLOC_SIZE] = (old) + 2}}
#define OPERATOR(name) {name, ALLOC_OPERATOR, {[ALLOC_SIZE] = 1}}
// clang-format on

/* One way in which an allocator's functions may be named. A marker may begin with "*", for whatever
 * prefix it was built with. That then also goes before `prefix` and `witness`. */
struct allocator_naming {
    const char *marker;  /* a symbol that only it defines */
    const char *prefix;  /* of its copy of the standard names, and of `own` */
    const char *witness; /* a second symbol, where another's name may end like the marker */
};

enum found_function {
    FOUND_MARKER,
    FOUND_MALLOC,
    FOUND_FREE,
    FOUND_REALLOC,
    FOUND_ALIGNED,
    FOUND_FUNCTIONS,
};

/* Those without a name are not in the file. */
struct stripped_functions {
    struct elf_symbol items[FOUND_FUNCTIONS];
};

/* Each list ends in an empty entry. */
struct allocator {
    const char *name;
    const struct allocator_naming *namings;
    /* Frees come first, so that they are live before the allocations are. */
    const struct entry_point *own;
    /* Patterns for "_NAME_", of functions that seem to allocate or free and need no probe. */
    const char *const *harmless;
    const struct memory_owner *owner; /* tells its memory without a walk; may be NULL */
    const char *library;              /* how the name of a library that holds nothing else begins */
    const char *signature;            /* text that gives it away in a stripped program */
    const char *stripped;             /* what to call it then */
    /* Optional: whether those two functions are its own, and all others that matter are found. */
    bool (*find_stripped)(const struct elf_file *file, uint64_t malloc_vaddr, uint64_t free_vaddr,
                          struct stripped_functions *found);
    bool is_c_library;   /* so it has no C++ operators, and any other allocator replaces it */
    bool maps_only_heap; /* of a C library: all its private anonymous mappings are the heap's */
    bool break_is_fixed; /* its brk and sbrk only ever fail */
    struct traits traits;
};

/* Notes the exported functions under `prefix` that seem to allocate or free and have no request. */
void find_unlisted(struct elf_file *file, const struct allocator *allocator, const char *prefix,
                   struct file_allocators *found);
