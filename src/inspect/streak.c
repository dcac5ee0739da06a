#include "streak.h"

/* If a pass clears no more than this part, about as few false ones are left. */
#define QUIET_PART 64
/* Many that all stay are evidence by themselves. Fewer may move as one, into a thread's cache and
 * out of it. */
#define MANY_LEADERS 1024
#define PASSES_FOR_MANY 2
/* One pointer that goes to and fro escapes a pass one time in four, so with the first pass these
 * leave it one chance in four thousand. */
#define PASSES_FOR_FEW 5

void streak_add_pass(struct streak *streak, uint32_t leaders, bool is_sound, bool any_fell)
{
    if (streak->leaders - leaders > leaders / QUIET_PART) {
        streak->setbacks += streak->passes > 0;
        streak->quiet_passes = 0;
    } else if (any_fell && leaders < MANY_LEADERS) {
        streak->quiet_passes = 0;
    } else {
        streak->quiet_passes += is_sound;
    }
    streak->passes++;
    streak->leaders = leaders;
}

bool streak_is_settled(const struct streak *streak, bool threads_change)
{
    bool are_many = streak->leaders >= MANY_LEADERS;

    return !streak->leaders ||
           ((are_many || !threads_change) &&
            streak->quiet_passes >=
                streak->setbacks + (are_many ? PASSES_FOR_MANY : PASSES_FOR_FEW));
}
