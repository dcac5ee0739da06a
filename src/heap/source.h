/* Where a heap's bytes come from: a process, a file, or a buffer in a test. */
#pragma once

#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/target/opener.h"

struct heap_source {
    void *context;
    const struct vma_list *maps;
    bool is_file;
    /* Each as its namesake in target.h, but for pages of HEAP_PAGE_BYTES. */
    ssize_t (*read_some)(void *context, uint64_t address, void *buffer, size_t size);
    int (*page_states)(void *context, uint64_t start, size_t pages, uint8_t *states);
    uint64_t (*next_present)(void *context, uint64_t start, uint64_t end);
    /* Gives NULL for a file that cannot be read, and may itself be NULL. */
    struct target_file *(*open_mapped)(void *context, const struct vma *vma);
    bool (*runs_file)(void *context, const struct target_file *file); /* NULL without a process */
    int (*read_maps)(void *context, struct vma_list *maps);           /* anew; likewise */
    uint64_t page_bytes; /* the kernel's, if they are larger than those */
};

static inline uint64_t heap_source_page_bytes(const struct heap_source *source)
{
    return MAX(source->page_bytes, HEAP_PAGE_BYTES);
}

/* Turns the states of the kernel's pages, which come first, into `count` of HEAP_PAGE_BYTES. */
void heap_expand_states(uint8_t *states, size_t count, uint64_t page_bytes);

struct heap_source heap_source_of_process(const struct target *target, const struct vma_list *maps);

/* The pages of a process that is exiting look absent, so ask this after reading them. */
bool process_has_memory(const struct target *target);

/* A file as one mapping at address 0, whose holes are the absent pages. */
struct heap_file {
    struct target_file *source;
    struct vma_list maps;
};

int heap_file_open(struct heap_file *file, const char *path, struct error *err);
void heap_file_close(struct heap_file *file);
struct heap_source heap_source_of_file(struct heap_file *file);
