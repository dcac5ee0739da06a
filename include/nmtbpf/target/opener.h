/* The one way to a file that a target controls: one that it maps, its executable, a path in its
 * root. Nothing here breaks a lease, opens a device or a pipe, or waits for a file system for more
 * than two seconds. Every function may be called from several threads at once.
 *
 * On failure each returns -errno, and sets `*out` to NULL: -EINVAL for what is not a regular file,
 * -EWOULDBLOCK for a file under a write lease, and -ETIMEDOUT for one whose file system does not
 * answer. */
#pragma once

#include "nmtbpf/target/target.h"

#include <sys/stat.h>

/* It is only opened for reading by the first read, and may outlast its target. */
struct target_file;

/* The very file that is mapped, even if it was since deleted or replaced. */
int target_open_mapped(const struct target *target, const struct vma *vma,
                       struct target_file **out);
/* What a link of /proc/PID stands for, such as "exe" or "fd/3". */
int target_open_link(const struct target *target, const char *name, struct target_file **out);
/* By a path as the target sees it, without leaving the target's root. It keeps working after the
 * target has exited. */
int target_open_path(const struct target *target, const char *path, struct target_file **out);
/* By a path as nmtbpf sees it. `target` only takes the warnings, and may be NULL. */
int target_open_host_path(const struct target *target, const char *path, struct target_file **out);
/* A copy of the bytes, for the readers of files. */
int target_file_of_bytes(const void *bytes, size_t size, struct target_file **out);
/* Accepts NULL. */
void target_file_close(struct target_file *file);

/* As strerror, for what these functions return. */
const char *target_file_strerror(int rc);

void cleanup_target_file(struct target_file **file);
#define AUTO_CLOSE_FILE __attribute__((cleanup(cleanup_target_file)))

/* Returns how many bytes were read: fewer than `size` only at the end of the file. */
ssize_t target_file_read(struct target_file *file, uint64_t offset, void *buffer, size_t size);
/* As lseek's SEEK_DATA. */
off_t target_file_next_data(struct target_file *file, uint64_t offset);
int target_file_stat(struct target_file *file, struct stat *now);
/* As it was when the file was found. */
const struct stat *target_file_info(const struct target_file *file);
/* Where it was then, with symlinks resolved if it was found in a target. Not cleaned. */
const char *target_file_path(const struct target_file *file);
/* Equal for the same file with the same content, through whichever process it was found. */
uint64_t target_file_identity(const struct target_file *file);
bool target_runs_file(const struct target *target, const struct target_file *file);

/* A descriptor to name the file by when attaching probes, for the caller to close. */
int target_file_handle(struct target_file *file);
/* A descriptor for a library that reads by itself, for the caller to close. -EREMOTE if reading it
 * could wait without end. */
int target_file_reader(struct target_file *file);

/* Nobody can take a write lease on a file while it is open for reading. This ends that, until the
 * next read. A library that the loader has mapped stays open: that mapping prevents a lease too. */
void target_file_rest(struct target_file *file);
/* Closes its descriptors, which would keep its pages and its mount. Later calls look for it where
 * it was, and give -ESTALE if it has since been deleted, replaced or changed. Accepts NULL. */
void target_file_let_go(struct target_file *file);
/* Holds it again. `again` has the same identity, and is then only good for closing. */
void target_file_take_up(struct target_file *file, struct target_file *again);
/* Whether its path leads to it in nmtbpf's own root, and so will after the target has gone. */
bool target_file_is_on_disk(struct target_file *file);

/* The warnings about files that were left unread because of a lease or a stall, from index 0 until
 * it gives NULL. Each is cleaned, and lasts as long as the target. */
const char *target_file_warning(const struct target *target, size_t index);
