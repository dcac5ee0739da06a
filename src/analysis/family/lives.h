/* A worker that is soon replaced is too short-lived to show a trend, and leaves its warm-up behind
 * as it does its leaks. But warm-up stops, and churn goes both ways, while a leak keeps its pace to
 * the end. So each worker that ends votes on whether a figure was still rising late in its life. */
#pragma once

#include "nmtbpf/analysis/family.h"

/* Zeroed, there are no votes. */
struct life_votes {
    double voters, risers, fallers, support; /* these and the next two fade, as newer votes come */
    double gain, expected_gain;              /* late in life; and at the pace that came before */
    /* Of all the risers. */
    int64_t workers, freeing_workers; /* the latter let go of it as they ended */
    int64_t bytes, lived_ms;
    int64_t late_bytes, late_ms; /* what they gained late in life, and in how long */
    int64_t longest_life_ms;     /* of any voter */
};

/* One figure, from 0 at the worker's start. The last point may be of its exit. */
struct life_curve {
    struct series_point points[SERIES_POINTS];
    size_t count;
    int64_t mean_age_ms; /* of the blocks at the last point, if they are several; else negative */
};

/* Nothing, if no point lies late enough in the life. It changes the curve. */
void life_vote(struct life_votes *votes, const struct process_life *life, struct life_curve *curve);

/* Of the risers, late in their lives, in bytes a second. */
double life_votes_pace(const struct life_votes *votes);
bool life_votes_accuse(const struct life_votes *votes);
/* Whether workers are known to level off, after living about as long as that. */
bool life_votes_acquit(const struct life_votes *votes, int64_t age_ms);
