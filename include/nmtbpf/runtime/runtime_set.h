/* The JIT runtimes of one process, and the code map that they share. Calls come one at a time,
 * except for the three that say otherwise. */
#pragma once

#include "nmtbpf/runtime/runtime.h"

struct runtime_set;

struct runtime_set *runtime_set_create(const struct target *target, bool by_instruction);
/* Closes the adapters and lets go of the target. Names can still be asked for. */
void runtime_set_stop(struct runtime_set *set);
void runtime_set_destroy(struct runtime_set *set);
const struct code_map *runtime_set_code(const struct runtime_set *set);

/* These three touch no code and no name, and may run beside the rest. */

/* Tells of a loaded file, which is not kept. True if it is a new one, and has a runtime that is
 * understood. Not beside itself or runtime_set_stop. */
bool runtime_set_add_module(struct runtime_set *set, const struct runtime_module *module);
/* Whether a runtime has yet to initialise itself. */
bool runtime_set_is_starting(const struct runtime_set *set);
struct jit_layout runtime_set_layout(const struct runtime_set *set);

/* Starts the adapters whose runtimes are ready. True if there were any: the layout is then new. */
bool runtime_set_start(struct runtime_set *set);

/* Events come in batches, each handed over after all of its events have happened. */
void runtime_set_handle(struct runtime_set *set, const struct jit_event *events, size_t count);
/* The next scan will trust nothing that it knows. */
void runtime_set_events_lost(struct runtime_set *set);

/* Reads code from memory: whatever predates the probes, escapes them or died unannounced. Paced by
 * its cost unless `fresh`. Hand over the events that came meanwhile, then find the names. */
void runtime_set_scan(struct runtime_set *set, bool fresh);
void runtime_set_find_names(struct runtime_set *set, bool fresh);

/* Executable memory that is neither a named file's nor a thread's stack. */
struct jit_mapping {
    uint64_t start, end, resident;
    const char *module; /* the one that mapped it; NULL if unknown */
    bool shared;
};

struct jit_mapping_list {
    VEC(struct jit_mapping) mappings; /* by address */
};

/* All of them. Each that no adapter accounts for becomes one entry, named after its module. */
void runtime_set_mappings(struct runtime_set *set, const struct jit_mapping_list *list);

/* Whether an adapter has a name for this token or return address. */
bool runtime_set_knows(const struct runtime_set *set, uint64_t entry);
/* The frames for a token or a return address: at least one. They last as long as the set. */
size_t runtime_set_resolve(struct runtime_set *set, uint64_t entry, const struct frame **frames);
/* Sets report->target.runtime and adds warnings. Returns report->jit, NULL without a JIT. */
struct jit_summary *runtime_set_report(const struct runtime_set *set, struct report *report);
