/* Walks earn their processor time at a fixed rate. The thread waits until it has saved what the
 * last walk cost and then runs at full speed, because a live heap changes less under a short walk.
 * If the savings run out, it sleeps in the middle. */
#include "heap_watch.h"

#include "nmtbpf/analysis/heap_verdicts.h"

#include <pthread.h>
#include <time.h>

#define NS_PER_MS 1000000
/* 4% of a core, which leaves room for the work that is done between two looks at the clock. */
#define WALL_PER_CPU 25
#define MAX_SAVINGS_NS (250LL * NS_PER_MS)
#define MIN_SLICE_NS (2LL * NS_PER_MS)
/* The padding of so few blocks is a few pages, whatever their sizes. */
#define FEW_BLOCKS 1024

struct heap_watch {
    struct heap_watch_options options;
    pthread_t thread;
    bool has_thread;
    _Atomic bool outgrown;
    pthread_mutex_t walking; /* held through a walk */

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t changed;
    struct heap_watch_facts facts;
    struct heap_set *latest;
    int hurried; /* callers of heap_watch_walk_now, to whom the thread gives way */
    bool stopping;
};

struct pace {
    struct heap_watch *watch;
    int64_t savings_ns;
    int64_t wall_ns, cpu_ns; /* the clocks when the savings were last updated */
    int64_t wall_per_cpu;
};

static void update_savings(struct pace *pace)
{
    int64_t wall = now_ns(), cpu = thread_cpu_ns();

    pthread_mutex_lock(&pace->watch->lock);
    pace->wall_per_cpu = WALL_PER_CPU * (int64_t)MAX(pace->watch->facts.watches, 1);
    pthread_mutex_unlock(&pace->watch->lock);
    pace->savings_ns += (wall - pace->wall_ns) / pace->wall_per_cpu - (cpu - pace->cpu_ns);
    pace->savings_ns = MIN(pace->savings_ns, MAX_SAVINGS_NS);
    pace->wall_ns = wall;
    pace->cpu_ns = cpu;
}

/* False if the watch is stopping or, for a walk under way, if another caller wants to walk. */
static bool sleep_for(struct heap_watch *watch, int64_t ns, bool in_walk)
{
    int64_t deadline = now_ns() + ns;
    struct timespec until = {deadline / 1000000000, deadline % 1000000000};
    bool go_on;

    pthread_mutex_lock(&watch->lock);
    while ((go_on = !watch->stopping && !(in_walk && watch->hurried)) && now_ns() < deadline)
        pthread_cond_clockwait(&watch->changed, &watch->lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&watch->lock);
    return go_on;
}

static bool keep_pace(void *context, const char *step, uint64_t done, uint64_t total)
{
    struct pace *pace = context;

    (void)step, (void)done, (void)total;
    update_savings(pace);
    return sleep_for(
        pace->watch,
        pace->savings_ns < 0 ? (MIN_SLICE_NS - pace->savings_ns) * pace->wall_per_cpu : 0, true);
}

/* A listing reads the kernel's whole table, so padding alone is worth one only now and then, or
 * when many blocks have come or gone. */
static bool is_padding_stale(const struct heap_set *set, const struct heap_walk_options *options)
{
    int64_t listed = MAX(set->tracked_count, 0);

    return options->search_part == 1 ||
           llabs(set->live_count - listed) > MAX(listed / 8, FEW_BLOCKS);
}

/* False if the set would lack a heap. Missing pins or padding do not spoil it. */
static bool add_tracked(struct heap_watch *watch, struct heap_set *set,
                        struct heap_watch_facts facts, const struct heap_walk_options *options)
{
    struct tracked_blocks blocks = {watch->options.context, watch->options.list_blocks,
                                    facts.allocator, facts.blocks_complete};
    bool walked = heap_walker_serves(facts.allocator);

    if (!facts.blocks_tracked || !blocks.list)
        return true;
    if (!walked && heap_add_tracked(set, watch->options.target, &blocks, options))
        return false;
    if (options->previous) {
        set->tracked_padding_bytes = options->previous->tracked_padding_bytes;
        set->tracked_count = options->previous->tracked_count;
    }

    const struct heap_summary *heap = heap_set_find(set, walked ? HEAP_GLIBC : HEAP_TRACKED);

    if (heap && (heap_is_pinned(heap) || (walked && is_padding_stale(set, options))))
        heap_match_tracked(set, &blocks, options);
    return true;
}

static void publish(struct heap_watch *watch, struct heap_set *set, int64_t walked_at_ms)
{
    vec_for_each (heap, &set->heaps)
        heap->walked_at_ms = MAX(walked_at_ms - watch->options.started_ms, 0);
    pthread_mutex_lock(&watch->lock);

    struct heap_set *old = watch->latest;

    watch->latest = set;
    pthread_mutex_unlock(&watch->lock);
    heap_set_release(old);
}

static bool is_giving_way(struct heap_watch *watch, const struct heap_walk_options *options)
{
    return options->keep_going == keep_pace && !sleep_for(watch, 0, true);
}

static struct live_blocks count_blocks(const struct heap_watch *watch)
{
    return watch->options.count_blocks ? watch->options.count_blocks(watch->options.context)
                                       : (struct live_blocks){0};
}

static bool walk_and_count(struct heap_watch *watch, const struct heap_walk_options *options,
                           struct heap_set **set)
{
    struct live_blocks before = count_blocks(watch);
    int64_t began_ns = now_ns();

    if (heap_walk_process(watch->options.target, options, set, NULL))
        return false;

    struct live_blocks after = count_blocks(watch);

    (*set)->began_ns = began_ns;
    (*set)->live_bytes = (before.bytes + after.bytes) / 2;
    (*set)->live_count = (before.count + after.count) / 2;
    return true;
}

static bool walk(struct heap_watch *watch, struct heap_walk_options options)
{
    struct heap_set *set = NULL;

    pthread_mutex_lock(&watch->walking);
    pthread_mutex_lock(&watch->lock);

    struct heap_watch_facts facts = watch->facts;
    int64_t started_ms = now_ms();

    /* Only a walk replaces it, so it needs no reference of its own here. */
    options.previous = watch->latest;
    pthread_mutex_unlock(&watch->lock);

    bool fresh = walk_and_count(watch, &options, &set) &&
                 add_tracked(watch, set, facts, &options) && !is_giving_way(watch, &options);

    if (fresh)
        publish(watch, set, started_ms);
    else
        heap_set_release(set);
    pthread_mutex_unlock(&watch->walking);
    return fresh;
}

static void *run(void *context)
{
    struct heap_watch *watch = context;
    struct pace pace = {watch, .wall_ns = now_ns(), .cpu_ns = thread_cpu_ns()};
    int64_t last_cost_ns = 0;

    for (unsigned walks = 0;;) {
        update_savings(&pace);

        int64_t to_save_ns = MIN(last_cost_ns, MAX_SAVINGS_NS) - pace.savings_ns;

        if (!sleep_for(watch,
                       MAX(watch->options.interval_ms * NS_PER_MS, to_save_ns * pace.wall_per_cpu),
                       false))
            return NULL;

        int64_t before_ns = thread_cpu_ns();

        /* A search of all memory at once would hold up the walks for many seconds. */
        walks += walk(watch, (struct heap_walk_options){
                                 .search_part = walks % HEAP_SEARCH_PARTS + 1,
                                 .context = &pace,
                                 .keep_going = keep_pace,
                             });
        last_cost_ns = thread_cpu_ns() - before_ns;
    }
}

struct heap_watch *heap_watch_create(const struct heap_watch_options *options)
{
    struct heap_watch *watch = mem_alloc(1, sizeof(*watch));

    watch->options = *options;
    pthread_mutex_init(&watch->walking, NULL);
    pthread_mutex_init(&watch->lock, NULL);
    pthread_cond_init(&watch->changed, NULL);
    /* Without a thread, reports still get the walks that they ask for. */
    watch->has_thread = pthread_create(&watch->thread, NULL, run, watch) == 0;
    if (watch->has_thread)
        pthread_setname_np(watch->thread, "heap-walk");
    return watch;
}

void heap_watch_stop(struct heap_watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->stopping = true;
    pthread_cond_broadcast(&watch->changed);
    pthread_mutex_unlock(&watch->lock);
}

void heap_watch_destroy(struct heap_watch *watch)
{
    if (!watch)
        return;
    heap_watch_stop(watch);
    if (watch->has_thread)
        pthread_join(watch->thread, NULL);
    heap_set_release(watch->latest);
    pthread_cond_destroy(&watch->changed);
    pthread_mutex_destroy(&watch->lock);
    pthread_mutex_destroy(&watch->walking);
    free(watch);
}

void heap_watch_set_facts(struct heap_watch *watch, struct heap_watch_facts facts)
{
    pthread_mutex_lock(&watch->lock);
    watch->facts = facts;
    pthread_mutex_unlock(&watch->lock);
}

static void add_hurried(struct heap_watch *watch, int change)
{
    pthread_mutex_lock(&watch->lock);
    watch->hurried += change;
    pthread_cond_broadcast(&watch->changed);
    pthread_mutex_unlock(&watch->lock);
}

bool heap_watch_walk_now(struct heap_watch *watch, int64_t budget_ms)
{
    int64_t deadline = thread_cpu_ns() + budget_ms * NS_PER_MS;

    add_hurried(watch, 1);

    bool fresh = walk(
        watch, (struct heap_walk_options){.context = &deadline, .keep_going = heap_keep_budget});

    watch->outgrown = !fresh && thread_cpu_ns() >= deadline;
    add_hurried(watch, -1);
    return fresh;
}

bool heap_watch_is_outgrown(struct heap_watch *watch)
{
    return watch->outgrown;
}

struct heap_set *heap_watch_latest(struct heap_watch *watch)
{
    pthread_mutex_lock(&watch->lock);

    struct heap_set *set = watch->latest ? heap_set_retain(watch->latest) : NULL;

    pthread_mutex_unlock(&watch->lock);
    return set;
}
