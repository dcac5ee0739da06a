/* What the bursts so far and the heap's growth say that each site holds. */
#pragma once

#include "collector.h"

struct estimates;

/* Takes over the kernel's counters, which have stopped changing. */
struct estimates *estimates_create(const struct collector *collector, int64_t now_ms);
void estimates_destroy(struct estimates *estimates);

/* Once the burst's probes count no more. */
void estimates_add_burst(struct estimates *estimates, const struct burst *burst);
/* The target will be slowed until the burst under way ends. */
void estimates_note_slowing(struct estimates *estimates, int64_t now_ms);
void estimates_observe(struct estimates *estimates, int64_t now_ms,
                       const struct heap_measure *measure);

/* As of the last burst or measure. */
const struct estimator_verdict *estimates_verdict(const struct estimates *estimates);
/* Replaces what the kernel's counters have said. */
void estimates_fill(const struct estimates *estimates, struct alloc_snapshot *out);
