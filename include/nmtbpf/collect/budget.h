/* One limit on overhead for a set of processes. Their probes and nmtbpf's own work draw on one
 * account, and the deeper that is overdrawn, the more all that can wait is stretched. For any
 * thread. NULL is the budget of a lone process, which allows everything. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct budget;

/* `limit` is a share of one core. The probes are left out unless they can be held to it. */
struct budget *budget_create(double limit, bool limits_probes);
/* After its members have left. */
void budget_destroy(struct budget *budget);

/* Gives it a thread that ticks. */
void budget_start(struct budget *budget);
/* `own_ns` is nmtbpf's processor time so far, or negative if it has not been read again. Returns
 * when the next is due. */
int64_t budget_tick(struct budget *budget, int64_t now_ns, int64_t own_ns);
/* Attaching is over: what nmtbpf does from now on counts. */
void budget_count_own_work(struct budget *budget);

/* One process's probes. The functions are called on the budget's thread, and must not wait. */
struct budget_member {
    void *context;
    int64_t (*cost_ns)(void *context); /* so far */
    void (*wake)(void *context);       /* it costs more than its share */
    _Atomic bool samples;              /* as it says itself */
    _Atomic bool must_sample;          /* as the budget says */

    int64_t seen_ns, woken_ns;
    double recent_ns; /* in about the last second */
};

void budget_join(struct budget *budget, struct budget_member *member);
/* Also if it has not joined. */
void budget_leave(struct budget *budget, struct budget_member *member);

/* For probes that no member's cost includes. */
void budget_charge(struct budget *budget, int64_t cost_ns);

/* The part of the limit that is for probes. */
double budget_probes_part(const struct budget *budget);
/* How many share the probes that stay on between bursts; at least 1. */
int64_t budget_samplers(const struct budget *budget);

/* Each takes links, whose cost grows with the number of processes that map the file. */
enum budget_turn {
    TURN_SURVEY,
    TURN_FOCUS,
    TURN_STANDING,
    TURN_OBJECTS,
    TURN_BIRTH, /* for a sample of those that it does not admit */
    BUDGET_TURNS,
};

/* Whether one of the set may begin that now. */
bool budget_take_turn(struct budget *budget, enum budget_turn turn, int64_t now_ns);
/* From 1 up. */
double budget_stretch(const struct budget *budget);
double budget_updates_per_second(const struct budget *budget);
/* The share of a core that all scans may take now. */
double budget_scan_share(const struct budget *budget);
/* Whether it can pay for one more process. */
bool budget_admits(const struct budget *budget);
/* All that has counted in the last minute, in millionths of a core. */
int64_t budget_overhead_ppm(const struct budget *budget);
/* Over a whole minute. */
bool budget_is_exceeded(const struct budget *budget);
