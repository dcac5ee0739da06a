/* In a window, BPF notes who was last given each block of the sizes that grow. Before the probes
 * go, each block is read; from then on it is known by what it holds, which costs the target
 * nothing. One that changes, or that a later window sees made again, has not lasted. */
#include "object_watch.h"

#include "collector.h"
#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/probe/pool_takes.h"

#include <poll.h>
#include <pthread.h>

/* Of the limit. What it saves up pays for three windows at once. */
#define SHARE 0.15
#define SAVINGS_MS 25000

/* A window ends at the first of these. */
#define WINDOW_COST_NS (60 * NS_PER_MS)
#define WINDOW_NS (1000 * NS_PER_MS)
#define WINDOW_OBJECTS 2000

#define KEPT_WINDOWS 16
#define EAGER_WINDOWS 8
#define EAGER_REST_MS 1000
#define REST_MS 15000
/* The sites stay for good, and those of malloc need the room more. */
#define MAX_SITES (PROBES_MAX_SITES / 8)
/* No interpreter makes objects faster: a list of integers takes about this for each. */
#define LEAST_NS_PER_OBJECT 15

struct sample {
    struct lasting_object object;
    uint64_t address, print;
};

struct window {
    uint64_t sizes;
    double least_seconds, most_seconds;
    VEC(struct sample) samples;
};

struct object_watch {
    const struct subject *subject;
    struct mailbox *mailbox;
    int64_t trap_ns;
    _Atomic bool paused;
    _Atomic int64_t cost_ns;

    pthread_mutex_t lock;
    struct object_evidence evidence; /* under it */

    const struct module *module; /* the interpreter's; NULL until its heap first grows */
    const struct object_pool_ops *ops;
    void *pools;
    struct probe_plan plan;
    struct remote *remote;
    struct heap_growth *growth;
    struct growth_figures figures;
    VEC(struct window) windows; /* of the present growth, the oldest first */
    struct pacer budget;
    struct budget *shared_budget;
    int64_t due_ns;
    int64_t grew_ms; /* garbage that awaits collection can hide a rise for a moment */
    size_t sites;
    unsigned seed;
};

static void find_interpreter(struct object_watch *watch, const struct image *image)
{
    vec_for_each (code, &image->code) {
        for (size_t i = 0; code->module && !watch->pools && object_pool_registry[i]; i++) {
            watch->ops = object_pool_registry[i];
            watch->module = code->module;
            watch->pools = watch->ops->open(code->module->file, code->bias);
        }
    }
    /* Classic uprobes go one at a time, and a hundred would trap for seconds meanwhile. */
    if (watch->module && watch->pools && probes_use_multi_links(watch->subject->run.probes))
        pool_takes_plan(watch->module->file, &watch->plan);
}

static uint64_t growing_sizes(const struct growth_figures *figures)
{
    uint64_t sizes = 0;

    for (size_t i = 0; i < figures->group_count && !figures->only_trades; i++) {
        for (uint64_t grains = 1; grains < 64; grains++)
            sizes |= (uint64_t)class_set_has(&figures->groups[i].classes,
                                             size_class(grains * OBJECT_GRAIN))
                     << grains;
    }
    return sizes;
}

static struct pooled_object describe(const struct object_watch *watch, const struct sample *sample)
{
    return watch->ops->describe(watch->pools, watch->remote, sample->address, sample->object.bytes);
}

static void add_sample(void *context, uint64_t address, const struct sampled_object *object)
{
    struct window *window = context;

    vec_push(&window->samples,
             (struct sample){{object->site, .bytes = object->bytes}, .address = address});
}

static int by_address(const void *left, const void *right)
{
    return COMPARE(((const struct sample *)left)->address, ((const struct sample *)right)->address);
}

/* The probes are still on, and strike out any block that is made again meanwhile. */
static void take_samples(struct object_watch *watch, struct window *window)
{
    const struct subject *subject = watch->subject;

    probes_for_each_object(subject->run.probes, &subject->bpf, add_sample, window);
    vec_sort(&window->samples, by_address);
    remote_forget(watch->remote);
    vec_for_each (sample, &window->samples) {
        struct pooled_object seen = describe(watch, sample);

        memcpy(sample->object.type, seen.type, sizeof(seen.type));
        if (probes_remove_object(subject->run.probes, &subject->bpf, sample->address))
            sample->print = seen.print;
    }
}

static int64_t window_cost_ns(const struct object_watch *watch)
{
    const volatile struct object_window *counted = &watch->subject->bpf.state->objects;

    /* A hit that needs no stack adds about a quarter to the trap. */
    return (int64_t)(counted->hits * watch->trap_ns * 5 / 4 + counted->stacks_ns);
}

static void keep_open(struct object_watch *watch, struct window *window)
{
    volatile struct object_window *counted = &watch->subject->bpf.state->objects;
    int64_t began_ns = now_ns(), most_ns = MIN(WINDOW_COST_NS, watch->budget.max_savings_ns);
    uint64_t early_hits = counted->hits;

    counted->added = counted->idle_ns = 0;
    counted->last_hit_ns = began_ns;
    counted->sizes = window->sizes;
    while (!watch->paused && window_cost_ns(watch) < most_ns && counted->added < WINDOW_OBJECTS &&
           now_ns() - began_ns < WINDOW_NS)
        poll(NULL, 0, 2);
    counted->sizes = 0;
    window->most_seconds = (double)(now_ns() - began_ns) / 1e9;
    window->least_seconds =
        MIN((double)(counted->idle_ns + (counted->hits - early_hits) * LEAST_NS_PER_OBJECT) / 1e9,
            window->most_seconds);
}

/* False if the probes cannot be set. */
static bool sample(struct object_watch *watch, struct window *window)
{
    const struct subject *subject = watch->subject;
    AUTO_CLOSE int file = target_file_handle(elf_file_source(watch->module->file));
    size_t sites = probes_site_numbers(&subject->bpf);
    struct link_set links = {0};
    bool is_set = !probes_attach(subject->run.probes, &watch->plan, file, subject->bpf.pid,
                                 subject->bpf.pid, &links, &(struct error){0});

    if (is_set) {
        keep_open(watch, window);
        take_samples(watch, window);
    }
    probes_detach(subject->run.probes, &links);
    watch->sites += probes_site_numbers(&subject->bpf) - sites;
    return is_set;
}

static void drop_windows(struct object_watch *watch, size_t count)
{
    for (size_t i = 0; i < watch->windows.count; i++) {
        if (i < count)
            vec_free(&watch->windows.items[i].samples);
        else
            watch->windows.items[i - count] = watch->windows.items[i];
    }
    watch->windows.count -= count;
}

static void add_lasting(struct object_watch *watch, struct window *window,
                        struct object_samples *samples)
{
    const struct window *latest = vec_last(&watch->windows);
    size_t kept = 0;

    vec_for_each (each, &window->samples) {
        if (!each->print ||
            (latest->samples.count && bsearch(each, latest->samples.items, latest->samples.count,
                                              sizeof(*each), by_address)) ||
            describe(watch, each).print != each->print)
            continue;
        window->samples.items[kept++] = *each;
        vec_push(&samples->objects, each->object);
    }
    window->samples.count = kept;
    for (uint64_t grains = 1; grains < 64; grains++) {
        struct object_exposure *exposure = &samples->exposures[size_class(grains * OBJECT_GRAIN)];

        if (window->sizes >> grains & 1)
            *exposure = (struct object_exposure){exposure->least_seconds + window->least_seconds,
                                                 exposure->most_seconds + window->most_seconds,
                                                 exposure->windows + 1};
    }
}

/* Takes the reference. */
static void publish(struct object_watch *watch, const struct object_samples *samples)
{
    pthread_mutex_lock(&watch->lock);
    shared_release(watch->evidence.samples);
    watch->evidence = (struct object_evidence){samples, watch->figures};
    pthread_mutex_unlock(&watch->lock);
}

static void destroy_samples(void *self)
{
    vec_free(&((struct object_samples *)self)->objects);
    free(self);
}

/* The latest window is no evidence yet. */
static void review(struct object_watch *watch)
{
    struct object_samples *samples = mem_alloc(1, sizeof(*samples));

    samples->shared = SHARED(destroy_samples);
    samples->category = watch->module->name;
    drop_windows(watch, watch->windows.count > KEPT_WINDOWS);
    remote_forget(watch->remote);
    for (size_t i = 0; i + 1 < watch->windows.count; i++)
        add_lasting(watch, &watch->windows.items[i], samples);
    publish(watch, samples);
}

static int64_t on_timer(void *owner, int64_t now)
{
    struct object_watch *watch = owner;
    struct window window = {.sizes = growing_sizes(&watch->figures)};
    int64_t due_ns = MAX(watch->due_ns, pacer_due_ns(&watch->budget, WINDOW_COST_NS));
    volatile struct object_window *counted = &watch->subject->bpf.state->objects;

    if (watch->paused || !window.sizes || !watch->plan.groups.count || watch->sites > MAX_SITES)
        return INT64_MAX;
    if (now < due_ns)
        return due_ns;
    if (!budget_take_turn(watch->shared_budget, TURN_OBJECTS, now))
        return watch->due_ns = now + (REST_MS / 2 + rand_r(&watch->seed) % REST_MS) * NS_PER_MS;
    /* What the last window's probes have cost on their way out is in there too. */
    int64_t trailing_ns = window_cost_ns(watch);

    counted->hits = counted->stacks_ns = 0;
    if (!sample(watch, &window))
        probe_plan_release(&watch->plan);

    int64_t cost_ns = trailing_ns + window_cost_ns(watch);
    int rest_ms = watch->windows.count < EAGER_WINDOWS ? EAGER_REST_MS : REST_MS;

    counted->hits = counted->stacks_ns = 0;
    watch->cost_ns += cost_ns;
    budget_charge(watch->shared_budget, cost_ns);
    pacer_charge(&watch->budget, now_ns(), cost_ns);
    /* At random, so as not to keep step with the target. */
    watch->due_ns = now_ns() + (rest_ms / 2 + rand_r(&watch->seed) % rest_ms) * NS_PER_MS;
    vec_push(&watch->windows, window);
    review(watch);
    return watch->due_ns;
}

struct object_watch *object_watch_create(const struct collect_settings *settings,
                                         const struct subject *subject)
{
    struct object_watch *watch = mem_alloc(1, sizeof(*watch));

    *watch = (struct object_watch){
        .subject = subject,
        .trap_ns = settings->traps.emulated_ns,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .remote = remote_create(subject->target),
        .growth = heap_growth_create(),
        .budget =
            collector_budget(&(struct collector){.limit = settings->max_overhead_percent / 100},
                             SHARE, SAVINGS_MS, now_ns()),
        .shared_budget = settings->budget,
        .seed = (unsigned)now_ns(),
    };
    heap_growth_leave_exact(watch->growth, subject->started_ms, 0);
    watch->mailbox = mailbox_start("objects", watch, on_timer);
    return watch;
}

void object_watch_pause(struct object_watch *watch, bool paused)
{
    if (!watch)
        return;
    watch->paused = paused;
    mailbox_call(watch->mailbox, NULL, NULL);
}

void object_watch_destroy(struct object_watch *watch)
{
    if (!watch)
        return;
    watch->paused = true;
    mailbox_destroy(watch->mailbox);
    drop_windows(watch, watch->windows.count);
    vec_free(&watch->windows);
    shared_release(watch->evidence.samples);
    probe_plan_release(&watch->plan);
    heap_growth_destroy(watch->growth);
    remote_destroy(watch->remote);
    pthread_mutex_destroy(&watch->lock);
    if (watch->pools)
        watch->ops->close(watch->pools);
    free(watch);
}

int64_t object_watch_cost_ns(const struct object_watch *watch)
{
    return watch ? watch->cost_ns : 0;
}

struct observation {
    const struct image *image;
    struct heap_measure measure;
};

static void on_measure(void *owner, void *message)
{
    struct object_watch *watch = owner;
    const struct observation *observation = message;

    heap_growth_observe(watch->growth, &observation->measure, FIGURE_UNKNOWN);
    heap_growth_figures(watch->growth, now_ms(), &watch->figures);
    if (growing_sizes(&watch->figures))
        watch->grew_ms = now_ms();
    if (now_ms() - watch->grew_ms > REST_MS)
        drop_windows(watch, watch->windows.count);
    else if (!watch->module)
        find_interpreter(watch, observation->image);
    publish(watch, watch->windows.count ? shared_retain(watch->evidence.samples) : NULL);
    shared_release(observation->image);
}

void object_watch_observe(struct object_watch *watch, const struct image *image,
                          const struct heap_measure *measure)
{
    mailbox_post(watch->mailbox, on_measure, (struct observation){shared_retain(image), *measure});
}

struct object_evidence object_watch_evidence(struct object_watch *watch)
{
    pthread_mutex_lock(&watch->lock);

    struct object_evidence copy = watch->evidence;

    shared_retain(copy.samples);
    pthread_mutex_unlock(&watch->lock);
    return copy;
}
