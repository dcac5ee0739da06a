/* The thread that runs a collector, with the kernel behind its port. */
#include "attachment.h"
#include "counters.h"
#include "object_watch.h"

#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/base/series.h"
#include "nmtbpf/heap/heap.h"
#include "nmtbpf/probe/syscalls.h"

/* Most children exec at once, and so need no cleaning; and one cleaning serves them all. */
#define CLEAN_DELAY_NS (20 * NS_PER_MS)
#define CLEAN_SPACING_NS (250 * NS_PER_MS)

struct collection {
    /* These never change. */
    struct collect_settings settings;
    const struct subject *subject;
    struct mailbox *mailbox;

    struct budget_member member;
    struct attachment *attachment; /* NULL once it has stopped, or passed its links on */
    struct collector collector;    /* without ops until the first image */
    struct object_watch *objects;  /* NULL until an interpreter's own heap is found */
    bool has_allocator, paused;
    bool wants_splits, mappings_paused;
    int64_t step_due_ns, clean_due_ns, cleaned_ns;
    struct series minute_costs;
    struct growth_figures growth;
    bool growth_is_stale;
};

/* The port */

static void link_splits(const struct collection *collection)
{
    attachment_set_part(collection->attachment, PART_SPLITS,
                        collection->wants_splits && !collection->mappings_paused);
}

static int64_t set_part(void *context, enum probe_part part, bool on)
{
    struct collection *collection = context;

    attachment_set_part(collection->attachment, part, on);
    if (part == PART_MAPPINGS) {
        collection->mappings_paused = !on;
        link_splits(collection);
    }
    return now_ns();
}

static bool is_settled(void *context)
{
    const struct collection *collection = context;

    return probes_are_settled(collection->subject->run.probes);
}

static struct probe_cost read_cost(void *context)
{
    const struct collection *collection = context;

    return probes_cost(&collection->subject->bpf, &collection->settings.traps);
}

static void read_sites(void *context, site_totals_list *sites)
{
    const struct collection *collection = context;

    counters_read_site_totals(collection->subject, sites);
}

static void take_samples(void *context, struct harvest *harvest)
{
    counters_take_samples(((const struct collection *)context)->subject, harvest);
}

static void retire_blocks(void *context)
{
    const struct collection *collection = context;

    probes_retire_blocks(collection->subject->run.probes, &collection->subject->bpf);
}

/* What the budget calls, on its own thread */

static int64_t tell_cost(void *context)
{
    return read_cost(context).ns;
}

static void on_wake(void *owner, void *message)
{
    struct collection *collection = owner;

    (void)message;
    if (collection->collector.ops->step)
        collection->step_due_ns = 0;
}

static void wake(void *context)
{
    mailbox_send(((const struct collection *)context)->mailbox, on_wake, NULL, 0);
}

/* The thread */

static int64_t run_timers(void *owner, int64_t now)
{
    struct collection *collection = owner;
    struct collector *collector = &collection->collector;

    if (!collection->attachment || collection->paused)
        return INT64_MAX;
    if (now >= collection->step_due_ns) {
        collection->step_due_ns = collector->ops->step(collector, now);
        collection->member.samples = collector->ops->only_samples;
    }
    if (now >= collection->clean_due_ns) {
        attachment_clean_children(collection->attachment);
        collection->clean_due_ns = INT64_MAX;
        collection->cleaned_ns = now;
    }
    return MIN(collection->step_due_ns, collection->clean_due_ns);
}

struct collection *collection_create(const struct collect_settings *settings,
                                     const struct subject *subject)
{
    struct collection *collection = mem_alloc(1, sizeof(*collection));

    *collection = (struct collection){
        .settings = *settings,
        .subject = subject,
        .member = {.context = collection, .cost_ns = tell_cost, .wake = wake},
        .attachment = attachment_create(subject),
        .step_due_ns = INT64_MAX,
        .clean_due_ns = INT64_MAX,
    };
    collection->collector = (struct collector){
        .port = {collection, subject->bpf.state, probes_started_ns(subject->run.probes),
                 subject->notes, set_part, is_settled, read_cost, read_sites, take_samples,
                 retire_blocks},
        .limit = settings->max_overhead_percent / 100 * budget_probes_part(settings->budget),
        .budget = settings->budget,
        .member = &collection->member,
        .max_blocks = settings->max_blocks,
        .growth = heap_growth_create(),
    };
    series_advance(&collection->minute_costs, (struct series_point){now_ms(), 0}, MINUTE_MS);
    collection->mailbox = mailbox_start("collect", collection, run_timers);
    return collection;
}

static void on_stop(void *owner, void *message)
{
    struct collection *collection = owner;

    (void)message;
    object_watch_pause(collection->objects, true);
    probes_enable(&collection->subject->bpf, false);
    budget_leave(collection->settings.budget, &collection->member);
    attachment_destroy(collection->attachment);
    collection->attachment = NULL;
}

void collection_stop(struct collection *collection)
{
    mailbox_send(collection->mailbox, on_stop, NULL, 0);
}

void collection_destroy(struct collection *collection)
{
    struct collector *collector = &collection->collector;

    collection_stop(collection);
    mailbox_destroy(collection->mailbox);
    if (collector->ops && collector->ops->release)
        collector->ops->release(collector);
    object_watch_destroy(collection->objects);
    heap_growth_destroy(collector->growth);
    free(collection);
}

static void on_swap_attachment(void *owner, void *message)
{
    struct collection *collection = owner;
    struct attachment **other = message, *own = collection->attachment;

    object_watch_pause(collection->objects, true);
    collection->attachment = *other;
    *other = own;
    if (collection->attachment && own)
        attachment_pass_to(collection->attachment, collection->subject);
    else if (collection->attachment)
        on_stop(collection, NULL);
}

void collection_inherit(struct collection *collection, struct collection *previous)
{
    struct attachment *attachment = NULL;

    mailbox_call(previous->mailbox, on_swap_attachment, &attachment);
    if (attachment)
        mailbox_call(collection->mailbox, on_swap_attachment, &attachment);
    attachment_destroy(attachment);
}

struct image_change {
    const struct image *image;
    bool held;
    struct error *err;
    int rc;
};

static void start_counting(struct collection *collection, const struct image *image)
{
    const struct subject *subject = collection->subject;
    struct collector *collector = &collection->collector;
    int rc =
        image_bypasses_libc(image) ? probes_trace_syscalls(subject->run.probes, &subject->bpf) : 0;

    if (rc)
        notes_warn(subject->notes,
                   "the program has no C library to probe, and the kernel refused the system-call "
                   "tracepoint (%s), so its new mappings count as " CATEGORY_UNKNOWN,
                   strerror(-rc));
    attachment_set_part(collection->attachment, PART_LASTING, true);
    set_part(collection, PART_MAPPINGS, true);

    int64_t now = now_ns();

    collector->ops = collection->settings.collector;
    collector->started_ms = now / NS_PER_MS;
    collection->member.samples = collector->ops->only_samples;
    budget_join(collector->budget, &collection->member);
    heap_growth_leave_exact(collector->growth, collector->started_ms, 0);
    if (collector->ops->start)
        collector->ops->start(collector, now);
    if (collector->ops->step)
        collection->step_due_ns = now;
    /* Only now, or a block could be seen coming and not going. */
    probes_enable(&subject->bpf, true);
}

static void on_image(void *owner, void *message)
{
    struct collection *collection = owner;
    struct image_change *change = message;

    collection->has_allocator = change->image->allocator;
    collection->collector.rounding = &heap_kind_of_allocator(change->image->allocator)->rounding;
    if (!collection->attachment)
        return;
    attachment_set_image(collection->attachment, change->image, change->held);
    if (!collection->collector.ops)
        start_counting(collection, change->image);
    change->rc = attachment_take_error(collection->attachment, change->err);
}

int collection_set_image(struct collection *collection, const struct image *image, bool held,
                         struct error *err)
{
    struct image_change change = {image, held, err, 0};

    mailbox_call(collection->mailbox, on_image, &change);
    return change.rc;
}

static void on_pause(void *owner, void *message)
{
    struct collection *collection = owner;
    struct collector *collector = &collection->collector;

    collection->paused = *(bool *)message;
    if (!collection->attachment)
        return;
    object_watch_pause(collection->objects, collection->paused);
    if (collector->ops && collector->ops->interrupt)
        collector->ops->interrupt(collector, now_ns());
    attachment_pause(collection->attachment, collection->paused);
}

void collection_pause(struct collection *collection, bool paused)
{
    mailbox_call(collection->mailbox, on_pause, &paused);
}

static void on_snapshot(void *owner, void *message)
{
    struct collection *collection = owner;
    const struct collect_settings *settings = &collection->settings;
    const struct collector_ops *ops = collection->collector.ops;
    struct alloc_snapshot *out = message;
    struct probe_cost cost = read_cost(collection);
    struct series_point minute = series_advance(
        &collection->minute_costs,
        (struct series_point){now_ms(), cost.ns + object_watch_cost_ns(collection->objects)},
        MINUTE_MS);

    /* Nanoseconds in a millisecond are parts in a million. */
    out->overhead_ppm = minute.amount / MAX(minute.at_ms, 1);
    if (cost.hits)
        out->probe_hit_ns = cost.ns / cost.hits;
    if (settings->collector->keeps_to_limit)
        out->max_overhead_ppm = (int64_t)(settings->max_overhead_percent * PPM_PER_PERCENT + 0.5);
    out->counts_calls = ops && ops->counts_calls && collection->has_allocator;
    if (!out->counts_calls)
        out->coverage = CALLS_SOME;
    if (ops && ops->counts_calls && !collection->has_allocator)
        report_warn(out->remarks,
                    "no allocator that can be traced was found, so the malloc figures are "
                    "unknown; it must be one that the manual lists, with symbols");
    if (collection->growth_is_stale)
        heap_growth_figures(collection->collector.growth, now_ms(), &collection->growth);
    collection->growth_is_stale = false;
    out->growth = collection->growth;
    if (collection->objects)
        out->objects = object_watch_evidence(collection->objects);
    (ops ? ops : &none_collector)->snapshot(&collection->collector, out);
    if (out->estimated_since_ms > 0)
        out->estimated_since_ms +=
            collection->collector.started_ms - collection->subject->started_ms;
}

/* The tables are read here, since that can take as long as a whole burst should. */
struct alloc_snapshot *collection_snapshot(struct collection *collection, bool with_sites)
{
    struct alloc_snapshot *snapshot = alloc_snapshot_create();

    counters_read(collection->subject, collection->settings.max_blocks, with_sites, snapshot);
    mailbox_call(collection->mailbox, on_snapshot, snapshot);
    return snapshot;
}

static void on_measure(void *owner, void *message)
{
    struct collection *collection = owner;

    if (collection->collector.ops)
        collector_observe(&collection->collector, now_ns(), message);
    collection->growth_is_stale = true;
}

void collection_observe(struct collection *collection, const struct heap_measure *measure)
{
    mailbox_post(collection->mailbox, on_measure, *measure);
}

static void on_placements(void *owner, void *message)
{
    struct collector *collector = &((struct collection *)owner)->collector;
    struct placements *placements = message;

    if (collector->ops && collector->ops->place)
        collector->ops->place(collector, now_ns(), *placements);
    else
        vec_free(&placements->samples);
}

void collection_place(struct collection *collection, struct placements placements)
{
    mailbox_post(collection->mailbox, on_placements, placements);
}

struct pool_measure {
    const struct image *image;
    struct heap_measure measure;
};

static void on_pools(void *owner, void *message)
{
    struct collection *collection = owner;
    const struct pool_measure *pools = message;

    if (!collection->objects && collection->attachment && !collection->paused)
        collection->objects = object_watch_create(&collection->settings, collection->subject);
    if (collection->objects) {
        struct object_evidence evidence = object_watch_evidence(collection->objects);

        object_watch_observe(collection->objects, pools->image, &pools->measure);
        collection->collector.pools_rate = groups_rate(&evidence.growth);
        shared_release(evidence.samples);
    }
    shared_release(pools->image);
}

void collection_observe_pools(struct collection *collection, const struct image *image,
                              const struct heap_set *heaps)
{
    const struct subject *subject = collection->subject;

    vec_for_each (heap, &heaps->heaps) {
        if (heap->kind->allocator || !heap->slab_class_count || heap->partial ||
            !collection->settings.collector->counts_calls)
            continue;

        struct pool_measure pools = {
            shared_retain(image),
            {GAUGE_USED, subject->started_ms + heap->walked_at_ms, .bytes = heap->used_bytes}};

        memcpy(pools.measure.census.bytes, heap->class_bytes, sizeof(pools.measure.census.bytes));
        mailbox_post(collection->mailbox, on_pools, pools);
        return;
    }
}

static void on_splits(void *owner, void *message)
{
    struct collection *collection = owner;

    collection->wants_splits = *(bool *)message;
    if (collection->attachment)
        link_splits(collection);
}

void collection_probe_splits(struct collection *collection, bool wanted)
{
    mailbox_call(collection->mailbox, on_splits, &wanted);
}

static void on_fork(void *owner, void *message)
{
    struct collection *collection = owner;

    (void)message;
    if (collection->clean_due_ns == INT64_MAX)
        collection->clean_due_ns =
            MAX(now_ns() + CLEAN_DELAY_NS, collection->cleaned_ns + CLEAN_SPACING_NS);
}

void collection_note_fork(struct collection *collection)
{
    mailbox_send(collection->mailbox, on_fork, NULL, 0);
}

static void on_anchor_exit(void *owner, void *message)
{
    const struct collection *collection = owner;

    (void)message;
    if (collection->attachment)
        attachment_move_anchor(collection->attachment);
}

void collection_move_anchor(struct collection *collection)
{
    mailbox_send(collection->mailbox, on_anchor_exit, NULL, 0);
}
