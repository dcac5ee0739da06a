/* The anonymous memory that each module maps for itself, and whether that is the heap of an
 * allocator without probes. */
#pragma once

#include "blind_watch.h"

#include "nmtbpf/model/outside_malloc.h"

typedef VEC(struct unseen_heap) unseen_heap_list;

struct own_pools;

struct own_pools *own_pools_create(const struct subject *subject);
void own_pools_destroy(struct own_pools *pools);

void own_pools_apply(struct own_pools *pools, const struct event *event);
/* While every call is counted. `unknown_bytes` is what Unknown has grown by. */
void own_pools_refresh(struct own_pools *pools, const struct blind_input *input,
                       int64_t unknown_bytes);
/* `grown_bytes` is the most that has been resident outside malloc. */
void own_pools_list(const struct own_pools *pools, int64_t grown_bytes, struct arena *arena,
                    unseen_heap_list *list);
