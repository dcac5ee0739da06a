/* The links that one process has in its files. They come in parts, so that the costly ones can be
 * taken away and put back, and they outlast an exec by its main thread. For one thread. */
#pragma once

#include "collector.h"

struct attachment;

struct attachment *attachment_create(const struct subject *subject);
/* Accepts NULL. */
void attachment_destroy(struct attachment *attachment);
/* After an exec. */
void attachment_pass_to(struct attachment *attachment, const struct subject *subject);

/* Gives new files the parts that are on, and lets go of those that have been unloaded. */
void attachment_set_image(struct attachment *attachment, const struct image *image, bool held);
void attachment_set_part(struct attachment *attachment, enum probe_part part, bool on);
/* Removes every link, but remembers which parts are on; or puts those back. */
void attachment_pause(struct attachment *attachment, bool paused);
/* Ties the links to another thread, after theirs has exited. */
void attachment_move_anchor(struct attachment *attachment);
/* Takes the breakpoints out of the children that the process has forked. */
void attachment_clean_children(const struct attachment *attachment);

/* The first probe that the kernel has refused since the last call; the notes have it too. */
int attachment_take_error(struct attachment *attachment, struct error *err);
