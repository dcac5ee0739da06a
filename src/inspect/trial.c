#include "trial.h"

#include "kernel_roots.h"
#include "lost.h"
#include "recheck.h"
#include "streak.h"

/* Most blocks that only a register or a pipe holds have moved on within this. */
#define LEAST_TRIAL_MS 1000
#define PASS_EVERY_MS 100
/* Passes go on for the longer of these, and then as long as there have been too few. */
#define PATIENCE_MS 3000
#define PATIENCE_SCANS 2
#define LEAST_PASSES 3
#define MAX_PASSES 32
/* A busy heap hides a little from each walk, and each time something else. */
#define MAX_UNWALKED_PART 100

static const char near_miss[] =
    "only a word that is most likely stale points to them: past the end of an array or a stack";
static const char hidden[] = "they are pointed to in an unaligned, inverted or compressed form";
static const char unsettled[] =
    "such blocks, or the threads that cache them, kept changing while they were looked for";

static const struct thread_record *find_thread(const thread_records *threads, size_t likely,
                                               uint32_t tid)
{
    for (size_t i = 0; i < threads->count; i++) {
        const struct thread_record *thread = &threads->items[(likely + i) % threads->count];

        if (thread->tid == tid)
            return thread;
    }
    return NULL;
}

/* Their times only rise, so equal sums mean that each is equal. */
static uint64_t sum_up(const thread_records *threads, bool *any_runs)
{
    uint64_t sum = 0;

    vec_for_each (thread, threads) {
        sum += thread->ran_ns + thread->tid;
        *any_runs |= thread->is_running;
    }
    return sum;
}

bool threads_have_rested(const struct thread_lister *lister, const struct target *target,
                         const thread_records *then)
{
    thread_records now = {0};
    bool any_runs = !thread_lister_list(lister, target_pid(target), &now);
    bool is_same = sum_up(&now, &any_runs) == sum_up(then, &any_runs);

    vec_free(&now);
    return is_same && !any_runs;
}

/* A thread that has waited for a processor all the while may be in the middle of moving a pointer.
 */
static bool any_is_starved(const thread_records *then, const thread_records *now)
{
    vec_for_each (thread, now) {
        const struct thread_record *earlier =
            thread->is_running ? find_thread(then, thread - now->items, thread->tid) : NULL;

        if (earlier && earlier->ran_ns == thread->ran_ns)
            return true;
    }
    return false;
}

static uint64_t sum_ids(const thread_records *threads)
{
    uint64_t sum = 0;

    vec_for_each (thread, threads)
        sum += thread->tid;
    return sum;
}

const char *doubt_of_walk(const struct heap_set *heaps)
{
    vec_for_each (heap, &heaps->heaps) {
        if (heap->partial &&
            (!heap->changing || heap->unwalked_bytes > heap_size(heap) / MAX_UNWALKED_PART))
            return "a part of the heap could not be walked, and may point to them";
    }
    return NULL;
}

struct passes {
    const struct trial *trial;
    struct recheck *recheck;
    struct streak *streaks;  /* by type */
    thread_records threads;  /* as of the last pass */
    const char *doubt;       /* of the last pass that was not sound */
    size_t suspects;         /* after the last pass */
    unsigned thread_changes; /* the passes at which some had started or ended */
};

static uint32_t *count_leaders(const struct graph *graph)
{
    uint32_t *counts = mem_alloc(graph->types->all.count, sizeof(*counts));

    vec_for_each (node, &graph->nodes)
        counts[node->type] += node->is_leader && node->fate == FATE_SUSPECT;
    return counts;
}

/* The mappings are read after the walk, so that a block which that missed is read as one. */
static bool make_pass(struct passes *passes)
{
    const struct trial *trial = passes->trial;
    const struct target *target = trial->images->host.target;
    struct heap_walk_options options = effort_walk_options(trial->effort);
    struct heap_set *heaps = NULL;
    struct areas areas = {0};

    options.previous = trial->heaps;

    int rc = heap_walk_process(target, &options, &heaps, NULL)
                 ?: areas_read_mappings(&areas, target, NULL);
    const char *doubt = unsettled;

    if (!rc) {
        AUTO_FREE struct block_index *now = mem_alloc(1, sizeof(*now));

        block_index_fill(now, heaps, NULL, NULL);
        areas_find(&areas, trial->images, trial->lister, heaps);
        recheck_running(passes->recheck, &areas, now);
        block_index_release(now);
        if (areas.threads.count && !any_is_starved(&passes->threads, &areas.threads))
            doubt = doubt_of_walk(heaps);
        passes->thread_changes += sum_ids(&passes->threads) != sum_ids(&areas.threads);
        free(passes->threads.items);
        passes->threads = areas.threads;
        vec_unshare(&passes->threads);
    }
    trial->effort->failure = trial->effort->failure ?: rc;
    passes->doubt = doubt ?: passes->doubt;
    areas_release(&areas);
    heap_set_release(heaps);
    return !doubt;
}

static bool is_settled(const struct passes *passes, size_t type)
{
    return streak_is_settled(&passes->streaks[type], passes->thread_changes > 1);
}

/* Returns whether more passes are needed. */
static bool add_pass(struct passes *passes, bool is_sound, bool is_long_enough)
{
    const struct graph *graph = passes->trial->graph;
    AUTO_FREE uint32_t *leaders = count_leaders(graph);
    size_t before = passes->suspects;
    bool is_needed = false;

    passes->suspects = 0;
    vec_for_each (node, &graph->nodes)
        passes->suspects += node->fate == FATE_SUSPECT;

    for (size_t type = 0; type < graph->types->all.count; type++) {
        streak_add_pass(&passes->streaks[type], leaders[type], is_sound, passes->suspects < before);
        is_needed |= leaders[type] && !(is_long_enough && is_settled(passes, type));
    }
    return is_needed;
}

static void recheck_kernel(const struct passes *passes)
{
    struct kernel_roots roots =
        kernel_roots_read(passes->trial->images->host.target, passes->trial->effort);

    vec_for_each (word, &roots.words)
        recheck_word(passes->recheck, *word);
    vec_free(&roots.words);
}

static void make_passes(struct passes *passes)
{
    const struct trial *trial = passes->trial;
    int64_t began_ms = now_ms(), patience_ms = MAX(PATIENCE_MS, PATIENCE_SCANS * trial->scan_ms);

    for (int pass = 1; !trial->effort->failure; pass++) {
        int64_t pass_began_ms = now_ms();
        bool is_sound = make_pass(passes);

        if (pass == 1)
            recheck_kernel(passes);
        if (!add_pass(passes, is_sound, now_ms() - began_ms + trial->scan_ms >= LEAST_TRIAL_MS) ||
            pass == MAX_PASSES || (pass >= LEAST_PASSES && now_ms() - began_ms > patience_ms))
            return;
        effort_wait_until(trial->effort, pass_began_ms + PASS_EVERY_MS);
    }
}

/* Returns why some suspects became uncertain, or NULL. */
static const char *try_while_running(const struct trial *trial, struct recheck *recheck)
{
    struct graph *graph = trial->graph;
    AUTO_FREE struct streak *streaks = mem_alloc(graph->types->all.count, sizeof(*streaks));
    AUTO_FREE uint32_t *leaders = count_leaders(graph);
    struct passes passes = {trial, recheck, streaks, trial->areas->threads, .doubt = unsettled};
    const char *doubt = NULL;

    vec_unshare(&passes.threads);
    for (size_t type = 0; type < graph->types->all.count; type++)
        streaks[type].leaders = leaders[type];
    make_passes(&passes);
    vec_free(&passes.threads);
    for (uint32_t i = 0; i < graph->nodes.count; i++) {
        const struct node *node = &graph->nodes.items[i];

        if (node->is_leader && node->fate == FATE_SUSPECT && !is_settled(&passes, node->type)) {
            graph_spread(graph, i, FATE_UNCERTAIN);
            doubt = passes.doubt;
        }
    }
    return doubt;
}

const char *trial_run(const struct trial *trial)
{
    struct graph *graph = trial->graph;
    const char *doubt = NULL;

    if (!graph_sift_suspects(graph))
        return near_miss;
    if (trial->doubt) {
        graph_doubt_suspects(graph);
        return trial->doubt;
    }
    graph_find_leaders(graph);

    struct recheck *recheck = recheck_create(graph, trial->images, trial->effort);

    if (trial->was_at_rest)
        recheck_at_rest(recheck, trial->areas);
    else
        doubt = try_while_running(trial, recheck);
    if (recheck_met_swap(recheck)) {
        graph_doubt_suspects(graph);
        doubt = DOUBT_OF_SWAP;
    }
    doubt = doubt ?: recheck_found_hidden(recheck) ? hidden : near_miss;
    recheck_destroy(recheck);
    return doubt;
}
