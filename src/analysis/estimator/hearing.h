/* What one source of samples says of the sites that make a group's blocks. hearing.c gathers it,
 * and inquest.c judges it. */
#pragma once

#include "record.h"

#define MAX_UNEVENNESS 8
#define DEVIATIONS 2.0

/* One site's samples in the group. */
struct party {
    struct sampled_site *site;
    struct blocks kept;                         /* by the source in use */
    double least_rate, most_rate;               /* of the heap's bytes */
    double sampled[2], freed[2], late_frees[2]; /* of the two kinds of burst */
    double bursts;                              /* that its most frequent size has outlived */
    double room, lone_sizes; /* as heap_growth_room has it; the classes with a single sample */
    double placed, placed_in_growth; /* samples that an inspection has found */
    bool has_frees, is_set_aside;
    double part, weight; /* of the growth: that it was seen to make, and the most that it can */
};

struct hearing {
    VEC(struct party) parties;
    enum sample_source source;
    bool heeds_holders;
    bool suspects_churn; /* nothing else fits */
    double seconds, bursts, unevenness, pace_doubt;
    bool is_continuous;
    /* Of the parties that are not set aside. */
    double samples, least_rate, most_rate;
};

/* Fills a hearing that has only its `source` and `heeds_holders`. No party is set aside yet. */
void hear(const struct estimator *estimator, int64_t at_ms, const struct growth_group *group,
          const struct size_rounding *rounding, struct hearing *hearing);
