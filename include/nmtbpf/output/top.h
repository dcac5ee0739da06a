/* The outputs of `nmtbpf top`. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/host.h"

void top_print(FILE *out, const struct host_snapshot *snapshot);
/* An output_writer (file.h); the context is a struct host_snapshot. */
int top_write_json(FILE *out, const void *snapshot, struct error *err);

/* The full screen, drawn by the caller's thread. It keeps the user's place while it is closed. */
struct top_view;

/* `suspend` is as that of live_view_callbacks. */
struct top_view *top_view_create(void (*suspend)(void *unused));
/* Closes it first. Accepts NULL. */
void top_view_destroy(struct top_view *view);

/* Takes over the terminal, and gives it back. */
int top_view_open(struct top_view *view, struct error *err);
void top_view_close(struct top_view *view);

/* Takes the snapshot over. */
void top_view_show(struct top_view *view, struct host_snapshot *snapshot);
/* Shown until the next key. */
void top_view_complain(struct top_view *view, const char *text);

struct top_wish {
    bool quit;
    const struct host_entry *attach; /* it lasts until the next call on the view */
};

/* Draws, waits for keys, for `fd` or for `most_ms`, and acts on the keys. It may return sooner. */
struct top_wish top_view_serve(struct top_view *view, int fd, int most_ms);
