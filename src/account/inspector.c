#include "inspector.h"

#include "nmtbpf/base/pacer.h"
#include "tracked_blocks.h"

#include <malloc.h>
#include <pthread.h>

#define NS_PER_MS 1000000LL

/* One part in so many of a core. With the walks' share, that is 5% of it on a quiet target. */
#define PACE 100
#define BUSY_PACE 300 /* while no growth is in doubt */
#define FIRST_SAVINGS_NS (500 * NS_PER_MS)
#define MAX_SAVINGS_NS (4000 * NS_PER_MS)

/* Inspections are apart by this part of the run so far, within bounds. */
#define SPACING_PART 5
#define MIN_SPACING_MS 2000
#define MAX_SPACING_MS 60000
/* On a busy target, unless samples wait to be placed: the whole run so far, and at least this. */
#define MIN_BUSY_SPACING_MS 12000
/* A busy target has left exact mode by then. */
#define MODE_OPEN_MS 1000
/* Of a heap that is no malloc's: more than its garbage comes and goes by. */
#define NOTABLE_OWN_GROWTH (1 << 20)
/* What the first two may borrow once it has: enough for about three million objects. */
#define LOAN_NS (3500 * NS_PER_MS)
/* For one that a trigger asks for. It may take as much memory as `nmtbpf inspect`. */
#define DEMANDED_NS (10000 * NS_PER_MS)

/* What the first is expected to cost; the later ones go by that. */
#define FIXED_COST_NS (20 * NS_PER_MS)
#define BLOCK_COST_NS 500
#define KIB_COST_NS 1000
#define BLOCK_COST_BYTES 40
/* Of nmtbpf's memory: so much, or a part of a larger heap. */
#define MOST_BYTES (128LL << 20)
#define MOST_PART 8

/* One inspection. All but the flags is its thread's until `has_ended`. */
struct attempt {
    const struct subject *subject;
    const char *allocator;
    struct allocator_list allocators;
    struct heap_set *previous;
    bool only_samples, has_suspects, has_all_blocks, preview, is_demanded;
    int64_t began_ms, allowed_ns, expected_ns, max_bytes;

    pthread_t thread;
    _Atomic bool is_cancelled, has_ended;
    int rc;
    int64_t cost_ns;
    struct inspection *inspection;
};

struct inspector {
    struct accountant_options options;
    struct pacer pacer; /* zeroed until the first heap has been walked */
    double cost_factor; /* what the last one took, over what was expected */
    int64_t last_ms, next_ms;
    int64_t first_own_bytes; /* in the heaps that are no malloc's; 0 until one has been walked */
    bool is_outgrown;        /* the one that is due cannot be afforded */
    bool is_large;           /* else it is only late, as on a slow host or in a large set */
    struct attempt *attempt;
    struct holder_watch *watch;
    const struct holder_trends *latest;
};

struct inspector *inspector_create(const struct accountant_options *options)
{
    struct inspector *inspector = mem_alloc(1, sizeof(*inspector));

    *inspector =
        (struct inspector){.options = *options, .cost_factor = 1, .watch = holder_watch_create()};
    return inspector;
}

struct listing {
    const struct attempt *attempt;
    uint32_t window_ms;
    heap_block_visitor visit;
    void *context;
};

/* Most samples go soon. Those that count have outlived a long watch. */
static bool pass_block(void *context, uint64_t address, const struct block *block)
{
    const struct listing *listing = context;

    if (listing->attempt->only_samples &&
        (!(block->category & BLOCK_FOCUSED) || (int32_t)(block->born_ms - listing->window_ms) >= 0))
        return true;

    struct tracked_block tracked = as_tracked(address, block);

    return listing->visit(listing->context, &tracked);
}

static int list_blocks(void *context, heap_block_visitor visit, void *visit_context)
{
    const struct attempt *attempt = context;
    const struct tracked_process *bpf = &attempt->subject->bpf;

    if (!bpf->state->total.live_count || (attempt->only_samples && !attempt->has_suspects))
        return 0;
    return probes_for_each_block(
        attempt->subject->run.probes, ALL_BLOCKS, bpf->epoch, pass_block,
        &(struct listing){attempt, __atomic_load_n(&bpf->state->window_ms, __ATOMIC_RELAXED), visit,
                          visit_context});
}

static bool keep_going(void *context, const char *step, uint64_t done, uint64_t total)
{
    struct attempt *attempt = context;

    return !attempt->is_cancelled && heap_keep_budget(&attempt->allowed_ns, step, done, total);
}

static void *run(void *context)
{
    struct attempt *attempt = context;
    struct tracked_blocks tracked = {attempt, list_blocks, .allocators = &attempt->allocators};

    attempt->rc = inspect_process(attempt->subject->target,
                                  &(struct inspect_options){
                                      .walk = {.allocator = attempt->allocator,
                                               .previous = attempt->previous,
                                               .context = attempt,
                                               .keep_going = keep_going},
                                      .preview = attempt->preview,
                                      .tracked = &tracked,
                                      .tracked_since_attach = attempt->has_all_blocks,
                                      .max_bytes = attempt->max_bytes,
                                      .probes = attempt->subject->run.probes,
                                  },
                                  &attempt->inspection, NULL);
    malloc_trim(0); /* or nmtbpf would stay as large as the graph was */
    attempt->cost_ns = thread_cpu_ns();
    attempt->has_ended = true;
    return NULL;
}

static void release_attempt(struct attempt *attempt)
{
    shared_release(attempt->inspection);
    heap_set_release(attempt->previous);
    free(attempt);
}

void inspector_stop(struct inspector *inspector)
{
    inspector->next_ms = INT64_MAX;
    inspector_latest(inspector);
    if (inspector->attempt)
        inspector->attempt->is_cancelled = true;
}

void inspector_destroy(struct inspector *inspector)
{
    inspector_stop(inspector);
    if (inspector->attempt) {
        pthread_join(inspector->attempt->thread, NULL);
        release_attempt(inspector->attempt);
    }
    shared_release(inspector->latest);
    holder_watch_destroy(inspector->watch);
    free(inspector);
}

const struct holder_trends *inspector_latest(struct inspector *inspector)
{
    struct attempt *attempt = inspector->attempt;
    struct placements placements;

    if (!attempt || !attempt->has_ended)
        return inspector->latest;
    pthread_join(attempt->thread, NULL);
    if (!attempt->is_demanded)
        pacer_charge(&inspector->pacer, now_ns(), attempt->cost_ns);
    /* One that ran out of time would have taken longer. */
    inspector->cost_factor = (double)attempt->cost_ns / (double)attempt->expected_ns *
                             (attempt->rc == -ECANCELED ? 2 : 1);
    inspector->is_outgrown =
        !attempt->is_cancelled && (attempt->rc == -ECANCELED || attempt->rc == -ENOMEM);
    if (!attempt->rc) {
        shared_release(inspector->latest);
        inspector->latest = holder_watch_observe(inspector->watch, attempt->inspection,
                                                 attempt->began_ms, &placements);
        collection_place(inspector->options.collection, placements);
    }
    release_attempt(attempt);
    inspector->attempt = NULL;
    return inspector->latest;
}

/* Returns what has been saved up, which keeps its worth when the pace changes. */
static int64_t set_pace(struct inspector *inspector, int64_t one_part_in, size_t processes)
{
    struct pacer *pacer = &inspector->pacer;
    int64_t now = now_ns();
    int64_t saved_ns = pacer->one_part_in
                           ? MIN((now - pacer->paid_until_ns) / pacer->one_part_in, MAX_SAVINGS_NS)
                           : FIRST_SAVINGS_NS / (int64_t)processes;

    one_part_in *= (int64_t)processes;
    *pacer = (struct pacer){one_part_in, MAX_SAVINGS_NS, now - saved_ns * one_part_in};
    return saved_ns;
}

/* What an inspection is expected to take, and the most memory that it may. */
struct need {
    int64_t ns, bytes, max_bytes;
};

/* All anonymous memory is read, since a pointer may be anywhere. */
static struct need estimate_need(const struct scan *scan)
{
    int64_t count = 0, bytes = scan->residency->anonymous;

    vec_for_each (heap, &scan->heaps->heaps)
        count += heap->used_count;
    return (struct need){FIXED_COST_NS + count * BLOCK_COST_NS + bytes / 1024 * KIB_COST_NS,
                         count * BLOCK_COST_BYTES, MAX(MOST_BYTES, bytes / MOST_PART)};
}

/* `plan` has the times and the bounds. */
static void start(struct inspector *inspector, const struct scan *scan, const struct image *image,
                  const struct alloc_snapshot *now, struct attempt plan)
{
    struct attempt *attempt = mem_alloc(1, sizeof(*attempt));

    memcpy(attempt, &plan, sizeof(plan));
    attempt->subject = inspector->options.subject;
    attempt->allocator = image->allocator;
    attempt->allocators = scan->allocators;
    attempt->previous = heap_set_retain(scan->heaps);
    attempt->only_samples = now->estimated;
    attempt->has_suspects = now->suspects.count;
    attempt->preview = inspector->options.preview;
    attempt->has_all_blocks = now->coverage == CALLS_ALL_SINCE_ATTACH;
    inspector->is_outgrown = false;
    inspector->last_ms = plan.began_ms;
    inspector->next_ms =
        plan.began_ms + MIN(MAX(plan.began_ms / SPACING_PART, MIN_SPACING_MS), MAX_SPACING_MS);
    if (pthread_create(&attempt->thread, NULL, run, attempt)) {
        release_attempt(attempt);
        return;
    }
    pthread_setname_np(attempt->thread, "inspect");
    inspector->attempt = attempt;
}

static int64_t used_bytes(const struct heap_set *set)
{
    int64_t bytes = 0;

    vec_for_each (heap, &set->heaps)
        bytes += heap->used_bytes;
    return bytes;
}

static int64_t own_heaps_bytes(const struct heap_set *set)
{
    int64_t bytes = 0;

    vec_for_each (heap, &set->heaps)
        bytes += heap->kind->allocator ? 0 : heap->used_bytes;
    return bytes;
}

/* Only two inspections name the holder in a heap whose calls are not probed, and the longer they
 * are put off while it grows, the more they cost. */
static bool is_pressing(const struct inspector *inspector, const struct scan *scan, int64_t at_ms)
{
    const struct holder_trends *first = inspector->latest;

    if (!first)
        return own_heaps_bytes(scan->heaps) - inspector->first_own_bytes >= NOTABLE_OWN_GROWTH;
    return !first->span_ms && at_ms - first->at_ms >= 2 * MIN_SPACING_MS &&
           own_heaps_bytes(scan->heaps) - own_heaps_bytes(first->inspection->heaps) >=
               NOTABLE_OWN_GROWTH;
}

/* Holders tell a leak from churn only by two inspections, the second after the samples have been
 * taken. So the cost of one is kept in hand until then, and while the mode is still open. */
static bool keeps_reserve(const struct inspector *inspector, const struct alloc_snapshot *now,
                          int64_t at_ms)
{
    return (now->estimated || at_ms < MODE_OPEN_MS) && now->counts_calls &&
           !(inspector->latest && now->wants_walks && now->suspects.count);
}

static bool can_wait(const struct inspector *inspector, int64_t at_ms)
{
    int64_t spacing_ms = MIN(MAX(inspector->last_ms, MIN_BUSY_SPACING_MS), MAX_SPACING_MS);

    return inspector->latest && at_ms < inspector->last_ms + spacing_ms;
}

void inspector_step(struct inspector *inspector, const struct scan *scan, const struct image *image,
                    size_t processes)
{
    const struct subject *subject = inspector->options.subject;
    int64_t at_ms = now_ms() - subject->started_ms;

    if (scan->heaps)
        holder_watch_note_walk(inspector->watch, used_bytes(scan->heaps));
    inspector_latest(inspector);

    if (inspector->attempt || !scan->heaps || !scan->residency || at_ms < inspector->next_ms)
        return;

    struct need need = estimate_need(scan);

    if (!need.bytes)
        return;

    inspector->first_own_bytes = inspector->first_own_bytes ?: own_heaps_bytes(scan->heaps);

    struct alloc_snapshot *now = collection_snapshot(inspector->options.collection, false);
    int64_t saved_ns =
        set_pace(inspector, now->estimated && !now->wants_walks ? BUSY_PACE : PACE, processes);
    double cost_ns = (double)need.ns * inspector->cost_factor;
    bool is_urgent = is_pressing(inspector, scan, at_ms);
    bool is_thrifty = is_urgent ? !inspector->latest : keeps_reserve(inspector, now, at_ms);

    inspector->is_large = 2 * need.ns > FIRST_SAVINGS_NS || need.bytes > need.max_bytes;
    /* The third then waits for longer. */
    saved_ns += is_urgent ? LOAN_NS / (int64_t)processes : 0;
    if (need.bytes > need.max_bytes || cost_ns * (1 + is_thrifty) > (double)saved_ns)
        inspector->is_outgrown = at_ms >= MODE_OPEN_MS;
    else if (!is_thrifty || !can_wait(inspector, at_ms))
        start(inspector, scan, image, now,
              (struct attempt){
                  .began_ms = at_ms,
                  .allowed_ns = saved_ns + (int64_t)cost_ns,
                  .expected_ns = need.ns,
                  .max_bytes = need.max_bytes,
              });
    alloc_snapshot_destroy(now);
}

void inspector_demand(struct inspector *inspector, const struct scan *scan,
                      const struct image *image)
{
    inspector_latest(inspector);
    if (inspector->attempt || !scan->heaps || !scan->residency)
        return;

    struct need need = estimate_need(scan);

    if (!need.bytes || need.ns > DEMANDED_NS)
        return;

    struct alloc_snapshot *now = collection_snapshot(inspector->options.collection, false);

    start(inspector, scan, image, now,
          (struct attempt){.is_demanded = true,
                           .began_ms = now_ms() - inspector->options.subject->started_ms,
                           .allowed_ns = DEMANDED_NS,
                           .expected_ns = need.ns});
    alloc_snapshot_destroy(now);
}

bool inspector_is_busy(const struct inspector *inspector)
{
    return inspector->attempt && !inspector->attempt->has_ended;
}

void inspector_report(const struct inspector *inspector, struct report *report)
{
    if (inspector->is_outgrown && inspector->is_large && !inspector->latest &&
        !report->target.exited)
        report_warn(report,
                    "the heap is too large to be inspected within this run's budget so far; "
                    "`nmtbpf inspect -p PID` says what it holds, and for whom");
    if (!inspector->latest)
        return;
    vec_for_each (warning, &inspector->latest->inspection->warnings)
        report_warn(report, "%s", *warning);
}
