/* Samples the small objects of an interpreter's own heap while that grows. It has a thread of its
 * own, since it reads the target. Calls come from one thread. */
#pragma once

#include "nmtbpf/analysis/small_objects.h"
#include "nmtbpf/collect/collection.h"

struct object_watch;

/* `subject` outlasts it. */
struct object_watch *object_watch_create(const struct collect_settings *settings,
                                         const struct subject *subject);
/* These three accept NULL. The first two wait until its probes are on their way out. */
void object_watch_destroy(struct object_watch *watch);
void object_watch_pause(struct object_watch *watch, bool paused);
int64_t object_watch_cost_ns(const struct object_watch *watch);

/* Takes a reference to the image. */
void object_watch_observe(struct object_watch *watch, const struct image *image,
                          const struct heap_measure *measure);
struct object_evidence object_watch_evidence(struct object_watch *watch);
