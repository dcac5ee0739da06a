/* The loaded BPF programs and their maps. Functions may be called from any thread, but one at a
 * time for those that add and release a process, for one process's code, and for one link_set. */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/probe/kernel_features.h"
#include "nmtbpf/probe/probe_plan.h"

#include <sys/types.h>

#define PROBES_MAX_SITES MAX_SITES_WITH_FRAMES
#define PROBES_MAX_MODULES (FRAME_FIRST_MARK - 1)

struct probes_options {
    struct kernel_features features;
    uint32_t depth, max_blocks, max_processes;
    bool has_frame_rules;
    const struct glob_rule *thread_rules;
    size_t thread_rule_count;
};

struct probes;
struct bpf_object;

int probes_create(const struct probes_options *options, struct probes **out, struct error *err);
/* Waits until every link is gone. Accepts NULL. */
void probes_destroy(struct probes *probes);

struct bpf_object *probes_object(const struct probes *probes);
/* The now_ns from which a block's born_ms counts. */
int64_t probes_started_ns(const struct probes *probes);
bool probes_use_multi_links(const struct probes *probes);

/* Processes */

struct tracked_process {
    pid_t pid;
    uint32_t slot, epoch;
    volatile struct process_state *state;
};

/* Gives the process zeroed counters and a new epoch. -ENOSPC if too many are tracked already. */
int probes_add_process(struct probes *probes, pid_t pid, struct tracked_process *process);
/* Until it is enabled, its probes count nothing. */
void probes_enable(const struct tracked_process *process, bool enabled);
/* Its pid may be another's by now, or be about to. */
void probes_release_pid(struct probes *probes, const struct tracked_process *process);
/* After that: frees its slot and its sites. Its blocks go once enough dead ones have gathered. */
void probes_remove_process(struct probes *probes, const struct tracked_process *process);

/* Links */

struct probe_link {
    int fd;                   /* of a multi-link, or -1 */
    struct bpf_link *classic; /* or NULL */
};

struct link_set {
    VEC(struct probe_link) links;
};

/* Adds the plan's probes in the file `fd` for the process `pid`. They last while its thread
 * `tid` does. On failure the links that were made stay in the set. */
int probes_attach(struct probes *probes, const struct probe_plan *plan, int fd, pid_t pid,
                  pid_t tid, struct link_set *set, struct error *err);

struct link_order {
    const struct probe_plan *plan;
    struct link_set *set;
};

/* The same for several plans in turn, for less. One that fails does not stop the others. */
int probes_attach_all(struct probes *probes, const struct link_order *orders, size_t count, int fd,
                      pid_t pid, pid_t tid, struct error *err);
/* Empties the set. The kernel takes a while over each link, so they close in the background. */
void probes_detach(struct probes *probes, struct link_set *set);
/* Whether all work in the background has ended. */
bool probes_are_settled(struct probes *probes);
void probes_wait_settled(struct probes *probes);
/* A child inherits a multi-link's breakpoints, and pays for them until this removes them. */
void probes_clean_children(struct probes *probes, const struct probe_plan *plan, int fd, pid_t pid);

/* Cost */

/* Of a probe that does nothing, by what the kernel does with the probed instruction. */
struct trap_costs {
    int64_t emulated_ns, stepped_ns;
};

struct probe_cost {
    int64_t hits, ns;
    int64_t detours_ns; /* a part of that */
    int64_t frees;      /* that bursts have seen */
};

/* Takes a few milliseconds, on the main thread. */
int probes_measure_traps(struct probes *probes, struct trap_costs *costs, struct error *err);
/* What the process has spent in probes so far. */
struct probe_cost probes_cost(const struct tracked_process *process,
                              const struct trap_costs *traps);

/* Code */

int probes_load_rows(struct probes *probes, uint16_t module, const struct unwind_table *table);
/* For the functions and modules of interpreters, which have no rows. */
int probes_load_script_rules(struct probes *probes, const struct glob_rule *rules, size_t count);
/* `code` NULL removes the range, which must then be as it was added. */
int probes_set_code(struct probes *probes, const struct tracked_process *process, uint64_t start,
                    uint64_t end, const struct code_range *code);

/* Tables */

typedef void (*site_visitor)(void *context, uint64_t key, const struct site_counters *site);
/* In the order in which they appeared. */
int probes_for_each_site(struct probes *probes, const struct tracked_process *process,
                         site_visitor visit, void *context);
/* The process has at most this many sites. */
size_t probes_site_numbers(const struct tracked_process *process);
/* Hands over a site's frames, once. Returns how many there are. */
size_t probes_take_stack(struct probes *probes, uint64_t site, uint64_t frames[MAX_FRAMES]);

enum block_table {
    ALL_BLOCKS,
    LARGE_BLOCKS,
};

/* Returns false to stop, which makes the listing give -ECANCELED. */
typedef bool (*block_visitor)(void *context, uint64_t address, const struct block *block);
int probes_for_each_block(struct probes *probes, enum block_table table, uint32_t epoch,
                          block_visitor visit, void *context);
bool probes_find_block(struct probes *probes, uint32_t epoch, uint64_t address, struct block *out);

typedef void (*cohort_visitor)(void *context, uint64_t site, uint32_t size_class,
                               const struct cohort_counters *counters);
/* Hands over the samples since the last call. */
void probes_take_cohorts(struct probes *probes, const struct tracked_process *process,
                         cohort_visitor visit, void *context);

/* Deletes, in the background, the process's blocks that were born before its window_ms. */
void probes_retire_blocks(struct probes *probes, const struct tracked_process *process);

/* Events */

typedef void (*event_handler)(void *context, const struct event *event);
/* Readable when events should be consumed. */
int probes_event_fd(const struct probes *probes);
/* Hands over every waiting event. One thread at a time. */
void probes_consume_events(struct probes *probes, event_handler handle, void *context);
