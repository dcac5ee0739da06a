/* Finds the owners of anonymous memory that no probe saw being mapped: thread stacks, jemalloc,
 * musl, CPython, V8 and Go. Each range comes from the owner's own structures, checked against
 * themselves; none from its size, its place or its neighbours. No page of the target is faulted in.
 */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/target/target.h"

struct survey_module {
    struct elf_file *file;
    uint64_t bias;
    const char *name;
    const char *allocator;    /* the one that the file holds, or NULL */
    bool has_nameless_malloc; /* one without the symbols that would tell which it is */
};

struct survey_modules {
    VEC(struct survey_module) modules;
};

struct owned_range {
    uint64_t start, end;
    const char *category; /* NULL for the allocator that serves malloc */
    int64_t read_ns;
    /* The category says more than the module that mapped the range, so it holds even where a probe
     * has seen that. */
    bool overrides;
    bool standing; /* as in struct runtime_region */
};

struct owned_ranges {
    VEC(struct owned_range) ranges;
};

/* What has been found in one process so far. */
struct survey;

struct survey *survey_create(void);
void survey_destroy(struct survey *survey);

/* Asks the owners again: each one unless it was asked too recently for what that cost, or all of
 * them if `fresh`. `vmas` are from smaps. Adds all that is known to `out`. */
void survey_run(struct survey *survey, const struct target *target, const struct vma_list *vmas,
                const struct survey_modules *modules, bool fresh, struct owned_ranges *out);
