/* The snapshots of a recording, and its timeline. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/moment.h"

struct snapshot_document {
    const struct moment *moment;
    const struct report *report;
};

/* An output_writer (file.h) for one of those: an ordinary report that begins with its moment. */
int snapshot_write_json(FILE *out, const void *document, struct error *err);

/* Keeps what moments point to, of which they have most in common. */
struct moment_store;

struct moment_store *moment_store_create(void);
/* Accepts NULL. */
void moment_store_destroy(struct moment_store *store);

/* Reads no further than the moment. Its sizes and times are small enough to add up. */
int moment_read_json(int fd, struct moment_store *store, struct moment *moment, struct error *err);

/* An output_writer for a struct timeline. */
int timeline_write_json(FILE *out, const void *timeline, struct error *err);
