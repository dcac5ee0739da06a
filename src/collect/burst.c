/* The trap is what a probe costs, so the only way to be cheap on a busy target is to take the
 * probes away. A burst puts them back for a window, and those on frees for a watch after it.
 *
 * Windows and watches end by what they have cost, so they are short where the target is busy. Short
 * bursts take a part of the limit; the rest is kept for one long watch a minute, which is made only
 * while the heap grows and churn hides the cause. */
#include "estimates.h"

#include "nmtbpf/base/series.h"

#define MS NS_PER_MS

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

#define LEAVING_POLL_MS 10
#define RESTING_POLL_MS 50
#define BURST_POLL_MS 1
/* Survivors stay in the table, in case a later burst sees them go. */
#define MAX_KEPT_SURVIVORS 100000

enum phase {
    PHASE_LEAVING, /* the allocator probes are on their way out */
    PHASE_RESTING,
    PHASE_WINDOW,
    PHASE_WATCH,
};

/* The clock and the meter at one moment. */
struct reading {
    int64_t at_ns;
    struct probe_cost cost;
};

struct bursts {
    const struct collector *collector;
    const struct collector_port *port;
    struct estimates *estimates;

    enum phase phase;
    struct reading phase_began, burst_began;
    struct series second_costs; /* of this phase */
    int64_t burst_due_ms, long_watch_due_ms;
    int64_t mappings_due_ms; /* 0 while their probes are on */
    int64_t long_watch_pause_ms, long_watch_allowance_ns;
    double resting_share; /* of a core, that the other probes take */
    unsigned seed;

    struct burst burst;
    struct malloc_counters before_window;
    int64_t survivor_bytes, survivors_fell_ns; /* during a long watch */
    uint64_t retired_count;                    /* the live count when blocks were last retired */
};

static struct reading read_meter(const struct bursts *bursts, int64_t now_ns)
{
    return (struct reading){now_ns, bursts->port->cost(bursts->port->context)};
}

static int64_t set_part(const struct bursts *bursts, enum probe_part part, bool on)
{
    return bursts->port->set_part(bursts->port->context, part, on);
}

/* The kernel's live totals, and its count of allocations. */
static struct malloc_counters sum_counters(const struct bursts *bursts)
{
    struct malloc_counters sum = bursts->port->state->total;

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        sum.allocated_count += bursts->port->state->categories[id].allocated_count;
    return sum;
}

static uint32_t block_clock_ms(const struct bursts *bursts, int64_t now_ns)
{
    return (uint32_t)((now_ns - bursts->port->block_clock_ns) / MS);
}

static void enter(struct bursts *bursts, enum phase phase, struct reading now)
{
    bursts->phase = phase;
    bursts->phase_began = now;
    bursts->second_costs.slots.count = 0;
}

/* The probes' share of the last second. Time before this phase counts as free. */
static double recent_share(struct bursts *bursts, struct reading now)
{
    struct series_point recent = series_advance(
        &bursts->second_costs, (struct series_point){now.at_ns / MS, now.cost.ns}, SECOND_MS);

    return (double)recent.amount / (double)(MAX(recent.at_ms, SECOND_MS) * MS);
}

/* From now on, no block in the table belongs to the current window. */
static void age_blocks(struct bursts *bursts, int64_t now_ns)
{
    uint32_t ms = block_clock_ms(bursts, now_ns);

    bursts->port->state->window_ms = ms ? ms : 1;
}

static void retire_blocks(struct bursts *bursts)
{
    bursts->retired_count = bursts->port->state->total.live_count;
    bursts->port->retire_blocks(bursts->port->context);
}

static void remove_allocator_probes(struct bursts *bursts, int64_t now_ns)
{
    bursts->port->state->frees_only = true;
    age_blocks(bursts, now_ns + MS);
    set_part(bursts, PART_FREES, false);
    set_part(bursts, PART_ALLOCATIONS, false);
}

/* The rest pays for the burst, whose probes cost something until they are gone. Its length is
 * random, so that bursts do not keep step with anything that the target does. */
static void begin_rest(struct bursts *bursts, struct reading now)
{
    int64_t cost_ns = now.cost.ns - bursts->burst_began.cost.ns;
    double chance = 0.5 + (double)rand_r(&bursts->seed) / RAND_MAX;

    if (bursts->burst.long_watch)
        cost_ns = WINDOW_COST_NS + WATCH_COST_NS;

    double pause_ms = (double)cost_ns / MS / (SHORT_BURSTS_SHARE * bursts->collector->limit);

    bursts->burst_due_ms = now.at_ns / MS + (int64_t)(chance * MAX(pause_ms, MIN_REST_MS));
    enter(bursts, PHASE_RESTING, now);
}

/* Scans keep the totals of mappings right without these probes, which only say who made them. */
static void pace_mappings(struct bursts *bursts, struct reading now)
{
    bursts->resting_share = recent_share(bursts, now);
    if (bursts->mappings_due_ms && now.at_ns / MS >= bursts->mappings_due_ms) {
        set_part(bursts, PART_MAPPINGS, true);
        bursts->mappings_due_ms = 0;
    } else if (!bursts->mappings_due_ms &&
               bursts->resting_share > MAPPINGS_SHARE * bursts->collector->limit) {
        set_part(bursts, PART_MAPPINGS, false);
        bursts->mappings_due_ms = now.at_ns / MS + MINUTE_MS;
        bursts->resting_share = 0;
        notes_add_loss(bursts->port->notes, "mapping_probes_paused", 1);
        notes_warn(bursts->port->notes,
                   "the probes on mmap cost too much and were paused, so mappings made "
                   "meanwhile have no owner; --mode exact or maps keeps them on");
    }
}

/* What a long watch may cost now, or 0 if there is to be none. */
static int64_t long_watch_allowance(const struct bursts *bursts, struct reading now)
{
    double spare =
        (WHOLE_SHARE - SHORT_BURSTS_SHARE) * bursts->collector->limit - bursts->resting_share;
    int64_t allowance_ns = (int64_t)(spare * MINUTE_MS * MS) - LONG_WINDOW_COST_NS;

    if (now.at_ns / MS < bursts->long_watch_due_ms || allowance_ns < LONG_WINDOW_COST_NS ||
        !estimates_verdict(bursts->estimates)->wants_long_watch)
        return 0;
    return allowance_ns;
}

static void open_window(struct bursts *bursts, struct reading now)
{
    bursts->burst_began = now;
    bursts->long_watch_allowance_ns = long_watch_allowance(bursts, now);
    bursts->burst = (struct burst){.long_watch = bursts->long_watch_allowance_ns > 0};
    /* Nothing is recorded until all of them are in place. */
    set_part(bursts, PART_FREES, true);
    now = read_meter(bursts, set_part(bursts, PART_ALLOCATIONS, true));
    age_blocks(bursts, now.at_ns);
    bursts->before_window = sum_counters(bursts);
    enter(bursts, PHASE_WINDOW, now);
    bursts->port->state->frees_only = false;
}

/* Whether the long burst under way takes so little of the target's time that it may as well last.
 */
static bool is_cheap(const struct bursts *bursts)
{
    return bursts->burst.window_ns >= MAX_LONG_WINDOW_NS / 2;
}

static void begin_long_watch(struct bursts *bursts, int64_t now_ns)
{
    volatile struct process_state *state = bursts->port->state;

    state->long_window_ms = state->window_ms;
    state->long_window_length_ms = block_clock_ms(bursts, now_ns) + 1 - state->window_ms;
    if (!is_cheap(bursts))
        estimates_note_slowing(bursts->estimates, now_ns / MS);
}

static void close_window(struct bursts *bursts, struct reading now)
{
    bursts->port->state->frees_only = true;
    set_part(bursts, PART_ALLOCATIONS, false);
    bursts->burst.window_ns = now.at_ns - bursts->phase_began.at_ns;
    bursts->burst.window_cost_ns = now.cost.ns - bursts->phase_began.cost.ns;
    bursts->burst.window_allocations =
        (int64_t)(sum_counters(bursts).allocated_count - bursts->before_window.allocated_count);
    bursts->survivor_bytes = INT64_MAX;
    if (bursts->burst.long_watch)
        begin_long_watch(bursts, now.at_ns);
    enter(bursts, PHASE_WATCH, now);
}

static bool window_is_over(const struct bursts *bursts, struct reading now)
{
    bool is_long = bursts->burst.long_watch;

    return now.cost.ns - bursts->phase_began.cost.ns >=
               (is_long ? LONG_WINDOW_COST_NS : WINDOW_COST_NS) ||
           now.at_ns - bursts->phase_began.at_ns >= (is_long ? MAX_LONG_WINDOW_NS : MAX_WINDOW_NS);
}

/* Whether the survivors have stopped going, and are no more than the heap's growth accounts for. */
static bool survivors_have_settled(struct bursts *bursts, struct reading now)
{
    int64_t left =
        (int64_t)(bursts->port->state->total.live_bytes - bursts->before_window.live_bytes);

    if (left < bursts->survivor_bytes - bursts->survivor_bytes / 20) {
        bursts->survivor_bytes = left;
        bursts->survivors_fell_ns = now.at_ns;
    }
    return now.at_ns - bursts->phase_began.at_ns >=
               (is_cheap(bursts) ? CHEAP_LONG_WATCH_NS : MIN_LONG_WATCH_NS) &&
           now.at_ns - bursts->survivors_fell_ns >= SURVIVORS_LEVEL_NS &&
           (double)left <= 1.5 * estimates_verdict(bursts->estimates)->growth.bytes_per_second *
                               (double)bursts->burst.window_ns / 1e9;
}

static bool watch_is_over(struct bursts *bursts, struct reading now)
{
    int64_t cost_ns = now.cost.ns - bursts->phase_began.cost.ns;
    int64_t took_ns = now.at_ns - bursts->phase_began.at_ns;

    if (!bursts->burst.long_watch)
        return cost_ns >= WATCH_COST_NS || took_ns >= MAX_WATCH_NS;
    return cost_ns >= bursts->long_watch_allowance_ns || took_ns >= MAX_LONG_WATCH_NS ||
           survivors_have_settled(bursts, now);
}

static void end_burst(struct bursts *bursts, struct reading now)
{
    uint64_t most_kept = MIN(MAX_KEPT_SURVIVORS, bursts->collector->max_blocks / 4);

    remove_allocator_probes(bursts, now.at_ns);
    bursts->burst.ended_ms = now.at_ns / MS;
    bursts->burst.watch_ns = now.at_ns - bursts->phase_began.at_ns;
    bursts->burst.watch_frees = now.cost.hits - bursts->phase_began.cost.hits;
    estimates_add_burst(bursts->estimates, &bursts->burst);
    if (bursts->port->state->total.live_count - bursts->retired_count > most_kept)
        retire_blocks(bursts);
    if (bursts->burst.long_watch) {
        /* Where it has not helped, the next is unlikely to. */
        bursts->long_watch_pause_ms =
            estimates_verdict(bursts->estimates)->cause == GROWTH_AMID_CHURN
                ? MIN(2 * bursts->long_watch_pause_ms, MAX_LONG_WATCH_PAUSE_MS)
                : MINUTE_MS;
        bursts->long_watch_due_ms = bursts->burst.ended_ms + bursts->long_watch_pause_ms;
    }
    enter(bursts, PHASE_LEAVING, now);
}

static int64_t step(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = collector->self;
    struct reading now = read_meter(bursts, now_ns);

    if (bursts->phase == PHASE_LEAVING) {
        if (bursts->port->is_settled(bursts->port->context) ||
            now_ns - bursts->phase_began.at_ns >= MAX_LEAVING_NS)
            begin_rest(bursts, now);
    } else if (bursts->phase == PHASE_RESTING) {
        pace_mappings(bursts, now);
        if (now_ns / MS >= bursts->burst_due_ms)
            open_window(bursts, now);
    } else if (bursts->phase == PHASE_WINDOW) {
        if (window_is_over(bursts, now))
            close_window(bursts, now);
    } else if (watch_is_over(bursts, now)) {
        end_burst(bursts, now);
    }

    if (bursts->phase == PHASE_RESTING)
        return MIN(bursts->burst_due_ms * MS, now_ns + RESTING_POLL_MS * MS);
    if (bursts->phase == PHASE_LEAVING)
        return now_ns + LEAVING_POLL_MS * MS;

    /* A burst that has lasted long is not a costly one, or has a large allowance. */
    int64_t lasted_ns = MAX(now_ns - bursts->phase_began.at_ns, 0);

    return bursts->phase_began.at_ns + lasted_ns + BURST_POLL_MS * MS + MIN(lasted_ns / 20, 9 * MS);
}

static void start(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = collector->self = mem_alloc(1, sizeof(*bursts));

    *bursts = (struct bursts){collector, &collector->port, .seed = (unsigned)now_ns,
                              .long_watch_pause_ms = MINUTE_MS};
    bursts->burst_began = read_meter(bursts, now_ns);
    remove_allocator_probes(bursts, now_ns);
    bursts->estimates = estimates_create(collector, now_ns / MS);
    if (collector->port.state->total.live_count)
        retire_blocks(bursts);
    enter(bursts, PHASE_LEAVING, bursts->burst_began);
}

static void interrupt(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = collector->self;

    if (bursts->phase == PHASE_WINDOW)
        close_window(bursts, read_meter(bursts, now_ns));
    if (bursts->phase == PHASE_WATCH)
        end_burst(bursts, read_meter(bursts, now_ns));
}

static void observe(struct collector *collector, int64_t now_ns, const struct heap_measure *measure)
{
    struct bursts *bursts = collector->self;

    estimates_observe(bursts->estimates, now_ns / MS, measure);
}

static void snapshot(const struct collector *collector, struct alloc_snapshot *out)
{
    const struct bursts *bursts = collector->self;

    out->mode = "burst";
    estimates_fill(bursts->estimates, out);
}

static void release(struct collector *collector)
{
    struct bursts *bursts = collector->self;

    estimates_destroy(bursts->estimates);
    free(bursts);
}

const struct collector_ops burst_collector = {
    "burst",
    .counts_calls = true,
    .keeps_to_limit = true,
    .start = start,
    .step = step,
    .observe = observe,
    .interrupt = interrupt,
    .snapshot = snapshot,
    .release = release,
};
