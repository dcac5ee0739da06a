#pragma once

#include "nmtbpf/target/target.h"

struct target {
    pid_t pid;
    int pidfd, proc_fd, root_fd;
    struct mounts *mounts;
    /* Of the program's file when the process was opened; 0 if that could not be found. */
    uint64_t program_device, program_inode;
    /* The frames of the kernel's shared zero pages; 0 where they cannot be seen. */
    uint64_t zero_frame, huge_zero_frame;
    struct view_keeper *views;
};

void target_find_zero_frames(struct target *target);
/* `name` under a thread that still has the process's memory, relative to proc_fd. */
char *target_live_name(const struct target *target, const char *name);
