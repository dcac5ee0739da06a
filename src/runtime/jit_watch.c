/* A process with a runtime has a thread that takes its events as they come, whatever the refresh
 * interval. The loader adds runtimes to the set without `working`, so it waits for none of that. */
#include "jit_hub.h"
#include "own_map/own_map.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/runtime/perf_map.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

/* A JVM's frames cannot be walked until its layout is known, and it runs Java within moments. */
#define HURRIED_START_PERIOD_MS 2
#define START_PATIENCE_MS 2000
#define START_PERIOD_MS 20

struct jit_watch {
    struct jit_hub *hub;
    const struct target *target;
    struct jit_watch_options options;
    struct runtime_set *runtimes;

    pthread_t thread;
    int wake_fd;
    _Atomic bool subscribed; /* it has those two, and an inbox at the hub */
    _Atomic bool stopping, owns_map;
    _Atomic int64_t hurry_until_ms;
    _Atomic int thread_error, layout_error;
    const struct own_map *_Atomic own_map; /* of a runtime without an adapter, or NULL */

    pthread_mutex_t publishing; /* keeps an older layout from following a newer one */

    pthread_mutex_t working; /* of the set's code and names, and of what follows */
    uint64_t lost_events;
    struct perf_map *perf_map; /* NULL if none is wanted */
    bool perf_map_current, perf_map_is_targets;
    bool lacks_own_map; /* and has code that it would name */
    struct error perf_map_error;
};

static void publish_layout(struct jit_watch *watch)
{
    pthread_mutex_lock(&watch->publishing);

    struct jit_layout layout = runtime_set_layout(watch->runtimes);

    watch->layout_error =
        jit_maps_set_layout(jit_hub_maps(watch->hub), watch->options.epoch, &layout);
    pthread_mutex_unlock(&watch->publishing);
}

/* Under `working`, like the next. */
static void start_runtimes(struct jit_watch *watch)
{
    if (runtime_set_start(watch->runtimes) && watch->subscribed)
        publish_layout(watch);
}

static void take_events(struct jit_watch *watch)
{
    if (!watch->subscribed)
        return;

    struct jit_event_list taken = jit_hub_take_events(watch->hub, watch->options.epoch);

    runtime_set_handle(watch->runtimes, taken.events.items, taken.events.count);
    vec_free(&taken.events);
}

static int start_period_ms(const struct jit_watch *watch)
{
    if (!runtime_set_is_starting(watch->runtimes))
        return -1;
    return now_ms() < watch->hurry_until_ms ? HURRIED_START_PERIOD_MS : START_PERIOD_MS;
}

static void *run_watch(void *argument)
{
    struct jit_watch *watch = argument;
    eventfd_t ignored;

    while (!watch->stopping) {
        if (poll(&(struct pollfd){watch->wake_fd, POLLIN, 0}, 1, start_period_ms(watch)) > 0)
            eventfd_read(watch->wake_fd, &ignored);
        pthread_mutex_lock(&watch->working);
        start_runtimes(watch);
        take_events(watch);
        pthread_mutex_unlock(&watch->working);
    }
    return NULL;
}

/* Returns 0 or an errno. */
static int subscribe(struct jit_watch *watch)
{
    watch->wake_fd = eventfd(0, EFD_CLOEXEC);

    int error = watch->wake_fd < 0 ? errno : pthread_create(&watch->thread, NULL, run_watch, watch);

    if (error) {
        cleanup_close(&watch->wake_fd);
        return error;
    }
    jit_hub_subscribe(watch->hub, watch->options.epoch, watch->wake_fd);
    watch->subscribed = true;
    return 0;
}

struct jit_watch *jit_watch_create(struct jit_hub *hub, const struct target *target,
                                   const struct jit_watch_options *options)
{
    struct jit_watch *watch = mem_alloc(1, sizeof(*watch));
    struct target_status status;

    *watch = (struct jit_watch){
        .hub = hub,
        .target = target,
        .options = *options,
        .runtimes = runtime_set_create(target, options->by_instruction),
        .publishing = PTHREAD_MUTEX_INITIALIZER,
        .working = PTHREAD_MUTEX_INITIALIZER,
        .perf_map = options->no_perf_map ? NULL : perf_map_create(target, options->perf_map_path),
        .perf_map_is_targets = !options->perf_map_path && !target_read_status(target, &status) &&
                               status.namespace_pid == target_pid(target),
    };
    return watch;
}

void jit_watch_stop(struct jit_watch *watch)
{
    watch->stopping = true;
    if (watch->subscribed) {
        eventfd_write(watch->wake_fd, 1);
        pthread_join(watch->thread, NULL);
    }
    pthread_mutex_lock(&watch->working);
    take_events(watch);
    if (watch->subscribed) {
        jit_hub_unsubscribe(watch->hub, watch->options.epoch);
        close(watch->wake_fd);
        watch->subscribed = false;
    }
    runtime_set_stop(watch->runtimes);
    perf_map_destroy(watch->perf_map);
    watch->perf_map = NULL;
    pthread_mutex_unlock(&watch->working);
}

void jit_watch_destroy(struct jit_watch *watch)
{
    if (!watch)
        return;
    jit_watch_stop(watch);
    runtime_set_destroy(watch->runtimes);
    pthread_mutex_destroy(&watch->publishing);
    pthread_mutex_destroy(&watch->working);
    free(watch);
}

void jit_watch_add_module(struct jit_watch *watch, struct elf_file *file, uint64_t bias,
                          const char *name, const struct probe_plan *plan)
{
    struct runtime_module module = {.file = file,
                                    .bias = bias,
                                    .name = name,
                                    .find_category = watch->options.find_category,
                                    .context = watch->options.context};

    vec_for_each (placement, &plan->placements)
        module.probes_missing |=
            placement->failed && strcmp(placement->family, RUNTIME_PROBE_FAMILY) == 0;
    if (!watch->own_map)
        watch->own_map = own_map_find(file);
    if (!runtime_set_add_module(watch->runtimes, &module))
        return;
    watch->hurry_until_ms = now_ms() + START_PATIENCE_MS;
    if (!watch->subscribed)
        watch->thread_error = subscribe(watch);
    if (watch->subscribed) {
        publish_layout(watch);
        eventfd_write(watch->wake_fd, 1);
    }
}

static void note_losses(struct jit_watch *watch)
{
    uint64_t lost = watch->subscribed ? jit_hub_lost_events(watch->hub, watch->options.epoch) : 0;

    if (lost != watch->lost_events)
        runtime_set_events_lost(watch->runtimes);
    watch->lost_events = lost;
}

static void scan(struct jit_watch *watch, const struct jit_mapping_list *mappings, bool fresh)
{
    start_runtimes(watch);
    runtime_set_scan(watch->runtimes, fresh);
    take_events(watch);
    runtime_set_find_names(watch->runtimes, fresh);
    runtime_set_mappings(watch->runtimes, mappings);
    watch->lacks_own_map = watch->own_map && own_map_has_code(watch->own_map, mappings) &&
                           !perf_map_is_written_by(watch->target);
}

void jit_watch_refresh(struct jit_watch *watch, const struct jit_mapping_list *mappings, bool fresh)
{
    const struct code_map *code = runtime_set_code(watch->runtimes);

    pthread_mutex_lock(&watch->working);
    take_events(watch);
    note_losses(watch);
    if (!target_has_exited(watch->target))
        scan(watch, mappings, fresh);
    if (watch->perf_map && (code->count > code->mapping_count || watch->perf_map_current)) {
        watch->perf_map_error.text[0] = '\0';
        watch->perf_map_current = !perf_map_update(watch->perf_map, code, &watch->perf_map_error);
        watch->owns_map = watch->perf_map_current && watch->perf_map_is_targets;
    }
    pthread_mutex_unlock(&watch->working);
}

void jit_watch_report(struct jit_watch *watch, struct report *report)
{
    pthread_mutex_lock(&watch->working);

    struct jit_summary *summary = runtime_set_report(watch->runtimes, report);

    if (summary && watch->perf_map_current)
        summary->perf_map =
            text_clean(arena_strdup(&report->arena, perf_map_path(watch->perf_map)));
    report->jit = summary;
    if (watch->lacks_own_map)
        report_warn(report, "only %s can name its JIT code: %s", watch->own_map->runtime,
                    watch->own_map->cure);
    if (watch->perf_map_error.text[0])
        report_warn(report, "no perf map: %s", watch->perf_map_error.text);
    if (watch->thread_error)
        report_warn(report, "stacks do not name JIT code: there is no thread for its events (%s)",
                    strerror(watch->thread_error));
    if (watch->layout_error)
        report_warn(report, "stacks do not name JIT code: the kernel refused its layout (%s)",
                    strerror(-watch->layout_error));
    if (watch->lost_events)
        report_add_loss(report, "jit_event_dropped", (int64_t)watch->lost_events);
    pthread_mutex_unlock(&watch->working);
}

bool jit_watch_owns_map(struct jit_watch *watch)
{
    return watch->owns_map;
}

size_t jit_watch_resolve(struct jit_watch *watch, uint64_t entry, const struct frame **frames,
                         bool *named)
{
    pthread_mutex_lock(&watch->working);
    if (!runtime_set_knows(watch->runtimes, entry))
        take_events(watch);
    *named = runtime_set_knows(watch->runtimes, entry);

    size_t count = runtime_set_resolve(watch->runtimes, entry, frames);

    pthread_mutex_unlock(&watch->working);
    return count;
}
