/* The figure of the baseline that a process is held against. */
#pragma once

#include "pairing.h"
#include "reading.h"

struct yardsticks {
    struct exclusions *exclusions;
    struct arena *arena; /* for doubts */
    struct pairing pairing;
    struct table known; /* by a limit, and a process or a list of them */
    struct arena own;
};

struct yardstick {
    struct reading old;        /* without a process if the baseline lacks the program */
    const struct peers *peers; /* likewise NULL */
    int64_t least;             /* the lowest figure of any that could be its counterpart */
    bool is_further;           /* it has none: `old` is the largest of its like */
};

/* The pairing is the caller's to make. */
void yardsticks_release(struct yardsticks *all);

struct yardstick yardstick_of(struct yardsticks *all, const struct limit *limit,
                              const struct report *process);
/* The largest figure, or one that is in doubt. The list is not empty, and outlasts `all`. */
struct reading yardstick_largest(struct yardsticks *all, const struct limit *limit,
                                 const struct process_list *olds);
