/* The snapshot goes whose loss leaves the smallest gap for its age, so gaps grow in step with age.
 * One that lies off the line between its neighbours counts for more, which keeps where growth began
 * and ended. Marked ones go only once they fill most of the room. */
#include "thinning.h"

#include "nmtbpf/model/history.h"

#include <math.h>

#define BLOCK_BYTES 4096
#define MARKED_SHARE 0.75
/* A bend of 1% of the height counts like twice the gap. */
#define BEND_WEIGHT 100
#define LEAST_HEIGHT (8 << 20)

/* How many times the gap it takes to outweigh each. */
enum mark {
    UNMARKED = 0,
    MARK_EDGE = 1, /* of a run, or the end of a process */
    MARK_PEAK = 30,
    MARK_ALARM = 1000,
    MARK_HIGHEST = INT32_MAX,
};

struct kept kept_of(const struct folder_entry *entry, const struct moment *moment)
{
    struct kept kept = {.entry = *entry,
                        .run = moment->run,
                        .elapsed_ms = moment->elapsed_ms,
                        .height = moment_height(moment),
                        .is_alarm = moment->trigger,
                        .is_end = moment->ending_count};

    for (size_t i = 0; i < moment->ending_count; i++)
        kept.is_alarm |= moment->endings[i].oom_killed;
    return kept;
}

/* Whether, in that direction, the figures fall well below it before any is higher. Of equal ones
 * the first is the peak. */
static bool falls_away(const struct kept *all, size_t count, size_t place, int step)
{
    for (size_t i = place + step; i < count; i += step) {
        if (all[i].height + (step < 0) > all[place].height)
            return false;
        if (stands_above(all[place].height, all[i].height))
            return true;
    }
    return false;
}

static enum mark mark_of(const struct kept *all, size_t count, size_t i)
{
    if (all[i].is_alarm)
        return MARK_ALARM;
    if (i > 0 && all[i].height >= all[i + 1].height && falls_away(all, count, i, -1) &&
        falls_away(all, count, i, 1))
        return MARK_PEAK;
    if (i == 0 || all[i].is_end || all[i - 1].run != all[i].run || all[i + 1].run != all[i].run)
        return MARK_EDGE;
    return UNMARKED;
}

static double worth_of(const struct kept *all, size_t count, size_t i)
{
    if (i == 0)
        return 1;

    const struct kept *before = &all[i - 1], *own = &all[i], *after = &all[i + 1];
    double gap = (double)MAX(after->elapsed_ms - before->elapsed_ms, 1);
    double age = (double)MAX(all[count - 1].elapsed_ms - before->elapsed_ms, 1);
    double line = (double)before->height + (double)(after->height - before->height) *
                                               (double)(own->elapsed_ms - before->elapsed_ms) / gap;
    double bend = fabs((double)own->height - line) / (double)MAX(own->height, LEAST_HEIGHT);

    return gap / age * (1 + BEND_WEIGHT * bend);
}

struct group {
    int64_t bytes;
    size_t count, least;
    double least_worth;
};

static int64_t room_for(const struct kept *kept)
{
    return (int64_t)align_up(kept->entry.bytes, BLOCK_BYTES);
}

size_t thinning_choose(const struct kept *all, size_t count, int64_t keep_bytes)
{
    struct group plain = {0}, marked = {0};
    int64_t bytes = 0;
    size_t highest = 0;

    for (size_t i = 0; i < count; i++) {
        bytes += room_for(&all[i]);
        highest = all[i].height > all[highest].height ? i : highest;
    }
    if (count < 2 || (count <= MOST_SNAPSHOTS && bytes + room_for(&all[count - 1]) <= keep_bytes))
        return count;
    for (size_t i = 0; i + 1 < count; i++) {
        enum mark mark = i == highest ? MARK_HIGHEST : mark_of(all, count, i);
        struct group *group = mark ? &marked : &plain;
        double worth = worth_of(all, count, i) * MAX(mark, 1);

        if (!group->count++ || worth < group->least_worth) {
            group->least = i;
            group->least_worth = worth;
        }
        group->bytes += room_for(&all[i]);
    }
    if (!plain.count || (double)marked.bytes > MARKED_SHARE * (double)keep_bytes ||
        (double)marked.count > MARKED_SHARE * MOST_SNAPSHOTS)
        return marked.least;
    return plain.least;
}
