/* glibc's malloc on a 64-bit machine, recognised by its shape: no symbol or version is needed. */
#pragma once

#include "../walk.h"

#define CHUNK_HEADER 16 /* the previous chunk's size if that one is free, then its own */
#define CHUNK_SIZE_FIELD 8
#define CHUNK_MIN 32
#define CHUNK_PREVIOUS_IN_USE 1
#define CHUNK_MMAPPED 2
#define CHUNK_FLAGS 7

/* The reservation, and the alignment, of each heap of a thread arena. */
#define THREAD_HEAP_BYTES (64ULL << 20)
#define TCACHE_MIN_CHUNK 0x250
#define FASTBIN_COUNT 10
#define BIN_COUNT 127

extern const struct heap_walker glibc_walker;

/* Where the fields of struct malloc_state are. */
struct arena_layout {
    uint32_t bins;
    uint32_t fastbins; /* 0 where there are none */
};

struct glibc_arena {
    uint64_t address, top, system_bytes;
    uint64_t fingerprint; /* of the whole structure, to see whether it changed */
};

/* A stretch of chunks: the main heap, or one heap of a thread arena. */
struct glibc_span {
    uint64_t start, first_chunk, end;
    size_t arena; /* an index; 0 is the main arena */
    bool has_top; /* otherwise it ends in fenceposts */
};

struct mmapped_chunk {
    struct heap_range mapping; /* first, for compare_ranges */
    uint64_t header;           /* the last one on its first page */
};

struct glibc_heap {
    struct walk *walk;
    struct heap_draft draft; /* its first tallies are those of the spans, in the same order */
    const struct arena_layout *layout;
    uint64_t main_arena;
    const struct vma *data;   /* the mapping that holds it */
    uint64_t mmapped_counter; /* the address of glibc's sum of mmapped chunks; 0 if not found */
    VEC(struct glibc_arena) arenas;
    VEC(struct glibc_span) spans; /* by address */
    VEC(uint64_t) tcaches;        /* chunks that may be a thread's cache */
    VEC(struct mmapped_chunk) mmapped;
    uint64_t unlocated_bytes; /* in glibc's sums, and in no span or chunk that was found */
};

enum glibc_presence {
    GLIBC_ABSENT, /* another C library, or a malloc that has never been called */
    GLIBC_FOUND,
    GLIBC_UNKNOWN_LAYOUT,
};

/* arenas.c */
enum glibc_presence glibc_find_main_arena(struct glibc_heap *heap);
/* Fills `arenas` and `spans`. What the spans miss of an arena's memory is counted as unwalked. */
void glibc_list_spans(struct glibc_heap *heap);
bool glibc_read_arena(struct glibc_heap *heap, uint64_t address, struct glibc_arena *arena);
const struct glibc_span *glibc_span_at(const struct glibc_heap *heap, uint64_t address);

/* caches.c */
void glibc_note_tcache(struct glibc_heap *heap, uint64_t chunk, uint64_t size);
/* Recounts as free the chunks in fastbins and tcaches, which look used to their neighbours. */
void glibc_free_cached(struct glibc_heap *heap);

/* mmapped.c */
void glibc_add_mmapped(struct glibc_heap *heap);
