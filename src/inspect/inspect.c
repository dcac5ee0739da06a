/* The steps of an inspection, in their order. graph.h says what each adds. */
#include "nmtbpf/inspect/inspect.h"

#include "kernel_roots.h"
#include "nmtbpf/base/text.h"
#include "objects.h"
#include "root_names.h"
#include "scan.h"
#include "summary.h"
#include "trial.h"

/* What the graph takes for a block with one pointer, after the walk's list has been freed. */
#define LEAST_BYTES_PER_BLOCK 24
#define MAX_BLOCKS (1U << 31)
/* How often the steps after the scan come by each block, all in all. */
#define VISITS_PER_BLOCK 8
#define NOTABLE_UNHELD_PART 20

struct run {
    const struct target *target;
    const struct inspect_options *options;
    struct inspection *result;
    struct effort effort;
    struct thread_lister *lister;
    struct areas areas;
    struct images images;
    struct heap_set *later_heaps;
    struct graph graph;
    made_blocks made;
    struct string_pool paths;
    bool was_at_rest;
    const char *doubt; /* why no block can be called lost */
};

static void destroy_inspection(void *self)
{
    struct inspection *inspection = self;

    heap_set_release(inspection->heaps);
    vec_free(&inspection->lost_sites);
    vec_free(&inspection->warnings);
    arena_release(&inspection->arena);
    free(inspection);
}

static void release_index(struct block_index *index)
{
    if (index)
        block_index_release(index);
    free(index);
}

static void release_run(struct run *run)
{
    struct graph *graph = &run->graph;

    release_index(graph->early);
    release_index(graph->late);
    vec_free(&graph->nodes);
    vec_free(&graph->first_edges);
    vec_free(&graph->edges);
    vec_free(&graph->roots);
    vec_free(&graph->headers);
    objects_destroy(graph->objects);
    types_destroy(graph->types);
    vec_free(&run->made);
    pool_release(&run->paths);
    heap_set_release(run->later_heaps);
    images_close(&run->images);
    areas_release(&run->areas);
    thread_lister_destroy(run->lister);
}

static int walk(struct run *run, struct error *err)
{
    struct heap_walk_options options = effort_walk_options(&run->effort);
    int rc = heap_walk_process(run->target, &options, &run->result->heaps, err);

    if (rc)
        return rc;

    struct heap_set *heaps = run->result->heaps;
    size_t count = heap_set_used_count(heaps);

    if (!heaps->heaps.count)
        return fail(err, -ENOENT, "%s",
                    heaps->refusals.count
                        ? heaps->refusals.items[0]
                        : "the process has no heap that nmtbpf can walk; for another allocator, "
                          "`nmtbpf -p PID` shows who makes new blocks");
    run->graph.early = mem_alloc(1, sizeof(*run->graph.early));
    if (count < MAX_BLOCKS)
        block_index_fill(run->graph.early, heaps, NULL, NULL);
    if (count >= MAX_BLOCKS ||
        (int64_t)count * LEAST_BYTES_PER_BLOCK > effort_spare_bytes(&run->effort))
        run->effort.failure = -ENOMEM;
    run->effort.heap_bytes = run->graph.early->bytes;
    return run->effort.failure;
}

static bool note_made(void *context, const struct tracked_block *tracked)
{
    struct run *run = context;
    struct used_block block = block_index_find(run->graph.early, tracked->address);

    if (block.number != NO_BLOCK && block.span->heap->kind->allocator) {
        uint64_t bytes = block_bytes(run->graph.early, block.number);
        uint32_t unasked = MIN(bytes - MIN(tracked->size, bytes), UINT32_MAX);

        vec_push(&run->made, (struct made_block){block.number, unasked, tracked->site_id});
    }
    return effort_spend(&run->effort, 16 * BLOCK_WORK);
}

/* A list that grows at its head hangs from a block that the first walk did not have. */
static void scan(struct run *run, const thread_records *threads_before)
{
    struct scan *scan = scan_create(&run->graph, &run->images, &run->areas, &run->effort);
    struct heap_walk_options options = effort_walk_options(&run->effort);

    options.previous = run->result->heaps;
    scan_early(scan);
    run->was_at_rest = threads_have_rested(run->lister, run->target, threads_before);
    if (!run->effort.failure && !run->was_at_rest && scan_has_loose_ends(scan)) {
        int rc = heap_walk_process(run->target, &options, &run->later_heaps, NULL);

        if (rc)
            run->effort.failure = run->effort.failure ?: rc;
        else
            scan_late(scan, run->later_heaps);
    }
    if (scan_met_swap(scan))
        run->doubt = DOUBT_OF_SWAP;
    scan_destroy(scan);
}

static bool any_is_unheld(const struct graph *graph)
{
    for (uint32_t node = 0; node < graph->early->blocks.count; node++) {
        if (graph->nodes.items[node].fate != FATE_HELD && graph->nodes.items[node].is_seen)
            return true;
    }
    return false;
}

static void claim_for_kernel(struct run *run, struct claimer *claimer)
{
    struct kernel_roots roots = kernel_roots_read(run->target, &run->effort);
    struct holder_name epoll = {pool_intern(&run->paths, "epoll's entries"),
                                .kind = HOLDER_MAPPING};

    vec_for_each (word, &roots.words) {
        struct used_block block = block_index_find(run->graph.early, *word & ADDRESS_MASK);

        if (block.number != NO_BLOCK)
            claim_for(claimer, epoll, block.number);
    }
    vec_free(&roots.words);
    if (roots.has_hidden)
        run->doubt = "requests wait in an io_uring, whose pointers nmtbpf cannot read";
}

/* What no pointer reaches is not lost in a heap of offsets, nor if it is the allocator's own. */
static void claim_for_heaps(struct run *run, struct claimer *claimer)
{
    const struct graph *graph = &run->graph;
    struct used_block block;

    for_each_block (block, graph->early) {
        const struct heap_summary *heap = block.span->heap;
        const struct node *node = &graph->nodes.items[block.number];
        const char *own = heap->kind->own_class;

        if (node->fate == FATE_HELD ||
            !(heap->kind->has_offsets ||
              (own && strcmp(graph->types->all.items[node->type].name, own) == 0)))
            continue;

        AUTO_FREE char *path = mem_printf("%s %s", own ? "allocator in" : "segment", heap->name);

        claim_for(claimer,
                  (struct holder_name){pool_intern(&run->paths, path), .kind = HOLDER_MAPPING},
                  block.number);
    }
}

static void find_holders(struct run *run, const struct list_maker *maker)
{
    struct graph *graph = &run->graph;
    struct root_names names = {graph, &run->images, &run->areas, .paths = &run->paths};
    struct claims claims = {0};

    effort_step(&run->effort, "Finding the holders",
                graph->nodes.count * VISITS_PER_BLOCK * BLOCK_WORK);
    graph_type_containers(graph, &run->effort);
    if (graph->objects)
        objects_link(graph->objects);
    graph_rank_edges(graph, &run->effort);
    if (run->effort.failure)
        return;

    struct claimer *claimer = claimer_create(graph, &claims, &run->effort);
    struct naming naming = {claimer, &claims, &run->paths, run->options->preview};

    if (graph->objects)
        objects_claim_for_variables(graph->objects, naming);
    claim_from_roots(claimer, root_namer_of(&names));
    if (any_is_unheld(graph))
        claim_for_heaps(run, claimer);
    if (run->options->finds_lost && any_is_unheld(graph))
        claim_for_kernel(run, claimer);
    if (graph->objects && any_is_unheld(graph))
        objects_claim_garbage(graph->objects, naming);
    claimer_destroy(claimer);
    summarise_held(maker, (struct holdings){&claims, &run->images, NULL, &run->made, &run->paths},
                   &run->result->objects);
    claims_release(&claims);
}

static void find_lost(struct run *run, const struct list_maker *maker, int64_t scan_ms)
{
    const struct heap_set *heaps = run->result->heaps;
    const char *doubt = run->doubt ?: run->was_at_rest ? doubt_of_walk(heaps) : NULL;

    if (!run->areas.threads.count)
        doubt = "a thread's register may point to them; run nmtbpf with sudo to read those";
    doubt = trial_run(&(struct trial){&run->graph, &run->images, &run->areas, heaps, run->lister,
                                      &run->effort, run->was_at_rest, doubt, scan_ms});
    run->result->objects.unreachable = summarise_lost(maker, &run->graph, &run->made, doubt);
    run->result->lost_sites = summarise_lost_sites(&run->graph, &run->made);
}

static void warn_of_unheld(struct inspection *result)
{
    const struct object_summary *objects = &result->objects;
    const struct unreachable_objects *lost = &objects->unreachable;
    int64_t moved = objects->bytes - objects->held_bytes - lost->bytes - lost->uncertain_bytes;

    if (moved > objects->bytes / NOTABLE_UNHELD_PART)
        vec_push(&result->warnings,
                 arena_printf(&result->arena,
                              "%s of the heap was freed or moved during the inspection, and has no "
                              "holder",
                              size_text(moved).text));
}

static void warn_of_objects(struct run *run)
{
    const struct objects *objects = run->graph.objects;
    const char *warning = objects ? objects->guide->warning(objects->self) : NULL;

    if (warning)
        vec_push(&run->result->warnings, arena_strdup(&run->result->arena, warning));
}

static int inspect(struct run *run, struct error *err)
{
    const struct inspect_options *options = run->options;
    const struct tracked_blocks *tracked = options->tracked;
    struct list_maker maker = {&run->graph, options->preview ? run->target : NULL,
                               .arena = &run->result->arena};
    int64_t began_ms = now_ms();
    thread_records threads = {0};

    thread_lister_hold(run->lister, options->held_thread);
    thread_lister_list(run->lister, target_pid(run->target), &threads);

    /* The mappings come first, so that no block that is mapped after the walk passes for one. */
    int rc = areas_read_mappings(&run->areas, run->target, err);

    if (!rc)
        images_open(&run->images, run->target, &run->areas.vmas, &run->effort);
    rc = rc ?: walk(run, err);
    if (!rc) {
        run->result->saw_tracked = tracked && tracked->list(tracked->context, note_made, run) == 0;
        maker.knows_ages = run->result->saw_tracked && options->tracked_since_attach;
        run->graph.types = types_create(&run->images);
        run->graph.objects = objects_create(&run->graph, &run->images);
        areas_find(&run->areas, &run->images, run->lister, run->result->heaps);
        scan(run, &threads);
    }
    vec_free(&threads);
    if (!rc && !run->effort.failure)
        find_holders(run, &maker);
    if (!rc && !run->effort.failure && options->finds_lost) {
        find_lost(run, &maker, now_ms() - began_ms);
        warn_of_unheld(run->result);
    }
    warn_of_objects(run);
    run->result->objects.inspect_ms = now_ms() - began_ms;
    return rc;
}

static int explain(const struct run *run, int rc, struct error *err)
{
    int pid = target_pid(run->target);

    if (rc == -ENOMEM)
        return fail(
            err, rc,
            "the heap of process %d has too many blocks for the %s that nmtbpf can take "
            "without risk; an inspection needs about 40 bytes a block, so free some memory, "
            "or run nmtbpf outside the cgroup that limits it",
            pid, size_text(run->effort.most_bytes).text);
    if (rc == -ESRCH)
        return fail(err, rc, "process %d exited while its heap was being read", pid);
    return fail(err, rc, "cannot read the heap of process %d: %s", pid, error_text(-rc));
}

int inspect_process(const struct target *target, const struct inspect_options *options,
                    struct inspection **out, struct error *err)
{
    struct run run = {target, options, mem_alloc(1, sizeof(*run.result)),
                      .lister = thread_lister_create(options->probes)};
    struct target_status status;

    run.effort = effort_begin(&options->walk, options->max_bytes);
    run.result->shared = SHARED(destroy_inspection);
    run.result->objects.unreachable =
        (struct unreachable_objects){FIGURE_UNKNOWN,
                                     FIGURE_UNKNOWN,
                                     FIGURE_UNKNOWN,
                                     FIGURE_UNKNOWN,
                                     .uncertain_count = FIGURE_UNKNOWN,
                                     .uncertain_bytes = FIGURE_UNKNOWN};

    int rc = inspect(&run, err);

    /* The pages of a process that is exiting look absent. */
    if (!rc && !run.effort.failure &&
        (target_read_status(target, &status) || !status.resident_bytes))
        run.effort.failure = -ESRCH;
    if (run.effort.failure)
        rc = explain(&run, run.effort.failure, err);
    release_run(&run);
    if (rc)
        shared_release(run.result);
    else
        *out = run.result;
    return rc;
}
