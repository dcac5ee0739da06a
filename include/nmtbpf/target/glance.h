/* What /proc tells of a process that has not been opened: cheap enough for all of a host's.
 * `proc_fd` is /proc itself. None of it changes anything in the process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The kernel's counters, in bytes. All are 0 for a process without memory. */
struct glance_sizes {
    int64_t mapped, resident, anonymous, code, data_and_stack;
};

/* Gives a descriptor that stays with this process if its pid is reused, or -errno. */
int glance_open(int proc_fd, pid_t pid);
/* Returns 0, or -errno: -ESRCH once the process has been reaped. */
int glance_sizes(int fd, struct glance_sizes *sizes);

struct glance_status {
    char name[64]; /* clean */
    pid_t parent;
    uid_t uid;
    bool is_zombie;
    pid_t live_thread; /* whose files tell of its memory; 0 if it has none */
    struct glance_sizes sizes;
    int64_t peak_resident_bytes, swap_bytes, stack_bytes;
};

/* Returns 0 or -errno. */
int glance_status(int proc_fd, pid_t pid, struct glance_status *status);
/* A small file of the process's folder, for the caller to free; or NULL. Not `stat`, which waits
 * for an exec, nor any that takes the lock on the mappings. */
char *glance_file(int proc_fd, pid_t pid, const char *name);
/* The number that follows `label` in such a file, or -1. */
int64_t glance_number(const char *text, const char *label);

/* Numbered as in proc(5). */
enum stat_field {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_START_TIME = 22,
    STAT_RESIDENT_PAGES = 24,
    STAT_ARGUMENTS_START = 48,
    STAT_ARGUMENTS_END = 49,
};

/* Of the text of a `stat` file. 0 if it is missing. */
uint64_t glance_stat_field(const char *stat, enum stat_field number);
/* Likewise: when the process started, after the boot and to a clock tick. */
int64_t glance_started_ms(const char *stat);
int64_t glance_age_ms(int64_t started_ms);

/* The start of the command line, on one line and clean, for the caller to free. NULL if there is
 * none, or if it may be in swap. This alone may wait for the process, for any length of time. */
char *glance_command(int proc_fd, pid_t pid);
