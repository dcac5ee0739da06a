/* The JIT runtimes of one process, and the code map that they share. One call at a time. */
#pragma once

#include "nmtbpf/runtime/runtime.h"

struct runtime_set;

/* Holds the frames that sets give out, which a report may show after their process has gone. */
struct frame_store {
    struct string_pool strings;
    struct arena arena;
};

/* The categories that a module's runtime gives to malloc blocks, by their numbers. */
struct runtime_tags {
    const char *names[RUNTIME_MAX_TAGS];
    size_t count;
};

/* `target` and `store` outlast the set. */
struct runtime_set *runtime_set_create(const struct target *target, struct frame_store *store);
void runtime_set_destroy(struct runtime_set *set);
/* Before any module is added. */
void runtime_set_by_instruction(struct runtime_set *set, bool wanted);
const struct code_map *runtime_set_code(const struct runtime_set *set);

/* Tells of a loaded file, which is not kept. `probed`: all of runtime_find_probes are in place. */
struct runtime_tags runtime_set_add_module(struct runtime_set *set, struct elf_file *file,
                                           uint64_t bias, const char *name, bool probed);
/* Puts the ids of those categories in the layout. */
void runtime_set_tag_categories(struct runtime_set *set, const uint16_t ids[RUNTIME_MAX_TAGS]);
/* Whether any module is a runtime's, and whether one of those has yet to initialise itself. */
bool runtime_set_has_adapters(const struct runtime_set *set);
bool runtime_set_is_starting(const struct runtime_set *set);
/* Starts the adapters whose runtimes are ready. Returns the layout if that changed it. */
const struct jit_layout *runtime_set_start(struct runtime_set *set);

/* Events come in batches, each handed over after all of its events have happened. */
void runtime_set_handle(struct runtime_set *set, const struct jit_event *events, size_t count);
/* The next scan will trust nothing that it knows. */
void runtime_set_events_lost(struct runtime_set *set);

/* Reads code from memory: whatever predates the probes, escapes them or died unannounced. Paced by
 * its cost unless `fresh`. Hand over the events that came meanwhile, then find the names. */
void runtime_set_scan(struct runtime_set *set, bool fresh);
void runtime_set_find_names(struct runtime_set *set, bool fresh);

/* Executable anonymous memory, other than a thread's stack. */
struct jit_mapping {
    uint64_t start, end, resident;
    const char *module; /* the one that mapped it; NULL if unknown */
};

struct jit_mapping_list {
    VEC(struct jit_mapping) mappings; /* by address */
};

/* All of them. Each that no adapter accounts for becomes one entry, named after its module. */
void runtime_set_mappings(struct runtime_set *set, const struct jit_mapping_list *list);

/* Whether an adapter has a name for this token or return address. */
bool runtime_set_knows(const struct runtime_set *set, uint64_t entry);
/* The frames for a token or a return address: at least one. */
size_t runtime_set_resolve(struct runtime_set *set, uint64_t entry, const struct frame **frames);
/* Sets report->target.runtime and adds warnings. Returns report->jit, NULL without a JIT. */
struct jit_summary *runtime_set_report(const struct runtime_set *set, struct report *report);
