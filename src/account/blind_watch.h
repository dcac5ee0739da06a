/* Holds what one process's memory has grown by against what its traced calls explain. It finds an
 * allocator that has no probes by what that does, whatever it is called. For one thread. */
#pragma once

#include "nmtbpf/account/account.h"

struct blind_watch;

/* As tracking begins. `subject` outlasts it. */
struct blind_watch *blind_watch_create(const struct subject *subject);
void blind_watch_destroy(struct blind_watch *watch);

/* Takes each mapping event. */
void blind_watch_apply(struct blind_watch *watch, const struct event *event);

struct blind_input {
    const struct image *image;
    const struct vma_list *vmas;
    const struct scan *scan; /* just made, from those */
    const struct alloc_snapshot *allocations;
    bool fresh; /* spare nothing */
};

void blind_watch_refresh(struct blind_watch *watch, const struct blind_input *input);
/* For a report that has its usage. An unseen heap also clears target.allocator_traced. */
void blind_watch_report(struct blind_watch *watch, struct report *report);
