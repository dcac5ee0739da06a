/* Follows the JIT code of tracked processes: its names, its size and its perf map.
 * Every function may be called from any thread. */
#pragma once

#include "nmtbpf/elf_file.h"
#include "nmtbpf/report.h"
#include "nmtbpf/runtime.h"
#include "nmtbpf/target.h"

struct bpf_object;

/* One for a tracker: it reads the JIT probes' events, on a thread of its own. */
struct jit_hub;

/* `object` is loaded, and outlasts the hub. */
int jit_hub_create(struct bpf_object *object, struct jit_hub **out, struct error *err);
/* After its watches. Accepts NULL. */
void jit_hub_destroy(struct jit_hub *hub);

/* One for each program that a process runs: an exec ends it. */
struct jit_watch;

struct jit_watch_options {
    uint32_t process;          /* the number by which BPF knows the process */
    const char *perf_map_path; /* NULL: /tmp/perf-PID.map */
    bool no_perf_map;
};

/* `target` outlasts the watch. */
struct jit_watch *jit_watch_create(struct jit_hub *hub, const struct target *target,
                                   const struct jit_watch_options *options);
/* Ends the frames that it gave out; the perf map stays. Accepts NULL. */
void jit_watch_destroy(struct jit_watch *watch);

/* Tells of a loaded file, which is not kept. Returns how many probes to place in it. */
size_t jit_watch_add_module(struct jit_watch *watch, struct elf_file *file, uint64_t bias,
                            const char *path, struct runtime_probe probes[RUNTIME_MAX_PROBES]);
/* One of those could not be placed. New code is then found by scanning, and the report says so. */
void jit_watch_probe_failed(struct jit_watch *watch, const struct runtime_probe *probe);

/* Executable anonymous memory, other than a thread's stack. */
struct jit_mapping {
    uint64_t start, end, resident;
    const char *module; /* the one that mapped it; NULL if unknown */
};

/* Brings the figures and the perf map up to date; for a worker, since it reads the target. Scans
 * of the runtime's memory are paced by their cost unless `fresh`: set that for a requested report
 * and for the last one. `mappings` are by address. Harmless once the process has exited. */
void jit_watch_refresh(struct jit_watch *watch, const struct jit_mapping *mappings, size_t count,
                       bool fresh);

/* Sets report->jit and report->target.runtime, and adds warnings and losses. */
void jit_watch_report(struct jit_watch *watch, struct report *report);

/* Whether an address is reserved for code. That is `Code`, like every jit_mapping. */
bool jit_watch_is_code(struct jit_watch *watch, uint64_t address);

/* The frames for a stack entry that is in no file (an address, or a JIT_FRAME_TOKEN), innermost
 * first: at least one, and more where calls were inlined. They last as long as the watch. */
size_t jit_watch_resolve(struct jit_watch *watch, uint64_t entry, const struct frame **frames);
