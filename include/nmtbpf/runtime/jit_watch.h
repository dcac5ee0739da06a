/* Follows the JIT code of tracked processes: its names, its size and its perf map. Functions may be
 * called from any thread, and none waits for the work of another process. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/model/report.h"
#include "nmtbpf/runtime/runtime_set.h"
#include "nmtbpf/target/target.h"

struct bpf_object;

/* One for a tracker: it sorts the JIT probes' events to their processes. */
struct jit_hub;

/* `object` is loaded, and outlasts the hub. */
int jit_hub_create(struct bpf_object *object, struct jit_hub **out, struct error *err);
/* After its watches. Accepts NULL. */
void jit_hub_destroy(struct jit_hub *hub);

/* One for each program that a process runs: an exec ends it. */
struct jit_watch;

struct jit_watch_options {
    uint32_t epoch;            /* the number by which BPF knows the process */
    const char *perf_map_path; /* NULL: /tmp/perf-PID.map */
    bool no_perf_map, by_instruction;
    /* The id of the process's category of that name, which is added if need be; 0 if there is no
     * room. Called from jit_watch_add_module. */
    uint16_t (*find_category)(void *context, const char *name);
    void *context;
};

/* Has no thread, descriptor or kernel entry until a runtime is found. `target` and the hub last
 * until it is stopped. */
struct jit_watch *jit_watch_create(struct jit_hub *hub, const struct target *target,
                                   const struct jit_watch_options *options);
/* Closes all that it has open. Only jit_watch_resolve may follow, or be under way. The perf map
 * stays. */
void jit_watch_stop(struct jit_watch *watch);
/* Stops it if need be. Accepts NULL. */
void jit_watch_destroy(struct jit_watch *watch);

/* Tells of a loaded file, before its probes are attached; they are in `plan`. It waits for no
 * scan, write or name. One call at a time. */
void jit_watch_add_module(struct jit_watch *watch, struct elf_file *file, uint64_t bias,
                          const char *name, const struct probe_plan *plan);

/* Brings the figures and the perf map up to date; for a worker, since it reads the target. Scans
 * of the runtime's memory are paced by their cost unless `fresh`: set that for a requested report
 * and for the last one. Harmless once the process has exited. */
void jit_watch_refresh(struct jit_watch *watch, const struct jit_mapping_list *mappings,
                       bool fresh);

/* Sets report->jit and report->target.runtime, and adds warnings and losses. None of that points
 * into the watch. */
void jit_watch_report(struct jit_watch *watch, struct report *report);

/* Whether the file where the target would write its own map is the one that nmtbpf keeps. */
bool jit_watch_owns_map(struct jit_watch *watch);

/* The frames for a stack entry that is in no file (an address, or a JIT_FRAME_TOKEN), innermost
 * first: at least one, and more where calls were inlined. They last as long as the watch. `named`
 * says whether they are more than the name of a mapping. */
size_t jit_watch_resolve(struct jit_watch *watch, uint64_t entry, const struct frame **frames,
                         bool *named);
