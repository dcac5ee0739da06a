/* The thread waits until it has saved what the last walk cost and then runs at full speed, because
 * a live heap changes less under a short walk. If the savings run out, it sleeps in the middle. */
#include "nmtbpf/heap/heap_watch.h"

#include "nmtbpf/base/pacer.h"

#include <pthread.h>
#include <time.h>

#define NS_PER_MS 1000000
/* 4% of a core, which leaves room for the work that is done between two looks at the clock. */
#define WALL_PER_CPU 25
#define MAX_SAVINGS_NS (250LL * NS_PER_MS)
#define MIN_SLICE_NS (2LL * NS_PER_MS)

struct heap_watch {
    struct heap_watch_options options;
    pthread_t thread;
    bool has_thread;
    _Atomic bool outgrown;

    pthread_mutex_t lock; /* of what follows; never held through a walk */
    pthread_cond_t stopped;
    struct heap_watch_facts facts;
    struct heap_set *latest;
    bool stopping;
};

struct pace {
    struct heap_watch *watch;
    struct pacer pacer;
    int64_t charged_cpu_ns;
};

static struct heap_watch_facts current_facts(struct heap_watch *watch)
{
    pthread_mutex_lock(&watch->lock);

    struct heap_watch_facts facts = watch->facts;

    pthread_mutex_unlock(&watch->lock);
    return facts;
}

static void charge(struct pace *pace)
{
    int64_t cpu_ns = thread_cpu_ns();
    size_t watches = current_facts(pace->watch).watches;

    pace->pacer.one_part_in = WALL_PER_CPU * (int64_t)MAX(watches, 1);
    pacer_charge(&pace->pacer, now_ns(), cpu_ns - pace->charged_cpu_ns);
    pace->charged_cpu_ns = cpu_ns;
}

/* False if the watch is stopping. */
static bool sleep_until(struct heap_watch *watch, int64_t deadline_ns)
{
    struct timespec until = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    bool go_on;

    pthread_mutex_lock(&watch->lock);
    while ((go_on = !watch->stopping) && now_ns() < deadline_ns)
        pthread_cond_clockwait(&watch->stopped, &watch->lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&watch->lock);
    return go_on;
}

static bool keep_pace(void *context, const char *step, uint64_t done, uint64_t total)
{
    struct pace *pace = context;

    (void)step, (void)done, (void)total;
    charge(pace);
    return sleep_until(pace->watch, pacer_is_due(&pace->pacer, now_ns())
                                        ? 0
                                        : pacer_due_ns(&pace->pacer, MIN_SLICE_NS));
}

/* Takes the set. A paced walk may end after a fresh one that began later. */
static void publish(struct heap_watch *watch, struct heap_set *set)
{
    struct heap_set *older = set;

    vec_for_each (heap, &set->heaps)
        heap->walked_at_ms = MAX(set->began_ns / NS_PER_MS - watch->options.started_ms, 0);
    pthread_mutex_lock(&watch->lock);
    if (!watch->latest || watch->latest->began_ns < set->began_ns) {
        older = watch->latest;
        watch->latest = set;
    }
    pthread_mutex_unlock(&watch->lock);
    heap_set_release(older);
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
    (*set)->live.bytes = (before.bytes + after.bytes) / 2;
    (*set)->live.swing_bytes = llabs(after.bytes - before.bytes);
    (*set)->live.count = (before.count + after.count) / 2;
    (*set)->live.process_resident_bytes =
        (before.process_resident_bytes + after.process_resident_bytes) / 2;
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        (*set)->live.category_bytes[id] =
            (before.category_bytes[id] + after.category_bytes[id]) / 2;
    return true;
}

static bool walk(struct heap_watch *watch, struct heap_walk_options options)
{
    struct heap_watch_facts facts = current_facts(watch);
    struct tracked_blocks blocks = {watch->options.context, watch->options.list_blocks,
                                    facts.blocks_complete, &facts.allocators};
    struct heap_set *previous = heap_watch_latest(watch), *set = NULL;

    options.allocator = facts.allocator;
    options.previous = previous;

    bool whole = walk_and_count(watch, &options, &set) &&
                 (!facts.blocks_tracked || !blocks.list ||
                  heap_add_tracked(set, watch->options.target, &blocks, &options) == 0);

    if (whole)
        publish(watch, set);
    else
        heap_set_release(set);
    heap_set_release(previous);
    return whole;
}

static void *run(void *context)
{
    struct heap_watch *watch = context;
    struct pace pace = {watch, {WALL_PER_CPU, MAX_SAVINGS_NS, now_ns()}, thread_cpu_ns()};
    int64_t interval_ns = watch->options.interval_ms * NS_PER_MS, last_cost_ns = 0;
    unsigned walks = 0;
    bool roughly = false;

    while (
        sleep_until(watch, MAX(now_ns() + interval_ns, pacer_due_ns(&pace.pacer, last_cost_ns)))) {
        int64_t before_ns = thread_cpu_ns();

        /* Until the first scan, the loader may still be waiting for the files that a walk opens. */
        if (!current_facts(watch).watches)
            continue;
        /* A search of all memory at once would hold up the walks for many seconds. */
        walks += walk(watch, (struct heap_walk_options){
                                 .roughly = roughly,
                                 .search_part = walks % HEAP_SEARCH_PARTS + 1,
                                 .context = &pace,
                                 .keep_going = keep_pace,
                             });
        last_cost_ns = thread_cpu_ns() - before_ns;
        roughly |= walks > 1 && last_cost_ns > MAX_SAVINGS_NS;
        charge(&pace);
    }
    return NULL;
}

struct heap_watch *heap_watch_create(const struct heap_watch_options *options)
{
    struct heap_watch *watch = mem_alloc(1, sizeof(*watch));

    watch->options = *options;
    pthread_mutex_init(&watch->lock, NULL);
    pthread_cond_init(&watch->stopped, NULL);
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
    pthread_cond_broadcast(&watch->stopped);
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
    pthread_cond_destroy(&watch->stopped);
    pthread_mutex_destroy(&watch->lock);
    free(watch);
}

void heap_watch_set_facts(struct heap_watch *watch, struct heap_watch_facts facts)
{
    pthread_mutex_lock(&watch->lock);
    watch->facts = facts;
    pthread_mutex_unlock(&watch->lock);
}

bool heap_watch_walk_now(struct heap_watch *watch, int64_t budget_ms)
{
    int64_t deadline = thread_cpu_ns() + budget_ms * NS_PER_MS;
    bool fresh = walk(
        watch, (struct heap_walk_options){.context = &deadline, .keep_going = heap_keep_budget});

    watch->outgrown = !fresh && thread_cpu_ns() >= deadline;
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
