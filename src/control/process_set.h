/* The tracked processes, and the threads that work for each. One of them is the root, which the
 * report is about; the others are its children. Nothing here waits for those threads, apart from
 * process_set_pause. For the main thread alone. */
#pragma once

#include "reporter.h"

/* For processes that have ended, and whose accounts are not closed yet. */
#define SPARE_SLOTS 16

struct process_set_options {
    struct run_context run;
    struct collect_settings collect;
    const struct tracker_options *tracker;
    struct event_queues *queues;
    struct reporter *reporter;
    int wake_fd;
};

struct process_set;
struct process;

struct process_handlers {
    void *context;
    /* Its first image has been read, and its probes are live unless `err` says why not. */
    void (*on_started)(void *context, struct process *process, const struct error *err);
    /* What a thread was held for has been done. */
    void (*on_done)(void *context, pid_t tid);
};

int process_set_create(const struct process_set_options *options, struct process_handlers handlers,
                       struct process_set **out, struct error *err);
/* Once it is empty. Accepts NULL. */
void process_set_destroy(struct process_set *set);

struct process_start {
    pid_t pid;
    bool held; /* before its first instruction, until on_done */
    bool is_root;
    struct process *replaces; /* whose figures are dropped; or NULL */
    bool keeps_links;         /* of that one */
    bool is_newborn;          /* though it is not held */
};

int process_set_start(struct process_set *set, struct process_start start, struct error *err);
/* Whether one more leaves a slot for an exec. */
bool process_set_has_slot(const struct process_set *set);
/* How many the loader has yet to answer for. */
size_t process_set_starting_count(const struct process_set *set);
/* Takes the answers of the other threads. */
void process_set_serve(struct process_set *set);
/* Readable when one has exited. */
int process_set_fd(const struct process_set *set);
/* The epoch of such a one, or 0. BPF has usually told of it by now. */
uint32_t process_set_next_exited(const struct process_set *set);
void process_set_end_all(struct process_set *set);
/* Whether every process has ended, and its last report has been made. */
bool process_set_is_empty(const struct process_set *set);
/* Takes all probes away and returns once they are gone, or puts them back. The gap is a loss. */
void process_set_pause(struct process_set *set, bool paused);

/* These find no process that has been ended. */
struct process *process_set_root(const struct process_set *set);
struct process *process_set_find(const struct process_set *set, pid_t pid);
struct process *process_set_find_epoch(const struct process_set *set, uint32_t epoch);

const struct subject *process_subject(const struct process *process);
/* NULL until it has started. */
const struct image *process_image(const struct process *process);

/* Has its libraries looked at, or its memory scanned a last time; `tid` is held for that, or 0. */
void process_load_libraries(struct process *process, pid_t tid, uint64_t code_bytes);
void process_scan_at_exit(struct process *process, pid_t tid);
void process_note_unseen_start(struct process *process, int64_t unseen_ms);
void process_move_anchor(struct process *process);
void process_note_untracked_child(struct process *process, bool shares_memory);
/* Ends it. `exit` is NULL if BPF has not told of that. */
void process_note_exit(struct process *process, const struct event *exit);
void process_end(struct process *process, enum account_ending ending);
