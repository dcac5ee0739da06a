/* The maps of the JIT probes. A process is known by its epoch. */
#pragma once

#include "nmtbpf/abi/jit_abi.h"
#include "nmtbpf/base/error.h"

#include <stddef.h>
#include <stdint.h>

struct bpf_object;
struct jit_maps;

/* `object` is loaded, and outlasts the result. */
int jit_maps_open(struct bpf_object *object, struct jit_maps **out, struct error *err);
void jit_maps_close(struct jit_maps *maps);

/* Also starts counting the process's lost events. Returns 0 or -errno. */
int jit_maps_set_layout(struct jit_maps *maps, uint32_t epoch, const struct jit_layout *layout);
void jit_maps_forget(struct jit_maps *maps, uint32_t epoch);
uint64_t jit_maps_lost_events(const struct jit_maps *maps, uint32_t epoch);

/* Readable when events should not wait for the clock. */
int jit_maps_event_fd(const struct jit_maps *maps);
/* The events that were waiting, in order, at most a ringful. They last until the next call. */
size_t jit_maps_take_events(struct jit_maps *maps, const struct jit_event **events);
