/* The system calls that may wait for a file system, made either here or in a helper process. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define FILE_CALL_MAX_BYTES (64 << 10)

enum file_operation {
    FILE_LOOK_UP, /* the path in the buffer, below the descriptor; gives an O_PATH descriptor */
    FILE_STAT,
    FILE_PING, /* a question that no cache answers */
    /* These first make an O_PATH descriptor readable, in place. */
    FILE_READ,
    FILE_NEXT_DATA,
};

struct file_call {
    enum file_operation operation;
    uint64_t offset, size;
    uint64_t resolve;     /* RESOLVE_* */
    uint64_t lease_inode; /* as /proc/locks numbers the file; 0 if it cannot have a write lease */
};

/* Returns the result or -errno. */
ssize_t file_call_make(int fd, const struct file_call *call, void *buffer);
/* Opens what the descriptor stands for anew, with these flags and under the same number. */
int file_reopen(int fd, int flags);

/* The same in a helper, with a buffer of at most FILE_CALL_MAX_BYTES. `*helper` is the socket to
 * the one that serves `fd`, or -1; closing it ends the helper. After -ETIMEDOUT it is good for no
 * more calls, and becomes readable when the file system answers at last. */
ssize_t file_call_delegate(int *helper, int fd, const struct file_call *call, void *buffer);
