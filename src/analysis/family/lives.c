#include "lives.h"

/* Late life begins at the first point between these parts of it. */
#define LATE_FROM 0.4
#define LATE_UNTIL 0.92
/* Where the exit says nothing, the two points before it have to do. */
#define LATE_FROM_WITHOUT_EXIT 0.25
#define ENDING_FROM 0.75
/* Of the earlier pace. A cache that is seven eighths full by the end has less than half. */
#define KEPT_PACE 0.6
/* A steady leak's blocks are half as old as the worker, and churn's are young. */
#define LEAST_AGE_SHARE 0.2
/* Three workers whose blocks' ages agree, or six without that. Churn falls as often as it rises. */
#define SUPPORT_TO_ACCUSE 6
#define FALL_WEIGHT 3
#define VOTERS_TO_ACQUIT 3
#define VOTERS_REMEMBERED 64

static void fade(struct life_votes *votes)
{
    votes->voters /= 2;
    votes->risers /= 2;
    votes->fallers /= 2;
    votes->support /= 2;
    votes->gain /= 2;
    votes->expected_gain /= 2;
}

/* Whether it ever fell by a quarter, as a batch that is flushed does. */
static bool has_fallen(const struct series_point *first, const struct series_point *last)
{
    int64_t highest = 0;

    for (const struct series_point *point = first; point <= last; point++) {
        if (point->amount < highest - highest / 4)
            return true;
        highest = MAX(highest, point->amount);
    }
    return false;
}

/* From the first point with anything, so that a warm-up does not hide a leak that follows it; or
 * from the birth, if that point is too near. */
static double earlier_pace(const struct series_point *first, const struct series_point *start)
{
    while (first < start && first->amount <= 0)
        first++;

    bool is_near = first->at_ms > start->at_ms / 3 * 2;

    return MAX(series_rate_between(is_near ? (struct series_point){0} : *first, *start), 0);
}

/* Leaves out the time for which the worker was held, and all but the last point from there. */
static void trim(struct life_curve *curve, const struct process_life *life)
{
    size_t kept = 0;

    for (size_t i = 0; i < curve->count; i++) {
        struct series_point point = curve->points[i];
        int64_t overtime_ms = MAX(point.at_ms - life->ended_ms, 0);

        if (overtime_ms && i + 1 < curve->count)
            continue;
        if (overtime_ms && curve->mean_age_ms >= 0)
            curve->mean_age_ms = MAX(curve->mean_age_ms - overtime_ms, 0);
        curve->points[kept++] =
            (struct series_point){point.at_ms - overtime_ms - life->began_ms, point.amount};
    }
    curve->count = kept;
}

/* An interpreter takes a while to end, so the life is over once it has let go of its objects.
 * Returns how long that was. */
static int64_t trim_ending(struct life_curve *curve, int64_t life_ms)
{
    const struct series_point *last = &curve->points[curve->count - 1], *first = last;

    while (first > curve->points && first[-1].amount == last->amount)
        first--;
    if (first == curve->points || first->amount >= first[-1].amount / 2 ||
        (double)first->at_ms < ENDING_FROM * (double)life_ms)
        return life_ms;
    curve->count = first - curve->points + 1;
    return first->at_ms;
}

void life_vote(struct life_votes *votes, const struct process_life *life, struct life_curve *curve)
{
    trim(curve, life);
    if (curve->count < 2)
        return;

    int64_t life_ms = trim_ending(curve, life->ended_ms - life->began_ms);
    const struct series_point *start = curve->points, *end = start + curve->count - 1;
    /* An interpreter frees all its objects as it ends, and C++ its globals. */
    bool frees = end->amount < end[-1].amount / 2;
    double from = frees ? LATE_FROM_WITHOUT_EXIT : LATE_FROM;

    end -= frees;
    while (start < end && (double)start->at_ms < MAX(from * (double)life_ms, 1))
        start++;
    if (start == end || (double)start->at_ms > LATE_UNTIL * (double)end->at_ms ||
        (start->amount <= 0 && end->amount <= 0))
        return;

    bool knows_age = !frees && curve->mean_age_ms >= 0;
    bool is_young = knows_age && (double)curve->mean_age_ms < LEAST_AGE_SHARE * (double)end->at_ms;
    bool falls = end->amount < start->amount || has_fallen(curve->points, end);
    bool rises = !falls && !is_young && start->amount > 0 && end->amount > start->amount;

    if (votes->voters >= VOTERS_REMEMBERED)
        fade(votes);
    votes->voters++;
    votes->fallers += falls;
    votes->gain += rises || falls ? (double)(end->amount - start->amount) : 0;
    votes->expected_gain +=
        earlier_pace(curve->points, start) * (double)(end->at_ms - start->at_ms) / 1000;
    votes->longest_life_ms = MAX(votes->longest_life_ms, life->ended_ms);
    if (!rises)
        return;
    votes->risers++;
    votes->support += 1 + knows_age;
    votes->workers++;
    votes->freeing_workers += frees;
    votes->bytes += end->amount;
    votes->lived_ms += end->at_ms;
    votes->late_bytes += end->amount - start->amount;
    votes->late_ms += end->at_ms - start->at_ms;
}

double life_votes_pace(const struct life_votes *votes)
{
    return 1000 * (double)votes->late_bytes / (double)MAX(votes->late_ms, 1);
}

static bool keeps_pace(const struct life_votes *votes)
{
    return votes->risers >= votes->voters / 2 && votes->gain >= KEPT_PACE * votes->expected_gain;
}

bool life_votes_accuse(const struct life_votes *votes)
{
    return keeps_pace(votes) && votes->support - FALL_WEIGHT * votes->fallers >= SUPPORT_TO_ACCUSE;
}

bool life_votes_acquit(const struct life_votes *votes, int64_t age_ms)
{
    return votes->voters >= VOTERS_TO_ACQUIT && age_ms / 2 <= votes->longest_life_ms &&
           !keeps_pace(votes);
}
