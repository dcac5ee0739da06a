/* The hub's side of a watch. */
#pragma once

#include "nmtbpf/probe/jit_maps.h"
#include "nmtbpf/runtime/jit_watch.h"

struct jit_event_list {
    VEC(struct jit_event) events;
};

struct jit_maps *jit_hub_maps(const struct jit_hub *hub);

/* From now on the process's events are kept, and the eventfd `wake_fd` is written to when some have
 * come. */
void jit_hub_subscribe(struct jit_hub *hub, uint32_t epoch, int wake_fd);
/* Also removes the process from the kernel's maps. */
void jit_hub_unsubscribe(struct jit_hub *hub, uint32_t epoch);

/* For a subscriber: its events so far, in order and for the caller to free. */
struct jit_event_list jit_hub_take_events(struct jit_hub *hub, uint32_t epoch);
uint64_t jit_hub_lost_events(struct jit_hub *hub, uint32_t epoch);
