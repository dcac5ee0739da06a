/* The trap is what a probe costs, so the only way to be cheap on a busy target is to take the
 * probes away. A burst puts them back for a window, and those on frees for a watch after it.
 *
 * Windows and watches end by what they have cost, so they are short where the target is busy. Short
 * bursts take a part of the limit; the rest is kept for one long watch a minute, which is made only
 * while the heap grows and churn hides the cause. */
#include "internal.h"

#define MS 1000000LL
#define SECOND_MS 1000

#define WINDOW_COST_NS (5 * MS)
#define WATCH_COST_NS (10 * MS)
#define LONG_WINDOW_COST_NS (40 * MS)
#define MAX_WINDOW_NS (1000 * MS)
#define MAX_LONG_WINDOW_NS (2000 * MS)
#define MAX_WATCH_NS (1000 * MS)
#define MIN_LONG_WATCH_NS (500 * MS)
#define CHEAP_LONG_WATCH_NS (8000 * MS)
#define MAX_LONG_WATCH_NS (20000 * MS)
/* A long watch goes on while survivors are still being freed. */
#define SURVIVORS_LEVEL_NS (200 * MS)
#define MIN_REST_MS 100
#define MAX_LEAVING_NS (10000 * MS)
#define MAX_LONG_WATCH_PAUSE_MS (16 * MINUTE_MS)

/* Parts of the limit. What is left of the whole allows for costs that the meter cannot see, such as
 * the caches that a probe spoils. */
#define SHORT_BURSTS_SHARE 0.15
#define MAPPINGS_SHARE 0.5
#define WHOLE_SHARE 0.75

#define EXACT_POLL_MS 10
#define RESTING_POLL_MS 50
#define BURST_POLL_MS 1
/* Survivors stay in the table, in case a later burst sees them go. */
#define MAX_KEPT_SURVIVORS 100000

static double limit_of(const struct process *process)
{
    return process->tracker->options.max_overhead_percent / 100;
}

static struct reading read_meter(const struct process *process)
{
    return (struct reading){now_ns(), probes_cost(&process->bpf, &process->tracker->traps)};
}

static void enter(struct sampler *sampler, enum sampler_phase phase, struct reading now)
{
    sampler->phase = phase;
    sampler->phase_began = now;
    sampler->second_costs.slots.count = 0;
}

/* The probes' share of the last second. Time before this phase counts as free. */
static double recent_share(struct sampler *sampler, struct reading now)
{
    struct series_point recent = series_advance(
        &sampler->second_costs, (struct series_point){now.at_ns / MS, now.cost.ns}, SECOND_MS);

    return (double)recent.amount / (double)(MAX(recent.at_ms, SECOND_MS) * MS);
}

/* From now on, no block in the table belongs to the current window. */
static void age_blocks(struct process *process, uint32_t by_ms)
{
    uint32_t ms = (uint32_t)probes_now_ms(process->tracker->probes) + by_ms;

    process->bpf.state->window_ms = ms ? ms : 1;
}

static void retire_blocks(struct process *process)
{
    process->sampler.retired_count = process->bpf.state->total.live_count;
    probes_retire_blocks(process->tracker->probes, &process->bpf);
}

static void remove_allocator_probes(struct process *process)
{
    process->bpf.state->frees_only = true;
    age_blocks(process, 1);
    attachment_turn_off(process, PART_FREES);
    attachment_turn_off(process, PART_ALLOCATIONS);
}

static void leave_exact(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;

    remove_allocator_probes(process);
    estimates_begin(process);
    if (process->bpf.state->total.live_count)
        retire_blocks(process);
    sampler->seed = (unsigned)now.at_ns;
    sampler->burst_began = now;
    sampler->long_watch_pause_ms = MINUTE_MS;
    enter(sampler, SAMPLER_LEAVING, now);
}

/* The rest pays for the burst, whose probes cost something until they are gone. Its length is
 * random, so that bursts do not keep step with anything that the target does. */
static void begin_rest(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;
    int64_t cost_ns = now.cost.ns - sampler->burst_began.cost.ns;
    double chance = 0.5 + (double)rand_r(&sampler->seed) / RAND_MAX;

    if (sampler->burst.long_watch)
        cost_ns = WINDOW_COST_NS + WATCH_COST_NS;

    double pause_ms = (double)cost_ns / MS / (SHORT_BURSTS_SHARE * limit_of(process));

    sampler->burst_due_ms = now.at_ns / MS + (int64_t)(chance * MAX(pause_ms, MIN_REST_MS));
    enter(sampler, SAMPLER_RESTING, now);
}

/* Scans keep the totals of mappings right without these probes, which only say who made them. */
static void pace_mappings(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;
    struct error err; /* the process's warnings have it too */

    sampler->resting_share = recent_share(sampler, now);
    if (!process->attachment.on[PART_MAPPINGS]) {
        if (now.at_ns / MS >= sampler->mappings_due_ms)
            attachment_turn_on(process, PART_MAPPINGS, &err);
    } else if (sampler->resting_share > MAPPINGS_SHARE * limit_of(process)) {
        attachment_turn_off(process, PART_MAPPINGS);
        sampler->mappings_due_ms = now.at_ns / MS + MINUTE_MS;
        sampler->resting_share = 0;
        process_add_loss(process, "mapping_probes_paused");
        process_warn(process, "the probes on mmap cost too much and were paused, so mappings made "
                              "meanwhile have no owner; --mode exact or maps keeps them on");
    }
}

/* What a long watch may cost now, or 0 if there is to be none. */
static int64_t long_watch_allowance(const struct process *process, struct reading now)
{
    const struct sampler *sampler = &process->sampler;
    double spare = (WHOLE_SHARE - SHORT_BURSTS_SHARE) * limit_of(process) - sampler->resting_share;
    int64_t allowance_ns = (int64_t)(spare * MINUTE_MS * MS) - LONG_WINDOW_COST_NS;

    if (now.at_ns / MS < sampler->long_watch_due_ms || allowance_ns < LONG_WINDOW_COST_NS ||
        !estimates_verdict(process).wants_long_watch)
        return 0;
    return allowance_ns;
}

static void open_window(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;
    struct error err; /* the process's warnings have it too */

    sampler->burst_began = now;
    sampler->long_watch_allowance_ns = long_watch_allowance(process, now);
    sampler->burst = (struct burst){.long_watch = sampler->long_watch_allowance_ns > 0};
    /* Nothing is recorded until all of them are in place. */
    attachment_turn_on(process, PART_FREES, &err);
    attachment_turn_on(process, PART_ALLOCATIONS, &err);
    age_blocks(process, 0);
    sampler->before_window = process_sum_counters(process);
    enter(sampler, SAMPLER_WINDOW, read_meter(process));
    process->bpf.state->frees_only = false;
}

/* Whether the long burst under way takes so little of the target's time that it may as well last.
 */
static bool is_cheap(const struct sampler *sampler)
{
    return sampler->burst.window_ns >= MAX_LONG_WINDOW_NS / 2;
}

static void begin_long_watch(struct process *process)
{
    volatile struct process_state *state = process->bpf.state;

    state->long_window_ms = state->window_ms;
    state->long_window_length_ms =
        (uint32_t)probes_now_ms(process->tracker->probes) + 1 - state->window_ms;
    if (!is_cheap(&process->sampler))
        estimates_note_slowing(process);
}

static void close_window(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;

    process->bpf.state->frees_only = true;
    attachment_turn_off(process, PART_ALLOCATIONS);
    sampler->burst.window_ns = now.at_ns - sampler->phase_began.at_ns;
    sampler->burst.window_cost_ns = now.cost.ns - sampler->phase_began.cost.ns;
    sampler->burst.window_allocations = (int64_t)(process_sum_counters(process).allocated_count -
                                                  sampler->before_window.allocated_count);
    sampler->survivor_bytes = INT64_MAX;
    if (sampler->burst.long_watch)
        begin_long_watch(process);
    enter(sampler, SAMPLER_WATCH, now);
}

static bool window_is_over(const struct sampler *sampler, struct reading now)
{
    bool is_long = sampler->burst.long_watch;

    return now.cost.ns - sampler->phase_began.cost.ns >=
               (is_long ? LONG_WINDOW_COST_NS : WINDOW_COST_NS) ||
           now.at_ns - sampler->phase_began.at_ns >= (is_long ? MAX_LONG_WINDOW_NS : MAX_WINDOW_NS);
}

/* Whether the survivors have stopped going, and are no more than the heap's growth accounts for. */
static bool survivors_have_settled(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;
    int64_t left =
        (int64_t)(process->bpf.state->total.live_bytes - sampler->before_window.live_bytes);

    if (left < sampler->survivor_bytes - sampler->survivor_bytes / 20) {
        sampler->survivor_bytes = left;
        sampler->survivors_fell_ns = now.at_ns;
    }
    return now.at_ns - sampler->phase_began.at_ns >=
               (is_cheap(sampler) ? CHEAP_LONG_WATCH_NS : MIN_LONG_WATCH_NS) &&
           now.at_ns - sampler->survivors_fell_ns >= SURVIVORS_LEVEL_NS &&
           (double)left <= 1.5 * estimates_verdict(process).growth.bytes_per_second *
                               (double)sampler->burst.window_ns / 1e9;
}

static bool watch_is_over(struct process *process, struct reading now)
{
    const struct sampler *sampler = &process->sampler;
    int64_t cost_ns = now.cost.ns - sampler->phase_began.cost.ns;
    int64_t took_ns = now.at_ns - sampler->phase_began.at_ns;

    if (!sampler->burst.long_watch)
        return cost_ns >= WATCH_COST_NS || took_ns >= MAX_WATCH_NS;
    return cost_ns >= sampler->long_watch_allowance_ns || took_ns >= MAX_LONG_WATCH_NS ||
           survivors_have_settled(process, now);
}

static void end_burst(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;
    uint64_t most_kept = MIN(MAX_KEPT_SURVIVORS, process->tracker->options.max_blocks / 4);

    remove_allocator_probes(process);
    sampler->burst.ended_ms = now.at_ns / MS;
    sampler->burst.watch_ns = now.at_ns - sampler->phase_began.at_ns;
    sampler->burst.watch_frees = now.cost.hits - sampler->phase_began.cost.hits;
    estimates_add_burst(process, &sampler->burst);
    if (process->bpf.state->total.live_count - sampler->retired_count > most_kept)
        retire_blocks(process);
    if (sampler->burst.long_watch) {
        /* Where it has not helped, the next is unlikely to. */
        sampler->long_watch_pause_ms =
            estimates_verdict(process).cause == GROWTH_AMID_CHURN
                ? MIN(2 * sampler->long_watch_pause_ms, MAX_LONG_WATCH_PAUSE_MS)
                : MINUTE_MS;
        sampler->long_watch_due_ms = sampler->burst.ended_ms + sampler->long_watch_pause_ms;
    }
    enter(sampler, SAMPLER_LEAVING, now);
}

static void advance(struct process *process, struct reading now)
{
    struct sampler *sampler = &process->sampler;

    switch (sampler->phase) {
    case SAMPLER_EXACT:
        if (recent_share(sampler, now) > limit_of(process))
            leave_exact(process, now);
        break;
    case SAMPLER_LEAVING:
        if (probes_are_settled(process->tracker->probes) ||
            now.at_ns - sampler->phase_began.at_ns >= MAX_LEAVING_NS)
            begin_rest(process, now);
        break;
    case SAMPLER_RESTING:
        pace_mappings(process, now);
        if (now.at_ns / MS >= sampler->burst_due_ms)
            open_window(process, now);
        break;
    case SAMPLER_WINDOW:
        if (window_is_over(sampler, now))
            close_window(process, now);
        break;
    case SAMPLER_WATCH:
        if (watch_is_over(process, now))
            end_burst(process, now);
        break;
    case SAMPLER_OFF:
        break;
    }
}

int64_t sampler_step(struct process *process)
{
    struct sampler *sampler = &process->sampler;

    advance(process, read_meter(process));
    if (sampler->phase == SAMPLER_OFF)
        return INT64_MAX;
    if (sampler->phase == SAMPLER_RESTING)
        return MIN(sampler->burst_due_ms, now_ms() + RESTING_POLL_MS);
    if (sampler->phase == SAMPLER_EXACT || sampler->phase == SAMPLER_LEAVING)
        return now_ms() + EXACT_POLL_MS;
    /* A burst that has lasted long is not a costly one, or has a large allowance. */
    return now_ms() + BURST_POLL_MS + MIN((now_ns() - sampler->phase_began.at_ns) / MS / 20, 9);
}

int sampler_start(struct process *process, struct error *err)
{
    enum tracker_mode mode = process->tracker->options.mode;
    struct reading now = read_meter(process);

    if (mode == TRACKER_BURST) {
        leave_exact(process, now);
        return 0;
    }
    if (mode == TRACKER_AUTO) {
        enter(&process->sampler, SAMPLER_EXACT, now);
        recent_share(&process->sampler, now);
    }

    int rc = attachment_turn_on(process, PART_ALLOCATIONS, err);

    return rc ? rc : attachment_turn_on(process, PART_FREES, err);
}

void sampler_stop(struct process *process)
{
    process->sampler.phase = SAMPLER_OFF;
}
