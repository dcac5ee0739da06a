/* The pointers that a process has left with the kernel. */
#pragma once

#include "effort.h"

struct kernel_roots {
    VEC(uint64_t) words; /* the data of its epolls' entries */
    bool has_hidden;     /* an io_uring has requests, whose data cannot be read */
};

/* An epoll's users wait while it is listed, so this is for when nothing else reaches a block. */
struct kernel_roots kernel_roots_read(const struct target *target, struct effort *effort);
