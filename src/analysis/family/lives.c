#include "lives.h"

/* Late life begins at the first point between these parts of it. */
#define LATE_FROM 0.4
#define LATE_UNTIL 0.92
/* Where the exit says nothing, the two points before it have to do. */
#define LATE_FROM_WITHOUT_EXIT 0.25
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

void life_vote(struct life_votes *votes, const struct life_curve *curve)
{
    if (curve->count < 2)
        return;

    const struct series_point *start = curve->points, *end = start + curve->count - 1;
    /* An interpreter frees all its objects as it ends, and C++ its globals. */
    bool frees = end->amount < end[-1].amount / 2;
    double from = frees ? LATE_FROM_WITHOUT_EXIT : LATE_FROM;

    end -= frees;
    while (start < end && (double)start->at_ms < MAX(from * (double)curve->life_ms, 1))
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
        (double)MAX(start->amount, 0) * (double)(end->at_ms - start->at_ms) / (double)start->at_ms;
    votes->longest_life_ms = MAX(votes->longest_life_ms, curve->life_ms);
    if (!rises)
        return;
    votes->risers++;
    votes->support += 1 + knows_age;
    votes->workers++;
    votes->freeing_workers += frees;
    votes->bytes += end->amount;
    votes->lived_ms += end->at_ms;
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
    return votes->voters >= VOTERS_TO_ACQUIT && age_ms <= votes->longest_life_ms &&
           !keeps_pace(votes);
}
