/* Whole-file reads, and writes that are atomic and follow no planted symlink. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* Reads up to the end of `path`, relative to `dir_fd`, into a NUL-terminated block for the caller
 * to free. Returns 0 or -errno; -EFBIG past `limit` bytes. `size` may be NULL. */
int file_read(int dir_fd, const char *path, size_t limit, char **data, size_t *size);

struct file_owner {
    uid_t uid;
    gid_t gid;
};

/* Leaves a new file to the user that nmtbpf runs as. */
#define FILE_OWNER_SELF ((struct file_owner){(uid_t)-1, (gid_t)-1})

/* Whoever ran sudo, or else FILE_OWNER_SELF. */
struct file_owner file_owner_of_sudo(void);

/* A place to write to, again and again. Its folder is pinned when it is opened. */
struct output_file;

/* Checks now that `path` can be written later. "-" is stdout. A symlink in the folder part is
 * followed only if root or the owner of the output made it, and never below /proc/PID/root; one at
 * the file's own name is replaced, never followed. An existing device or pipe is written in place.
 */
int output_file_open(const char *path, struct file_owner owner, struct output_file **out,
                     struct error *err);
/* The same for --json: the file goes to whoever ran sudo, and is compressed if its name ends in
 * .gz. */
int output_file_open_json(const char *path, struct output_file **out, struct error *err);
void output_file_close(struct output_file *file);

/* A descriptor of a folder to write in, by the same rules; or -errno. It is made if its parent
 * exists. */
int output_folder_open(const char *path, struct file_owner owner, struct error *err);

/* Writes the content. Errors on the stream are noticed by the caller. */
typedef int (*output_writer)(FILE *stream, const void *context, struct error *err);

/* Adds what `writer` writes to `fd`, which stays open, as one gzip member. Returns 0 or -errno. */
int gzip_write(int fd, output_writer writer, const void *context, struct error *err);

/* Replaces the file with what `writer` writes, mode 0644 less the umask. On any failure the
 * previous content stays whole. */
int output_file_write(struct output_file *file, output_writer writer, const void *context,
                      struct error *err);

/* True for stdout, a device or a pipe, where a second write would append to the first. */
bool output_file_is_stream(const struct output_file *file);
bool output_file_is_compressed(const struct output_file *file);
/* Of the file as it is now; 0 if there is none. */
int64_t output_file_size(const struct output_file *file);
