/* Joins a process to its heap watch: blocks and facts go in, labels and verdicts come out. */
#include "internal.h"

#include "nmtbpf/analysis/heap_verdicts.h"

/* Of processor time, for a walk that a report or an exiting process waits for. */
#define FRESH_WALK_BUDGET_MS 1000
/* A walk holds the target's mmap lock and spoils its caches, so a busy target gets fewer. */
#define SAMPLED_WALK_SPACING 4

struct block_listing {
    heap_block_visitor visit;
    void *context;
};

static bool pass_block(void *context, uint64_t address, const struct block *block)
{
    const struct block_listing *listing = context;

    return listing->visit(listing->context, address, block->size, block->site);
}

static int list_blocks(void *context, heap_block_visitor visit, void *visit_context)
{
    const struct process *process = context;

    if (!process->bpf.state->total.live_count)
        return 0;
    return probes_for_each_block(process->tracker->probes, ALL_BLOCKS, process->bpf.epoch,
                                 pass_block, &(struct block_listing){visit, visit_context});
}

static struct live_blocks count_blocks(void *process)
{
    AUTO_FREE struct malloc_counters *categories =
        mem_alloc(CATEGORY_ID_LIMIT, sizeof(*categories));
    struct malloc_counters total;

    process_read_counters(process, &total, categories);
    return (struct live_blocks){(int64_t)total.live_bytes, (int64_t)total.live_count};
}

void heaps_start(struct process *process)
{
    process->heap_watch = heap_watch_create(&(struct heap_watch_options){
        .target = process->target,
        .started_ms = process->started_ms,
        .interval_ms = process->tracker->options.interval_ms,
        .context = process,
        .list_blocks = list_blocks,
        .count_blocks = count_blocks,
    });
}

static struct heap_watch_facts gather_facts(struct process *process)
{
    struct tracker *tracker = process->tracker;

    pthread_mutex_lock(&tracker->lock);

    struct heap_watch_facts facts = {
        .allocator = image_allocator(process),
        .blocks_tracked = tracker->options.mode != TRACKER_MAPS && !process_is_sampled(process),
        .blocks_complete = process_call_coverage(process) == CALLS_ALL,
        .watches =
            tracker->processes.count * (process_is_sampled(process) ? SAMPLED_WALK_SPACING : 1),
    };

    pthread_mutex_unlock(&tracker->lock);
    return facts;
}

void heaps_refresh(struct process *process, enum scan_effort effort)
{
    heap_watch_set_facts(process->heap_watch, gather_facts(process));
    if (effort == SCAN_FRESH)
        heap_watch_walk_now(process->heap_watch, FRESH_WALK_BUDGET_MS);
    heap_set_release(process->heaps);
    process->heaps = heap_watch_latest(process->heap_watch);
}

bool heaps_cover_allocator(struct process *process)
{
    const struct heap_summary *heap = heap_set_malloc(process->heaps);

    return heap && !heap->partial;
}

static void name_pins(struct process *process, const struct heap_summary *heap,
                      struct report *report)
{
    vec_for_each (site, &report->sites) {
        for (size_t i = 0; i < heap->pin_count; i++) {
            if (site->id == heap->pins[i].site_id)
                site_list_name(site, process);
        }
    }
}

void heaps_fill_report(struct process *process, struct report *report)
{
    if (!process->heaps) {
        if (heap_watch_is_outgrown(process->heap_watch))
            report_warn(report, "the heap is large, and its first walk has not ended yet; "
                                "`nmtbpf heap -p PID` walks it at full speed");
        return;
    }
    vec_for_each (heap, &process->heaps->heaps)
        name_pins(process, heap, report);
    report_add_heaps(report, process->heaps);
}
