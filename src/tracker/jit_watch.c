/* Names must be read while the code is still there, so a thread takes the probes' events every few
 * milliseconds, whatever the refresh interval. One lock covers the hub and all its watches. */
#include "jit_watch.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/probe/jit_maps.h"
#include "nmtbpf/runtime/perf_map.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define EVENT_PERIOD_MS 20
/* After an urgent event, so that a run of them wakes the thread once. Each waking costs the target
 * an interrupt, so the rest grows while the run lasts. */
#define MIN_REST_MS 3
#define MAX_REST_MS 12
#define EVENTS_IN_A_RUN 4
/* A JVM's frames cannot be walked until its layout is known, and it runs Java within moments. */
#define STARTING_PERIOD_MS 2
#define STARTING_PATIENCE_MS 2000

struct jit_watch {
    struct jit_hub *hub;
    const struct target *target;
    uint32_t epoch;
    uint16_t (*find_category)(void *context, const char *name);
    void *context;
    struct runtime_set *runtimes;
    int64_t hurry_until_ms;
    uint64_t lost_events;
    int layout_error;
    struct perf_map *perf_map; /* NULL if none is wanted */
    bool perf_map_current, perf_map_is_targets;
    struct error perf_map_error;
};

struct jit_hub {
    struct jit_maps *maps;
    pthread_mutex_t lock;
    struct table watches; /* by epoch */
    struct frame_store frames;
    pthread_t thread;
    int wake_fd;
    int rest_ms;
    bool stopping;
};

static void start_runtimes(struct jit_watch *watch)
{
    const struct jit_layout *layout = runtime_set_start(watch->runtimes);

    if (layout)
        watch->layout_error = jit_maps_set_layout(watch->hub->maps, watch->epoch, layout);
}

static size_t take_events(struct jit_hub *hub)
{
    const struct jit_event *events;
    size_t count = jit_maps_take_events(hub->maps, &events);

    for (size_t first = 0, end; first < count; first = end) {
        struct jit_watch *watch = table_get(&hub->watches, events[first].epoch);

        for (end = first + 1; end < count && events[end].epoch == events[first].epoch;)
            end++;
        if (watch)
            runtime_set_handle(watch->runtimes, events + first, end - first);
    }
    return count;
}

/* Returns how long to wait for the next round; -1 while no process has a JIT. */
static int serve(struct jit_hub *hub)
{
    int period = -1;

    table_for_each (slot, &hub->watches) {
        struct jit_watch *watch = slot->value;

        start_runtimes(watch);
        if (runtime_set_is_starting(watch->runtimes) && now_ms() < watch->hurry_until_ms)
            period = STARTING_PERIOD_MS;
        else if (period < 0 && runtime_set_has_adapters(watch->runtimes))
            period = EVENT_PERIOD_MS;
    }
    hub->rest_ms = take_events(hub) < EVENTS_IN_A_RUN
                       ? MIN_REST_MS
                       : MIN(hub->rest_ms + MIN_REST_MS, MAX_REST_MS);
    return period;
}

static void *run_hub(void *argument)
{
    struct jit_hub *hub = argument;
    struct pollfd fds[] = {{hub->wake_fd, POLLIN, 0}, {jit_maps_event_fd(hub->maps), POLLIN, 0}};
    eventfd_t ignored;

    pthread_mutex_lock(&hub->lock);
    while (!hub->stopping) {
        int period = serve(hub);

        pthread_mutex_unlock(&hub->lock);
        if (fds[1].revents)
            poll(NULL, 0, hub->rest_ms);
        if (poll(fds, ARRAY_SIZE(fds), period) > 0 && fds[0].revents)
            eventfd_read(hub->wake_fd, &ignored);
        pthread_mutex_lock(&hub->lock);
    }
    pthread_mutex_unlock(&hub->lock);
    return NULL;
}

static void free_hub(struct jit_hub *hub)
{
    if (hub->maps)
        jit_maps_close(hub->maps);
    cleanup_close(&hub->wake_fd);
    table_release(&hub->watches);
    pool_release(&hub->frames.strings);
    arena_release(&hub->frames.arena);
    pthread_mutex_destroy(&hub->lock);
    free(hub);
}

int jit_hub_create(struct bpf_object *object, struct jit_hub **out, struct error *err)
{
    struct jit_hub *hub = mem_alloc(1, sizeof(*hub));

    pthread_mutex_init(&hub->lock, NULL);
    hub->wake_fd = eventfd(0, EFD_CLOEXEC);

    int rc = hub->wake_fd < 0 ? fail_errno(err, "cannot make an event descriptor")
                              : jit_maps_open(object, &hub->maps, err);

    if (!rc && (errno = pthread_create(&hub->thread, NULL, run_hub, hub)))
        rc = fail_errno(err, "cannot start a thread for JIT events");
    if (rc)
        free_hub(hub);
    else
        *out = hub;
    return rc;
}

void jit_hub_destroy(struct jit_hub *hub)
{
    if (!hub)
        return;
    pthread_mutex_lock(&hub->lock);
    hub->stopping = true;
    pthread_mutex_unlock(&hub->lock);
    eventfd_write(hub->wake_fd, 1);
    pthread_join(hub->thread, NULL);
    free_hub(hub);
}

struct jit_watch *jit_watch_create(struct jit_hub *hub, const struct target *target,
                                   const struct jit_watch_options *options)
{
    struct jit_watch *watch = mem_alloc(1, sizeof(*watch));
    struct target_status status;

    *watch = (struct jit_watch){
        .hub = hub,
        .target = target,
        .epoch = options->epoch,
        .find_category = options->find_category,
        .context = options->context,
        .runtimes = runtime_set_create(target, &hub->frames),
        .perf_map = options->no_perf_map ? NULL : perf_map_create(target, options->perf_map_path),
        .perf_map_is_targets = !options->perf_map_path && !target_read_status(target, &status) &&
                               status.namespace_pid == target_pid(target),
    };
    runtime_set_by_instruction(watch->runtimes, options->by_instruction);
    pthread_mutex_lock(&hub->lock);
    table_put(&hub->watches, watch->epoch, watch);
    pthread_mutex_unlock(&hub->lock);
    return watch;
}

void jit_watch_destroy(struct jit_watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->hub->lock);
    table_remove(&watch->hub->watches, watch->epoch);
    pthread_mutex_unlock(&watch->hub->lock);
    jit_maps_forget(watch->hub->maps, watch->epoch);
    perf_map_destroy(watch->perf_map);
    runtime_set_destroy(watch->runtimes);
    free(watch);
}

void jit_watch_add_module(struct jit_watch *watch, struct elf_file *file, uint64_t bias,
                          const char *name, const struct probe_plan *plan)
{
    uint16_t ids[RUNTIME_MAX_TAGS] = {0};
    bool probed = true;

    vec_for_each (placement, &plan->placements)
        probed &= !placement->failed || strcmp(placement->family, RUNTIME_PROBE_FAMILY) != 0;
    pthread_mutex_lock(&watch->hub->lock);

    struct runtime_tags tags = runtime_set_add_module(watch->runtimes, file, bias, name, probed);

    pthread_mutex_unlock(&watch->hub->lock);
    /* The tracker's lock is taken before the hub's. */
    for (size_t i = 0; watch->find_category && i < tags.count; i++)
        ids[i] = watch->find_category(watch->context, tags.names[i]);
    pthread_mutex_lock(&watch->hub->lock);
    if (tags.count)
        runtime_set_tag_categories(watch->runtimes, ids);
    if (tags.count || runtime_set_is_starting(watch->runtimes)) {
        watch->hurry_until_ms = now_ms() + STARTING_PATIENCE_MS;
        start_runtimes(watch);
        eventfd_write(watch->hub->wake_fd, 1);
    }
    pthread_mutex_unlock(&watch->hub->lock);
}

static void scan(struct jit_watch *watch, const struct jit_mapping_list *mappings, bool fresh)
{
    start_runtimes(watch);
    runtime_set_scan(watch->runtimes, fresh);
    take_events(watch->hub);
    runtime_set_find_names(watch->runtimes, fresh);
    runtime_set_mappings(watch->runtimes, mappings);
}

void jit_watch_refresh(struct jit_watch *watch, const struct jit_mapping_list *mappings, bool fresh)
{
    const struct code_map *code = runtime_set_code(watch->runtimes);

    pthread_mutex_lock(&watch->hub->lock);
    take_events(watch->hub);

    uint64_t lost = jit_maps_lost_events(watch->hub->maps, watch->epoch);

    if (lost != watch->lost_events)
        runtime_set_events_lost(watch->runtimes);
    watch->lost_events = lost;
    if (!target_has_exited(watch->target))
        scan(watch, mappings, fresh);
    if (watch->perf_map && code->count) {
        watch->perf_map_error.text[0] = '\0';
        watch->perf_map_current = !perf_map_update(watch->perf_map, code, &watch->perf_map_error);
    }
    pthread_mutex_unlock(&watch->hub->lock);
}

void jit_watch_report(struct jit_watch *watch, struct report *report)
{
    pthread_mutex_lock(&watch->hub->lock);

    struct jit_summary *summary = runtime_set_report(watch->runtimes, report);

    if (summary && watch->perf_map_current)
        summary->perf_map =
            text_clean(arena_strdup(&report->arena, perf_map_path(watch->perf_map)));
    report->jit = summary;
    if (watch->perf_map_error.text[0])
        report_warn(report, "no perf map: %s", watch->perf_map_error.text);
    if (watch->layout_error)
        report_warn(report, "stacks do not name JIT code: the kernel refused its layout (%s)",
                    strerror(-watch->layout_error));
    if (watch->lost_events)
        report_add_loss(report, "jit_event_dropped", (int64_t)watch->lost_events);
    pthread_mutex_unlock(&watch->hub->lock);
}

bool jit_watch_owns_map(struct jit_watch *watch)
{
    pthread_mutex_lock(&watch->hub->lock);

    bool owned = watch->perf_map_current && watch->perf_map_is_targets;

    pthread_mutex_unlock(&watch->hub->lock);
    return owned;
}

size_t jit_watch_resolve(struct jit_watch *watch, uint64_t entry, const struct frame **frames,
                         bool *named)
{
    pthread_mutex_lock(&watch->hub->lock);
    if (!runtime_set_knows(watch->runtimes, entry))
        take_events(watch->hub);
    *named = runtime_set_knows(watch->runtimes, entry);

    size_t count = runtime_set_resolve(watch->runtimes, entry, frames);

    pthread_mutex_unlock(&watch->hub->lock);
    return count;
}
