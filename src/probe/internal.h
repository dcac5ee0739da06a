#pragma once

#include "nmtbpf/probe/probes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>

/* Declared again, since clang's analyser takes it that no function of a system header frees. */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *s);

#include "probes.skel.h"

/* Linux 6.6 added this; libbpf 1.1 does not know it. */
#define ATTACH_UPROBE_MULTI 48

#define IDLE_FAMILY "idle"

struct multi_link {
    int program_fd;
    const char *path;
    const uint64_t *offsets, *cookies;
    uint32_t count;
    pid_t pid;
};

/* A system call that is finished even if nmtbpf is killed meanwhile. */
struct shielded_call {
    long number, arguments[3];
    bool needs_previous; /* it fails with that one, and is then not made */
    int result;          /* or -errno */
};

void shielded_in_turn(struct shielded_call *calls, size_t count);
/* All at once, since each may wait long. */
void shielded_close(const int *fds, size_t count);

/* Returns the link's descriptor or -errno. */
int multi_link_create(const struct multi_link *link);

/* Runs an iterator over one process. Returns the descriptor to read from, or -errno. */
int open_iterator(const struct bpf_program *program, pid_t pid);

/* For libbpf_set_print. */
int print_when_debugging(enum libbpf_print_level level, const char *format, va_list args);

struct probes {
    struct probes_bpf *bpf;
    pthread_mutex_t loading;     /* of the next two */
    struct probes_bpf *classic;  /* see classic_programs */
    struct probes_bpf *syscalls; /* see syscalls.c */
    struct probes_options options;
    struct ring_buffer *ring;
    event_handler handle_event; /* during probes_consume_events */
    void *event_context;

    struct process_state *states; /* mapped from the kernel */
    size_t states_bytes;
    _Atomic uint32_t *slot_epochs; /* 0 for a free slot */
    uint32_t last_epoch;
    _Atomic uint64_t dead_blocks; /* of processes that are gone */

    /* The hash maps of blocks. */
    int table_fds[SPILL_TABLE];
    _Atomic uint32_t table_count, table_blocks; /* the latter is what they can hold together */
    pthread_t grower;
    bool has_grower;

    pthread_mutex_t lock;
    pthread_cond_t job_done;
    size_t background_tasks;
};

/* Runs `work` on a thread of its own, or here if none can be had. Frees `argument` afterwards.
 * `tasks` is how many threads and processes it keeps busy. */
void run_in_background(struct probes *probes, void (*work)(void *argument), void *argument,
                       size_t tasks);

/* Loads the programs again on the same maps: all, or `only` one. NULL, with errno set, on failure.
 */
struct probes_bpf *load_copy(const struct probes *probes, const char *only);

/* A program is loaded for one kind of link. Where that is multi-links, this loads a second copy for
 * classic ones, on the same maps, when first asked. NULL, with errno set, if that fails. */
const struct bpf_object *classic_programs(struct probes *probes);

/* Returns false to stop, which makes the walk give -ECANCELED. */
typedef bool (*entry_visitor)(void *context, const void *key, const void *value);
int for_each_in_hash(int map, size_t key_size, size_t value_size, entry_visitor visit,
                     void *context);
int for_each_in_trie(int map, size_t value_size, entry_visitor visit, void *context);
/* Reads and deletes it, in either kind of map. False if it is not there. */
bool take_entry(int map, const struct table_key *key, void *value);
bool epoch_is_alive(const struct probes *probes, uint64_t epoch);

void block_tables_start(struct probes *probes);
/* When the probes have asked. It works in the background. */
void block_tables_grow(struct probes *probes);
void block_tables_release(struct probes *probes);

void blocks_forget_process(struct probes *probes, const struct tracked_process *process);
void sites_forget_process(struct probes *probes, const struct tracked_process *process);
/* Deletes a dead process's sites, and the blocks of all dead ones when that is due. */
void tables_forget_process(struct probes *probes, const struct tracked_process *process);
