/* The trap is what a probe costs, so the only way to be cheap on a busy target is to take the
 * probes away. A burst puts them back for a window, and those on frees for a watch after it.
 *
 * Windows and watches end by what they have cost, so they are short where the target is busy. Short
 * bursts survey all calls. Long ones are made only while some sizes grow, and record only those. */
#include "estimates.h"
#include "standing.h"

#define MS NS_PER_MS

/* A phase ends when it has cost or lasted so much. */
struct allowance {
    int64_t cost_ns, time_ns;
};

static const struct allowance survey_window = {5 * MS, 1000 * MS};
static const struct allowance survey_watch = {10 * MS, 1000 * MS};
static const struct allowance focus_window = {120 * MS, 1500 * MS};
static const struct allowance focus_watch = {130 * MS, 1500 * MS};

/* A focused window ends sooner once so many of the growing blocks should have been seen, and its
 * watch once little more is left than those. */
#define WANTED_SAMPLES 40
#define MIN_FOCUS_NS (20 * MS)
#define MAX_IDLE_WINDOW_NS (5000 * MS)
#define SETTLED_SURVIVORS 1.2

/* Parts of the limit. With the standing probes they leave a part for costs that the meter cannot
 * see, such as the caches that a probe spoils. */
#define SURVEY_SHARE 0.1
#define INQUIRY_SHARE 0.15 /* for focused bursts, and for detours while they are wanted */
/* The answer is wanted soon, so this much is in hand: a fifth of the limit for a minute. */
#define INQUIRY_SAVINGS_MS 80000
#define MIN_REST_MS 100
#define FOCUS_REST_MS 500
#define RECHECK_MS 15000
#define RECHECK_SHARE 0.06
/* So many bursts that have not ended the doubt are unlikely to. */
#define PATIENCE_BURSTS 30
#define MAX_LEAVING_NS (10000 * MS)

/* Longer than a wait for a processor, or for a cgroup's next period: the target has no work. */
#define PAUSE_NS (120 * MS)

#define LEAVING_POLL_MS 10
#define RESTING_POLL_MS 50
#define BURST_POLL_MS 1
#define HARVEST_MS 1000
/* Survivors stay in the table, in case a later burst sees them go. */
#define MAX_KEPT_SURVIVORS 100000

enum phase {
    PHASE_LEAVING, /* the allocator probes are on their way out */
    PHASE_RESTING,
    PHASE_WINDOW,
    PHASE_WATCH,
};

struct bursts {
    const struct collector *collector;
    const struct collector_port *port;
    struct estimates *estimates;
    struct standing standing;

    enum phase phase;
    struct reading phase_began, burst_began;
    struct reading last_free; /* in this phase */
    int64_t pause_ns;         /* before that */
    int64_t survey_due_ms, focused_ms, harvested_ms;
    struct pacer inquiry_budget;
    int64_t recheck_ms; /* how long after the last focused burst the next is due, without doubt */
    int doubtful_bursts;
    unsigned seed;

    struct burst burst;
    struct estimator_wishes wishes; /* when it began */
    uint64_t count_before_window;
    uint64_t retired_count; /* the live count when blocks were last retired */
};

static struct reading read_meter(const struct bursts *bursts, int64_t now_ns)
{
    return (struct reading){now_ns, bursts->port->cost(bursts->port->context)};
}

static int64_t set_part(const struct bursts *bursts, enum probe_part part, bool on)
{
    return bursts->port->set_part(bursts->port->context, part, on);
}

static void enter(struct bursts *bursts, enum phase phase, struct reading now)
{
    bursts->phase = phase;
    bursts->phase_began = bursts->last_free = now;
    bursts->pause_ns = 0;
}

/* Returns for how long the target has paused in this phase. */
static int64_t follow_pauses(struct bursts *bursts, struct reading now)
{
    int64_t quiet_ns = now.at_ns - bursts->last_free.at_ns;
    int64_t pause_ns = bursts->pause_ns + (quiet_ns >= PAUSE_NS ? quiet_ns : 0);

    if (now.cost.frees != bursts->last_free.cost.frees) {
        bursts->last_free = now;
        bursts->pause_ns = pause_ns;
    }
    return pause_ns;
}

/* From now on, no block in the table belongs to the current window. */
static void age_blocks(struct bursts *bursts, int64_t now_ns)
{
    uint32_t ms = (uint32_t)((now_ns - bursts->port->block_clock_ns) / MS);

    __atomic_store_n(&bursts->port->state->window_ms, ms ? ms : 1, __ATOMIC_RELAXED);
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

static void harvest(struct bursts *bursts, int64_t now_ns, const struct burst *burst)
{
    struct harvest harvest = {.burst = burst};

    standing_harvest(&bursts->standing, &harvest);
    bursts->harvested_ms = now_ns / MS;
    estimates_harvest(bursts->estimates, bursts->harvested_ms, &harvest);
}

static double between_half_and_one_and_a_half(struct bursts *bursts)
{
    return 0.5 + (double)rand_r(&bursts->seed) / RAND_MAX;
}

/* The rest pays for the burst, whose probes cost something until they are gone. Its length is
 * random, so that bursts do not keep step with anything that the target does. */
static void begin_rest(struct bursts *bursts, struct reading now)
{
    struct probe_cost before = bursts->burst_began.cost;
    int64_t cost_ns = MAX(now.cost.ns - before.ns - (now.cost.detours_ns - before.detours_ns), 0);
    double pause_ms = (double)cost_ns / MS / (SURVEY_SHARE * bursts->collector->limit);
    double chance = between_half_and_one_and_a_half(bursts);

    if (bursts->burst.is_focused) {
        pacer_charge(&bursts->inquiry_budget, now.at_ns, cost_ns);
        bursts->recheck_ms = MAX((int64_t)(pause_ms * SURVEY_SHARE / RECHECK_SHARE), RECHECK_MS);
        bursts->focused_ms = now.at_ns / MS + (int64_t)((chance - 1) * FOCUS_REST_MS);
    } else {
        bursts->survey_due_ms = now.at_ns / MS + (int64_t)(chance * MAX(pause_ms, MIN_REST_MS));
    }
    enter(bursts, PHASE_RESTING, now);
}

static bool focus_is_due(struct bursts *bursts, int64_t now_ns)
{
    struct estimator_wishes wishes = estimates_wishes(bursts->estimates);

    if (!wishes.is_in_doubt)
        bursts->doubtful_bursts = 0;

    bool is_urgent = wishes.is_in_doubt && bursts->doubtful_bursts < PATIENCE_BURSTS;
    /* Detours see a large block for a twentieth of what a burst pays, so some is kept for them. */
    int64_t kept_ns = wishes.wants_detours && bursts->doubtful_bursts >= 2
                          ? bursts->inquiry_budget.max_savings_ns / 4
                          : 0;

    return wishes.blocks_per_second > 0 &&
           now_ns / MS >= bursts->focused_ms + (is_urgent ? FOCUS_REST_MS : bursts->recheck_ms) &&
           now_ns >= pacer_due_ns(&bursts->inquiry_budget, kept_ns + focus_window.cost_ns);
}

static void open_window(struct bursts *bursts, struct reading now, bool is_focused)
{
    volatile struct process_state *state = bursts->port->state;

    bursts->burst_began = now;
    bursts->wishes = estimates_wishes(bursts->estimates);
    bursts->burst = (struct burst){.is_focused = is_focused, .focus = bursts->wishes.focus};
    bursts->doubtful_bursts += is_focused;
    state->focus = bursts->wishes.focus;
    state->is_focused = is_focused;
    /* Nothing is recorded until all of them are in place. */
    set_part(bursts, PART_FREES, true);
    now = read_meter(bursts, set_part(bursts, PART_ALLOCATIONS, true));
    age_blocks(bursts, now.at_ns);
    bursts->count_before_window = state->total.live_count;
    enter(bursts, PHASE_WINDOW, now);
    state->frees_only = false;
}

static void close_window(struct bursts *bursts, struct reading now)
{
    bursts->port->state->frees_only = true;
    set_part(bursts, PART_ALLOCATIONS, false);
    bursts->burst.window_ns = now.at_ns - bursts->phase_began.at_ns;
    bursts->burst.window_cost_ns = now.cost.ns - bursts->phase_began.cost.ns;
    bursts->burst.window_frees = now.cost.frees - bursts->phase_began.cost.frees;
    bursts->burst.window_pause_ns = follow_pauses(bursts, now);
    enter(bursts, PHASE_WATCH, now);
}

/* A low limit is not to be passed by one burst. */
static bool has_used(const struct bursts *bursts, struct reading now, struct allowance allowance)
{
    return now.cost.ns - bursts->phase_began.cost.ns >=
               MIN(allowance.cost_ns, bursts->inquiry_budget.max_savings_ns / 2) ||
           now.at_ns - bursts->phase_began.at_ns >= allowance.time_ns;
}

static bool window_is_over(const struct bursts *bursts, struct reading now)
{
    int64_t took_ns = now.at_ns - bursts->phase_began.at_ns;

    if (!bursts->burst.is_focused)
        return has_used(bursts, now, survey_window);

    /* In seconds. A target that has not run meanwhile has shown nothing. */
    double wanted = MAX(WANTED_SAMPLES / bursts->wishes.blocks_per_second, MIN_FOCUS_NS / 1e9);

    /* Waiting for its next gust costs nothing. */
    if (now.cost.hits == bursts->phase_began.cost.hits &&
        bursts->port->state->total.live_count == bursts->count_before_window)
        return took_ns >= MAX_IDLE_WINDOW_NS;
    return has_used(bursts, now,
                    (struct allowance){focus_window.cost_ns,
                                       focus_window.time_ns +
                                           MIN(bursts->pause_ns, MAX_IDLE_WINDOW_NS)}) ||
           ((double)(took_ns - bursts->pause_ns) / 1e9 >= wanted &&
            (double)(now.cost.frees - bursts->phase_began.cost.frees) >=
                wanted * bursts->wishes.frees_per_second / 2);
}

static bool watch_is_over(const struct bursts *bursts, struct reading now)
{
    int64_t left = (int64_t)(bursts->port->state->total.live_count - bursts->count_before_window);
    double leaked = bursts->wishes.all_blocks_per_second * (double)bursts->burst.window_ns / 1e9;

    if (!bursts->burst.is_focused)
        return has_used(bursts, now, survey_watch);
    return has_used(bursts, now, focus_watch) ||
           (!left && now.at_ns - bursts->phase_began.at_ns >= MIN_FOCUS_NS) ||
           (has_used(bursts, now, (struct allowance){focus_watch.cost_ns / 4, 10 * MIN_FOCUS_NS}) &&
            (double)left <= SETTLED_SURVIVORS * leaked);
}

static void end_burst(struct bursts *bursts, struct reading now)
{
    uint64_t most_kept = MIN(MAX_KEPT_SURVIVORS, bursts->collector->max_blocks / 4);

    remove_allocator_probes(bursts, now.at_ns);
    bursts->burst.ended_ms = now.at_ns / MS;
    bursts->burst.watch_ns = now.at_ns - bursts->phase_began.at_ns;
    bursts->burst.watch_cost_ns = now.cost.ns - bursts->phase_began.cost.ns;
    bursts->burst.watch_frees = now.cost.frees - bursts->phase_began.cost.frees;
    bursts->burst.watch_pause_ns = follow_pauses(bursts, now);
    harvest(bursts, now.at_ns, &bursts->burst);
    if (bursts->port->state->total.live_count - bursts->retired_count > most_kept)
        retire_blocks(bursts);
    enter(bursts, PHASE_LEAVING, now);
}

static void rest(struct bursts *bursts, struct reading now)
{
    struct budget *budget = bursts->collector->budget;

    if (now.at_ns / MS >= bursts->harvested_ms + HARVEST_MS * (1 + budget_samplers(budget) / 8))
        harvest(bursts, now.at_ns, NULL);
    if (focus_is_due(bursts, now.at_ns) && budget_take_turn(budget, TURN_FOCUS, now.at_ns))
        open_window(bursts, now, true);
    else if (now.at_ns / MS >= bursts->survey_due_ms &&
             budget_take_turn(budget, TURN_SURVEY, now.at_ns))
        open_window(bursts, now, false);
}

static int64_t step(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = collector->self;
    struct reading now = read_meter(bursts, now_ns);

    standing_step(&bursts->standing, now, bursts->phase == PHASE_RESTING,
                  estimates_wishes(bursts->estimates).wants_detours ? &bursts->inquiry_budget
                                                                    : NULL);
    follow_pauses(bursts, now);
    if (bursts->phase == PHASE_LEAVING) {
        if (bursts->port->is_settled(bursts->port->context) ||
            now_ns - bursts->phase_began.at_ns >= MAX_LEAVING_NS)
            begin_rest(bursts, now);
    } else if (bursts->phase == PHASE_RESTING) {
        rest(bursts, now);
    } else if (bursts->phase == PHASE_WINDOW) {
        if (window_is_over(bursts, now))
            close_window(bursts, now);
    } else if (watch_is_over(bursts, now)) {
        end_burst(bursts, now);
    }

    /* Many poll no more often than one, and at random, so that the turns go round. */
    double others = (double)(budget_samplers(collector->budget) - 1);
    double crowd = others > 0 ? 1 + others * between_half_and_one_and_a_half(bursts) : 1;

    if (bursts->phase == PHASE_RESTING)
        return now_ns + (int64_t)(RESTING_POLL_MS * MS * crowd);
    if (bursts->phase == PHASE_LEAVING)
        return now_ns + (int64_t)(LEAVING_POLL_MS * MS * crowd);

    /* A burst that has lasted long is not a costly one, or has a large allowance. */
    int64_t lasted_ns = MAX(now_ns - bursts->phase_began.at_ns, 0);

    return bursts->phase_began.at_ns + lasted_ns + BURST_POLL_MS * MS + MIN(lasted_ns / 20, 9 * MS);
}

static void start(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = mem_alloc(1, sizeof(*bursts));

    *bursts = (struct bursts){
        .collector = collector,
        .port = &collector->port,
        .inquiry_budget = collector_budget(collector, INQUIRY_SHARE, INQUIRY_SAVINGS_MS, now_ns),
        .seed = (unsigned)now_ns,
    };
    collector->self = bursts;
    bursts->burst_began = read_meter(bursts, now_ns);
    remove_allocator_probes(bursts, now_ns);
    bursts->estimates = estimates_create(collector, now_ns / MS);
    if (collector->port.state->total.live_count)
        retire_blocks(bursts);
    standing_start(&bursts->standing, collector, bursts->burst_began);
    enter(bursts, PHASE_LEAVING, bursts->burst_began);
}

static void interrupt(struct collector *collector, int64_t now_ns)
{
    struct bursts *bursts = collector->self;

    if (bursts->phase == PHASE_WINDOW)
        close_window(bursts, read_meter(bursts, now_ns));
    if (bursts->phase == PHASE_WATCH)
        end_burst(bursts, read_meter(bursts, now_ns));
    /* The time without probes is no exposure. */
    bursts->standing.last.at_ns = now_ns;
}

static void snapshot(const struct collector *collector, struct alloc_snapshot *out)
{
    const struct bursts *bursts = collector->self;

    out->mode = "burst";
    estimates_fill(bursts->estimates, out);
}

static void observe(struct collector *collector, int64_t now_ns)
{
    estimates_update(((struct bursts *)collector->self)->estimates, now_ns / MS);
}

static void place(struct collector *collector, int64_t now_ns, struct placements placements)
{
    estimates_place(((struct bursts *)collector->self)->estimates, now_ns / MS, placements);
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
    .only_samples = true,
    .start = start,
    .step = step,
    .observe = observe,
    .place = place,
    .interrupt = interrupt,
    .snapshot = snapshot,
    .release = release,
};
