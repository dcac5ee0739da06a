/* CPython serves objects of up to 512 bytes from arenas that it maps itself, and lists those in one
 * array for each interpreter that has its own. An arena is cut into pools, each with blocks of one
 * size. */
#pragma once

#include "../walk.h"

#include "nmtbpf/owner/owner.h"

#define PYMALLOC_GRAIN 16

/* CPython's arena_object. */
struct arena_entry {
    uint64_t address;   /* 0 in an unused entry */
    uint64_t next_pool; /* those from here on have never been used */
    uint32_t free_pools, pools;
    uint64_t first_free_pool, next, previous;
};

struct pool_header {
    uint32_t used, padding;
    uint64_t free_block, next, previous;
    uint32_t arena_index, size_class;
    uint32_t next_offset, last_offset; /* of the first block never used, and the last that fits */
};

/* What is known of a file that holds CPython. All are addresses, or 0. */
struct pymalloc_roots {
    struct heap_range data;
    uint64_t runtime;    /* _PyRuntime */
    uint64_t pool_lists; /* for each size, the pools that have room */
    uint64_t array_slot; /* the variable that points to the main interpreter's array */
};

struct pymalloc_arena {
    struct arena_entry entry;
    uint64_t entry_address, size;
    uint32_t index;
};

struct pymalloc_arenas {
    VEC(struct pymalloc_arena) all;
    uint64_t pool_bytes; /* 0 if no pool is in use */
};

uint64_t pymalloc_find_runtime(struct elf_file *file, uint64_t bias);
/* Checks the roots, or finds them. The list is for the caller to free. */
struct pymalloc_arenas pymalloc_list_arenas(struct reader *reader, struct pymalloc_roots *roots);
/* The size of its blocks, or 0 if it is no header of such a pool. */
uint64_t pool_block_size(const struct pool_header *pool, uint64_t pool_bytes);

extern const struct memory_owner pymalloc_owner;
