#include "nmtbpf/model/headroom.h"

#define MINUTE (60 * 1000LL)
/* A rate is that of the last minute, which says little about next week. */
#define HORIZON_MS (MINUTE * 60 * 24)
#define NOTABLE_PERCENT 10

int64_t headroom_used_ppm(const struct headroom *headroom)
{
    if (headroom->limit < 0 || headroom->used < 0)
        return FIGURE_UNKNOWN;
    if (!headroom->limit)
        return 100 * PPM_PER_PERCENT;
    return (int64_t)MIN((__int128)headroom->used * 100 * PPM_PER_PERCENT / headroom->limit,
                        INT64_MAX);
}

static int64_t due_ms(const struct headroom *headroom)
{
    if (headroom->room == 0)
        return 0;
    return headroom->time_to_limit_ms < 0 ? HORIZON_MS
                                          : MIN(headroom->time_to_limit_ms, HORIZON_MS);
}

int headroom_compare(const void *left, const void *right)
{
    return COMPARE(due_ms(left), due_ms(right))
               ?: COMPARE(headroom_used_ppm(right), headroom_used_ppm(left));
}

static bool is_fuller_than(const struct headroom *headroom, int64_t percent)
{
    return headroom_used_ppm(headroom) >= percent * PPM_PER_PERCENT;
}

bool headroom_is_notable(const struct headroom *headroom)
{
    return strcmp(headroom->kind, HEADROOM_MAPPINGS) != 0 ||
           is_fuller_than(headroom, NOTABLE_PERCENT);
}

bool headroom_is_near(const struct headroom *headroom)
{
    /* The usual warning level of a quota; or less, the sooner the rest will go. */
    static const struct {
        int64_t percent, within_ms;
    } levels[] = {{80, HORIZON_MS}, {50, 10 * MINUTE}, {20, MINUTE}};

    for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
        if (is_fuller_than(headroom, levels[i].percent) && due_ms(headroom) <= levels[i].within_ms)
            return true;
    }
    return false;
}
