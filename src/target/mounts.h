/* Which file systems may stall, and which have. Shared by targets and their files. */
#pragma once

#include "file_call.h"

#include <stdbool.h>

struct mounts;

struct mount {
    dev_t device; /* the same for every mount of one file system */
    bool local;   /* its calls wait for nothing but memory and disks */
};

struct mounts *mounts_create(void);
struct mounts *mounts_share(struct mounts *mounts);
void mounts_release(struct mounts *mounts);

/* Where an open file is, learnt without asking its file system. `pid` has that mount, unless nmtbpf
 * has. `*inode` is the kernel's own number for the file. */
struct mount mounts_locate(struct mounts *mounts, pid_t pid, int fd, uint64_t *inode);
/* Makes a call on `fd`, which is the file `name`: at once if the mount is local, not at all if it
 * has stalled, and otherwise through `*helper`. */
ssize_t mounts_call(struct mounts *mounts, struct mount mount, const char *name, int *helper,
                    int fd, const struct file_call *call, void *buffer);
/* An O_PATH descriptor for `path` below `folder`, as process `pid` has them mounted. */
int mounts_look_up(struct mounts *mounts, pid_t pid, int folder, const char *path,
                   uint64_t resolve);

const char *mounts_warning(struct mounts *mounts, size_t index);
