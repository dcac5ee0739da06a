#pragma once

#include "nmtbpf/target/target.h"

struct target {
    pid_t pid;
    int pidfd, proc_fd, root_fd;
    /* The frames of the kernel's shared zero pages; 0 where they cannot be seen. */
    uint64_t zero_frame, huge_zero_frame;
};

void target_find_zero_frames(struct target *target);
/* Opens for reading what the O_PATH descriptor stands for, if it is a regular file. Takes it. */
int reopen_regular(int path_fd);
