/* A recording's files. A snapshot's name is its number, its time and a checksum of those and of its
 * bytes, so a file that is not as it was written is known for that without being unpacked. */
#pragma once

#include "nmtbpf/output/recording_json.h"

#include <sys/stat.h>

/* However small they are, so that a timeline is quick. */
#define MOST_SNAPSHOTS 2048

struct folder_entry {
    char name[56];
    int64_t number; /* gives the order */
    int64_t bytes;
    ino_t inode;
};

struct folder_visitor {
    void *context;
    struct moment_store *store; /* NULL: each moment lasts only for its call */
    void (*snapshot)(void *context, const struct folder_entry *entry, const struct moment *moment);
    void (*other)(void *context, const char *name, const char *why); /* may be NULL */
};

/* Visits the snapshots in order. Returns 0 or -errno. */
int folder_scan(int dir_fd, const struct folder_visitor *visitor);
/* A descriptor of a regular file, reached by no symlink; or -errno. */
int folder_open_file(int dir_fd, const char *name);

/* For whoever holds the folder's lock. It appears whole, or not at all. Returns 0 or -errno. */
int folder_write(int dir_fd, int64_t number, const struct snapshot_document *document,
                 struct folder_entry *entry);
/* Leaves a file that has been changed or replaced since. Returns 0 or -errno. */
int folder_delete(int dir_fd, const struct folder_entry *entry);
