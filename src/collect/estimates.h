/* The estimator, between the kernel's samples and a snapshot. */
#pragma once

#include "collector.h"

struct estimates;

/* Carries the exact figures so far over. */
struct estimates *estimates_create(const struct collector *collector, int64_t now_ms);
void estimates_destroy(struct estimates *estimates);

/* Takes the kernel's samples. `harvest` says where they come from. */
void estimates_harvest(struct estimates *estimates, int64_t now_ms, struct harvest *harvest);
/* After the heap has been measured. */
void estimates_update(struct estimates *estimates, int64_t now_ms);

void estimates_place(struct estimates *estimates, int64_t now_ms, struct placements placements);
/* Doubt is not pressed while an interpreter's own heap grows far faster than malloc's. */
struct estimator_wishes estimates_wishes(const struct estimates *estimates);
void estimates_fill(const struct estimates *estimates, struct alloc_snapshot *out);
