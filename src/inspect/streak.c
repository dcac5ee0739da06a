#include "streak.h"

/* If a pass clears no more than this part, about as few false ones are left. */
#define QUIET_PART 64
/* Many that all stay are evidence by themselves. */
#define MANY_LEADERS 16
#define PASSES_FOR_MANY 2
/* One pointer that goes to and fro escapes a pass one time in four, so with the first pass these
 * leave it one chance in four thousand. */
#define PASSES_FOR_FEW 5

void streak_add_pass(struct streak *streak, uint32_t leaders, bool is_sound)
{
    if (streak->leaders - leaders > leaders / QUIET_PART) {
        streak->setbacks += streak->passes > 0;
        streak->quiet_passes = 0;
    } else {
        streak->quiet_passes += is_sound;
    }
    streak->passes++;
    streak->leaders = leaders;
}

bool streak_is_settled(const struct streak *streak)
{
    return !streak->leaders ||
           streak->quiet_passes >=
               streak->setbacks +
                   (streak->leaders >= MANY_LEADERS ? PASSES_FOR_MANY : PASSES_FOR_FEW);
}
