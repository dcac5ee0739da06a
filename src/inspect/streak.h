/* Decides when the suspects of a running process have stayed unreached for long enough. A pointer
 * that is on the move escapes each pass with some chance, so among many some escape several. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Of one type. Zeroed, it has seen no pass. */
struct streak {
    uint32_t leaders; /* that are still suspects */
    uint32_t passes;
    uint32_t quiet_passes; /* the last ones, in which hardly any was cleared */
    uint32_t setbacks;     /* passes after the first that were not quiet */
};

/* A pass that could not have seen everything is not `is_sound`, and can only end a streak.
 * `any_fell` if it cleared a suspect of any type: a chain may go one block a pass, with its leader
 * last. */
void streak_add_pass(struct streak *streak, uint32_t leaders, bool is_sound, bool any_fell);
/* Where threads come and go, each walk may take the same blocks in their caches for used. */
bool streak_is_settled(const struct streak *streak, bool threads_change);
