#include "nmtbpf/collect/budget.h"

#include "collector.h"

#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/base/series.h"

#include <math.h>
#include <pthread.h>
#include <sys/resource.h>

#define SECOND_NS (1e6 * SECOND_MS)
#define TICK_NS (25 * NS_PER_MS)
#define MEMBER_TICK_NS NS_PER_MS /* each meter is on a page of its own */
#define SLOWEST_TICK_NS (200 * NS_PER_MS)
#define OWN_READING_NS (400 * NS_PER_MS) /* the kernel adds up all threads for it */
#define MANY_SAMPLERS 16
#define RETRY_EXACT_NS (10000 * NS_PER_MS)
#define WAKE_SPACING_NS (50 * NS_PER_MS)

/* The account earns this part of the limit, and may be overdrawn by the rest of a minute's. */
#define EARNING_PART 0.8
#define CREDIT_SECONDS (60 * (1 - EARNING_PART))
/* At the end of the credit. Debt past half as much again is written off, so that one costly report
 * does not blind the run for long. */
#define FULL_STRETCH 16.0
#define MOST_DEBT 1.5

#define PROBES_PART 0.6 /* of the limit */
#define EXACT_PART 0.6  /* of that, once some processes sample */

/* About what each costs, which gives its rate while nothing is stretched. */
#define UPDATE_SECONDS 0.0015
static const double turn_seconds[BUDGET_TURNS] = {[TURN_SURVEY] = 0.025,
                                                  [TURN_FOCUS] = 0.1,
                                                  [TURN_STANDING] = 0.025,
                                                  [TURN_OBJECTS] = 0.025,
                                                  [TURN_BIRTH] = 0.01};

struct budget {
    /* These never change. */
    double limit;
    bool limits_probes;
    struct mailbox *mailbox;

    _Atomic bool counts_own_work;
    _Atomic double stretch;
    _Atomic int64_t samplers, overhead_ppm;
    _Atomic bool is_exceeded;
    int64_t own_due_ns;

    pthread_mutex_t lock; /* of what follows */
    VEC(struct budget_member *) members;
    int64_t ticked_ns, own_ns, spent_ns, unbooked_ns, gave_way_ns;
    double debt_ns;
    double departed_ns; /* the recent cost of those that counted exactly, and do no more */
    int64_t last_turn_ns[BUDGET_TURNS];
    struct series spending;
};

struct budget *budget_create(double limit, bool limits_probes)
{
    struct budget *budget = mem_alloc(1, sizeof(*budget));

    budget->limit = limit;
    budget->limits_probes = limits_probes;
    budget->stretch = 1;
    pthread_mutex_init(&budget->lock, NULL);
    return budget;
}

void budget_destroy(struct budget *budget)
{
    if (!budget)
        return;
    mailbox_destroy(budget->mailbox);
    vec_free(&budget->members);
    free(budget);
}

/* Links are made and closed by children. */
static int64_t own_cpu_ns(void)
{
    struct rusage children;

    getrusage(RUSAGE_CHILDREN, &children);
    return process_cpu_ns() + (children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1000000000 +
           (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000;
}

static int64_t on_timer(void *owner, int64_t now)
{
    struct budget *budget = owner;
    bool reads_own = now >= budget->own_due_ns;
    int64_t due_ns = budget_tick(budget, now, reads_own ? own_cpu_ns() : -1);

    if (reads_own)
        budget->own_due_ns = now + OWN_READING_NS;
    return due_ns;
}

void budget_start(struct budget *budget)
{
    budget->mailbox = mailbox_start("budget", budget, on_timer);
    mailbox_send(budget->mailbox, NULL, NULL, 0);
}

void budget_count_own_work(struct budget *budget)
{
    if (budget)
        budget->counts_own_work = true;
}

double budget_probes_part(const struct budget *budget)
{
    return budget && budget->limits_probes ? PROBES_PART : 1;
}

static void read_member(struct budget *budget, struct budget_member *member)
{
    int64_t cost_ns = MAX(member->cost_ns(member->context) - member->seen_ns, 0);

    member->seen_ns += cost_ns;
    member->recent_ns += (double)cost_ns;
    budget->unbooked_ns += cost_ns;
}

static bool is_exact(const struct budget_member *member)
{
    return !member->samples && !member->must_sample;
}

static double exact_allowance_ns(const struct budget *budget)
{
    return budget->limit * PROBES_PART * (budget->samplers ? EXACT_PART : 1) * SECOND_NS;
}

static void wake(struct budget_member *member, int64_t now)
{
    member->woken_ns = now;
    member->wake(member->context);
}

/* The costliest give way, until the rest fit. */
static void hold_exact_members(struct budget *budget, int64_t now)
{
    for (;;) {
        struct budget_member *costliest = NULL;
        double sum_ns = budget->departed_ns;

        vec_for_each (each, &budget->members) {
            struct budget_member *member = *each;

            if (!is_exact(member))
                continue;
            sum_ns += member->recent_ns;
            if (!costliest || member->recent_ns > costliest->recent_ns)
                costliest = member;
        }
        /* One that costs next to nothing is not to blame for those that have gone. */
        if (!costliest || sum_ns <= exact_allowance_ns(budget) ||
            costliest->recent_ns * 2 * (double)budget->members.count < sum_ns)
            return;
        budget->gave_way_ns = now;
        costliest->must_sample = true;
        wake(costliest, now);
    }
}

static void hold_probes(struct budget *budget, int64_t now, double fading)
{
    double share_ns = budget->limit * PROBES_PART * SECOND_NS / (double)budget_samplers(budget);
    int64_t samplers = 0;

    budget->departed_ns *= fading;
    vec_for_each (each, &budget->members) {
        struct budget_member *member = *each;
        int64_t seen_ns = member->seen_ns;

        member->recent_ns *= fading;
        read_member(budget, member);
        samplers += member->samples;
        if (member->samples && member->seen_ns > seen_ns && member->recent_ns > share_ns / 2 &&
            now >= member->woken_ns + WAKE_SPACING_NS)
            wake(member, now);
    }
    budget->samplers = samplers;
    hold_exact_members(budget, now);
}

static void book(struct budget *budget, int64_t now, double seconds)
{
    double credit_ns = budget->limit * CREDIT_SECONDS * SECOND_NS;
    double debt_ns = budget->debt_ns + (double)budget->unbooked_ns -
                     budget->limit * EARNING_PART * seconds * SECOND_NS;

    budget->spent_ns += budget->unbooked_ns;
    budget->unbooked_ns = 0;
    budget->debt_ns = MIN(MAX(debt_ns, 0), MOST_DEBT * credit_ns);
    budget->stretch = pow(FULL_STRETCH, budget->debt_ns / credit_ns);

    struct series_point minute = series_advance(
        &budget->spending, (struct series_point){now / NS_PER_MS, budget->spent_ns}, MINUTE_MS);

    /* Nanoseconds in a millisecond are parts in a million. */
    budget->overhead_ppm = minute.amount / MAX(minute.at_ms, SECOND_MS);
    budget->is_exceeded =
        minute.at_ms >= MINUTE_MS && (double)budget->overhead_ppm > budget->limit * 1e6;
}

int64_t budget_tick(struct budget *budget, int64_t now, int64_t own_ns)
{
    pthread_mutex_lock(&budget->lock);

    double seconds = budget->ticked_ns ? (double)(now - budget->ticked_ns) / SECOND_NS : 0;

    budget->ticked_ns = now;
    if (budget->limits_probes)
        hold_probes(budget, now, exp(-seconds));
    if (own_ns >= 0 && budget->counts_own_work) {
        budget->unbooked_ns += budget->own_ns ? own_ns - budget->own_ns : 0;
        budget->own_ns = own_ns;
    }
    book(budget, now, seconds);

    int64_t period_ns = MAX((int64_t)budget->members.count * MEMBER_TICK_NS, TICK_NS);

    pthread_mutex_unlock(&budget->lock);
    return now + (budget->limits_probes ? MIN(period_ns, SLOWEST_TICK_NS) : SLOWEST_TICK_NS);
}

void budget_join(struct budget *budget, struct budget_member *member)
{
    if (!budget || !budget->limits_probes)
        return;
    pthread_mutex_lock(&budget->lock);
    /* Its links would most likely be made only to be closed. */
    member->must_sample = budget->departed_ns > exact_allowance_ns(budget) ||
                          (budget->samplers >= MANY_SAMPLERS &&
                           2 * (size_t)budget->samplers > budget->members.count &&
                           budget->ticked_ns < budget->gave_way_ns + RETRY_EXACT_NS);
    vec_push(&budget->members, member);
    pthread_mutex_unlock(&budget->lock);
}

void budget_leave(struct budget *budget, struct budget_member *member)
{
    if (!budget)
        return;
    pthread_mutex_lock(&budget->lock);
    for (size_t i = 0; i < budget->members.count; i++) {
        if (budget->members.items[i] != member)
            continue;
        read_member(budget, member);
        budget->departed_ns += is_exact(member) ? member->recent_ns : 0;
        budget->members.items[i] = budget->members.items[--budget->members.count];
    }
    pthread_mutex_unlock(&budget->lock);
}

void budget_charge(struct budget *budget, int64_t cost_ns)
{
    if (!budget)
        return;
    pthread_mutex_lock(&budget->lock);
    budget->unbooked_ns += cost_ns;
    pthread_mutex_unlock(&budget->lock);
}

int64_t budget_samplers(const struct budget *budget)
{
    return budget ? MAX(budget->samplers, 1) : 1;
}

bool budget_take_turn(struct budget *budget, enum budget_turn turn, int64_t now)
{
    if (!budget)
        return true;
    pthread_mutex_lock(&budget->lock);

    bool is_due = (double)(now - budget->last_turn_ns[turn]) >=
                  turn_seconds[turn] / budget->limit * budget->stretch * SECOND_NS;

    if (is_due)
        budget->last_turn_ns[turn] = now;
    pthread_mutex_unlock(&budget->lock);
    return is_due;
}

double budget_stretch(const struct budget *budget)
{
    return budget ? budget->stretch : 1;
}

double budget_updates_per_second(const struct budget *budget)
{
    return budget && budget->counts_own_work ? budget->limit / UPDATE_SECONDS / budget->stretch
                                             : INFINITY;
}

double budget_scan_share(const struct budget *budget)
{
    return budget ? budget->limit / budget->stretch : INFINITY;
}

bool budget_admits(const struct budget *budget)
{
    return !budget || !budget->limits_probes || budget->stretch < FULL_STRETCH;
}

bool budget_is_exceeded(const struct budget *budget)
{
    return budget->is_exceeded;
}

int64_t budget_overhead_ppm(const struct budget *budget)
{
    return budget->overhead_ppm;
}
