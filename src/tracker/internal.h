/* The tracker runs three threads, so that a slow one never holds up the others.
 *
 *   main       signals, ptrace, libraries and links; it alone adds and removes processes
 *   pump       empties the event ring: applies mapping events, and queues the rest for main
 *   reporter   scans and reports, and calls the listener
 *
 * `reporting` is held for as long as a report or a scan takes. `lock` is held briefly, and is taken
 * second. */
#pragma once

#include "books.h"
#include "modules.h"
#include "nmtbpf/heap/heap_watch.h"
#include "sampler.h"

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/ledger/survey.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/runtime/jit_watch.h"
#include "nmtbpf/symbolize/perf_names.h"
#include "nmtbpf/tracker/tracker.h"

#include <pthread.h>
#include <signal.h>

/* An executable mapping of a file. */
struct code_mapping {
    uint64_t start, end, offset, inode;
    uint64_t bias;
    struct module *module; /* NULL if the file is no ELF file, or cannot be read */
};

/* In the order of attaching, so that no call is entered that cannot be seen to return. */
enum probe_part {
    PART_LASTING, /* the loader and JITs */
    PART_MAPPINGS,
    PART_ALLOCATIONS,
    PART_FREES, /* realloc's entry is among these */
    PROBE_PARTS,
};

/* The probes that one process has in its files. They outlast an exec by its main thread. */
struct attachment {
    VEC(struct module *) modules;
    struct link_set links[PROBE_PARTS];
    bool on[PROBE_PARTS];
    pid_t anchor; /* the thread that the links are tied to; 0 before the first */
};

/* One program in one process: exec ends it and starts another. */
struct process {
    struct tracker *tracker;
    struct target *target;
    struct tracked_process bpf;
    struct jit_watch *jit;
    struct categories *categories;
    struct attachment attachment; /* main alone */
    struct sampler sampler;       /* likewise */
    bool scanned_at_exit;         /* likewise */
    bool from_start;
    int64_t started_ms;
    time_t started_at;

    /* Under `lock`. */
    char *command, *program;
    struct mapping_table *mappings;
    VEC(struct code_mapping) code;
    VEC(struct module *) modules; /* every one that it has had */
    struct report *notes;         /* holds its warnings and the losses that user space counts */
    bool probes_missing;
    int64_t untracked_children;
    bool exited, out_of_memory;
    int wait_status; /* -1 if unknown */
    int64_t kernel_peak_bytes;

    struct estimates *estimates; /* has a lock of its own, which is taken last */

    /* Under `reporting`. */
    struct residency *residency; /* NULL before the first scan */
    int64_t scanned_ms, next_scan_ms;
    struct sampled_peaks peaks;
    struct table stacks; /* from a site's key to its named frames */
    struct perf_names *perf_names;
    struct jit_mapping_list jit_mappings; /* as of the last scan */
    struct leak_detector *leaks;
    struct history_recorder *history;
    struct books *books; /* books.h */
    struct heap_watch *heap_watch;
    struct heap_set *heaps; /* the walk that the last scan used; NULL before the first */
};

struct held_thread {
    pid_t tid;
    int signal;
};

struct launch {
    pid_t pid; /* 0 when attached */
    int go_fd, error_fd;
    bool executed, ended;
    int wait_status;
    bool has_shell, root_is_shell; /* one that was given -c */
    unsigned rival_commands;       /* programs that it ran besides the tracked one */
    VEC(struct held_thread) held;  /* about to stop for a library load */
    VEC(pid_t) forked;             /* children to track once they first stop */
};

struct reporter {
    pthread_t thread;
    pthread_cond_t wake;
    bool running;
    bool ready, requested, stopping; /* under `lock` */
};

struct tracker {
    struct tracker_options options;
    struct rule_set rules;
    struct kernel_features features;
    struct target *first_target; /* until its process is made */
    struct probes *probes;
    struct trap_costs traps;
    struct jit_hub *jit;
    struct module_registry modules;
    struct launch launch;
    struct reporter reporter;

    sigset_t inherited_mask;
    struct sigaction inherited_sigchld;
    int signal_fd, wake_fd, pump_stop_fd;
    pthread_t pump;
    bool pump_running;
    _Atomic bool stop_asked;
    int64_t clean_due_ms, cleaned_ms; /* of forked children; 0 when nothing is due */

    pthread_mutex_t reporting, lock;
    /* Changed under both locks. The first is the target itself. */
    VEC(struct process *) processes;
    VEC(struct event) queue; /* under `lock` */
    /* Under `reporting`. */
    VEC(struct report *) finished_children;
    struct arena stack_arena;            /* reports point into it */
    VEC(struct perf_names *) perf_names; /* of every process so far, since they hold frames */
    VEC(struct categories *) categories; /* likewise */
    VEC(struct jit_watch *) jit_watches; /* likewise */
    struct report *final;                /* once tracking has ended */
};

static inline struct process *tracker_root(const struct tracker *tracker)
{
    return tracker->processes.count ? tracker->processes.items[0] : NULL;
}

/* process.c */

/* Takes `target`, also on failure. Loads its files, attaches its probes and enables them. A process
 * that has replaced `previous` by exec takes its place, and its links unless `links_lost`. */
int process_start(struct tracker *tracker, struct target *target, struct process *previous,
                  bool links_lost, struct error *err);
/* After an exec. */
int process_restart(struct process *process, bool links_lost, struct error *err);
/* Stops counting, and starts to remove its probes. */
void process_stop(struct process *process);
/* Stops it, adds its last report to the finished children, and removes it. */
void process_finish_child(struct process *process);
/* Frees it without touching the kernel's tables. */
void process_destroy(struct process *process);
struct process *process_find(const struct tracker *tracker, pid_t pid);

/* These take `lock`. A warning is given once. */
__attribute__((format(printf, 2, 3))) void process_warn(struct process *process, const char *format,
                                                        ...);
void process_add_loss(struct process *process, const char *cause);
void process_mark_probes_missing(struct process *process);

/* image.c */

/* Brings code ranges and probes in line with the files that are mapped now. `held` says that the
 * process cannot have used a new library yet. */
int image_update(struct process *process, bool held, struct error *err);
void image_forget_code(struct process *process);
void image_list_code(struct process *process, struct loaded_code_list *list);
/* Under `lock`. The one that serves malloc, or NULL. */
const char *image_allocator(const struct process *process);

/* attachment.c: all on main */

/* Gives a module, if it is new, the parts that are on. `held` is as for image_update. */
int attachment_add(struct process *process, struct module *module, bool held, struct error *err);
int attachment_turn_on(struct process *process, enum probe_part part, struct error *err);
void attachment_turn_off(struct process *process, enum probe_part part);
void attachment_turn_all_off(struct process *process);
/* Ties the links to another thread, after theirs has exited. */
void attachment_move_anchor(struct process *process);
/* Takes the breakpoints out of the children that it has forked. */
void attachment_clean_children(const struct process *process);

/* estimates.c and estimate_report.c */

struct estimates *estimates_create(void);
void estimates_destroy(struct estimates *estimates);
/* True from the moment that it leaves exact mode. Its malloc figures are then estimates, and the
 * kernel's tables of blocks hold stale samples. */
bool process_is_sampled(const struct process *process);
/* On main: takes over the exact figures, which have stopped changing. */
void estimates_begin(struct process *process);
/* The kernel's live totals, and its count of allocations. */
struct malloc_counters process_sum_counters(const struct process *process);
/* On main: the target will be slowed until the burst under way ends. */
void estimates_note_slowing(struct process *process);
/* On main, once the burst's probes count no more. */
void estimates_add_burst(struct process *process, const struct burst *burst);
/* What the samples say of the heap's growth so far. */
struct estimator_verdict estimates_verdict(const struct process *process);
/* Under `reporting`, after a scan, in every mode: notes the heap's size, and estimates afresh. */
void estimates_refresh(struct process *process);
/* For a sampled process, in place of the kernel's counters. */
void estimates_read_counters(const struct process *process, struct malloc_counters *total,
                             struct malloc_counters *categories);
/* Under `reporting`, once the report has its categories and sites: gives the mode and its cost, and
 * in an estimated report replaces what the kernel's counters said of the sites. */
void estimates_fill_report(struct process *process, struct report *report);
/* Likewise, once it has the leak detector's findings: adds the estimated ones, or drops those that
 * the heap's size contradicts. */
void estimates_add_findings(struct process *process, struct report *report);

/* events.c */

int events_start_pump(struct tracker *tracker, struct error *err);
void events_stop_pump(struct tracker *tracker);
/* Under `lock`: brings the mapping tables up to date. */
void events_drain(struct tracker *tracker);
/* On main: handles everything that has happened so far. */
void events_handle(struct tracker *tracker);
/* On main: cleans forked children if that is due. Returns when it next is, or INT64_MAX. */
int64_t events_clean_children(struct tracker *tracker);

/* scan.c, snapshot.c and site_list.c: all under `reporting` */

enum scan_effort {
    SCAN_PACED, /* unless the last one was too recent for what it cost */
    SCAN_FRESH,
    SCAN_NONE,
};

void process_scan(struct process *process, enum scan_effort effort);
/* Takes names from a perf map that the target writes. */
void process_read_perf_map(struct process *process);
/* Copies the counters of the total and of every category. */
void process_read_counters(const struct process *process, struct malloc_counters *total,
                           struct malloc_counters *categories);
struct report *process_report(struct process *process, bool with_names);
/* The target's report, with those of its children under --follow. */
struct report *tracker_report(struct tracker *tracker, enum scan_effort effort, bool to_save);
void site_list_fill(struct process *process, const struct mapping_list *mappings,
                    struct report *report);
/* A site_namer, whose context is the process. */
void site_list_name(struct site *site, void *context);

/* heaps.c: likewise */

void heaps_start(struct process *process);
/* Takes the latest walk, or for SCAN_FRESH makes one. */
void heaps_refresh(struct process *process, enum scan_effort effort);
/* Whether its ranges cover all the memory of the allocator that serves malloc. */
bool heaps_cover_allocator(struct process *process);
/* The report has its sites. */
void heaps_fill_report(struct process *process, struct report *report);

/* reporter.c */

int reporter_start(struct tracker *tracker, struct error *err);
void reporter_set_ready(struct tracker *tracker);
void reporter_stop(struct tracker *tracker);

/* launch.c, tracees.c and shell.c */

long launch_ptrace_options(bool with_children);
/* Forks the command, which then waits for launch_release. */
int launch_fork(struct tracker *tracker, struct error *err);
int launch_release(struct launch *launch, struct error *err);
/* Ends a command that has not run an instruction of its own. */
void launch_abort(struct launch *launch);
/* Once it has ended: the status as a shell gives it. Explains a failure to start. */
int launch_status(const struct tracker *tracker);
void launch_destroy(struct launch *launch);
/* Serves the threads that have stopped under ptrace. Returns 1 if more are waiting. */
int tracees_serve(struct tracker *tracker, struct error *err);
/* The root process has begun a program, and is held. */
void shell_note_program(struct process *root);
/* An untracked process has begun a program, and is held. Returns whether it has become the root. */
bool shell_adopt_command(struct tracker *tracker, pid_t pid);
