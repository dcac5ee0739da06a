/* Reads what is mapped and what is resident. */
#include "internal.h"

/* Reading smaps takes the target's mmap lock, so scans get at most one part in this of the time. */
#define SCAN_PACE 20

void process_read_counters(const struct process *process, struct malloc_counters *total,
                           struct malloc_counters *categories)
{
    if (process_is_sampled(process)) {
        estimates_read_counters(process, total, categories);
        return;
    }
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        categories[id] = process->bpf.state->categories[id];
    *total = process->bpf.state->total;
}

static bool add_large_block(void *context, uint64_t address, const struct block *block)
{
    struct large_block_list *list = context;

    vec_push(&list->blocks, (struct large_block){address, block->size, block->site,
                                                 block->category % CATEGORY_ID_LIMIT});
    return true;
}

static void measure(struct process *process, const struct vma_list *vmas,
                    const struct mapping_list *mappings)
{
    AUTO_FREE struct malloc_counters *counters = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*counters));
    struct residency *residency = mem_alloc(1, sizeof(*residency));
    struct large_block_list large = {0};
    struct malloc_counters total;
    struct target_status status;

    process_read_counters(process, &total, counters);
    if (total.live_bytes >= LARGE_BLOCK_BYTES && !process_is_sampled(process))
        probes_for_each_block(process->tracker->probes, LARGE_BLOCKS, process->bpf.epoch,
                              add_large_block, &large);
    residency_measure(&(struct residency_input){process->target, vmas, mappings, &large, counters,
                                                .heap_in_unknown = !process->from_start &&
                                                                   !heaps_cover_allocator(process)},
                      residency);

    /* If the process died meanwhile, pagemap has said that nothing is resident. */
    if (target_read_status(process->target, &status) == 0 && status.resident_bytes) {
        struct residency *old = process->residency;

        process->residency = residency;
        process->scanned_ms = now_ms();
        process->peaks.total_resident =
            MAX(process->peaks.total_resident, status.peak_resident_bytes);
        residency = old;
        books_note_scan(process, &status);
    }
    vec_free(&large.blocks);
    if (residency)
        residency_release(residency);
    free(residency);
}

/* Reads smaps, and brings the mapping table in line with it. */
static bool read_mappings(struct process *process, enum scan_effort effort, struct vma_list *vmas,
                          struct mapping_list *mappings)
{
    struct tracker *tracker = process->tracker;

    pthread_mutex_lock(&tracker->lock);
    events_drain(tracker);
    mapping_table_begin_scan(process->mappings);
    pthread_mutex_unlock(&tracker->lock);

    bool alive = books_end_scan(
        process, target_read_smaps(process->target, vmas, NULL) == 0 ? vmas : NULL, effort);

    pthread_mutex_lock(&tracker->lock);
    mapping_table_list(process->mappings, mappings);
    pthread_mutex_unlock(&tracker->lock);
    if (alive)
        survey_jit_mappings(mappings, vmas, process->categories, &process->jit_mappings);
    return alive;
}

void process_read_perf_map(struct process *process)
{
    if (!jit_watch_owns_map(process->jit))
        perf_names_refresh(process->perf_names, process->target);
}

static void scan_memory(struct process *process, enum scan_effort effort)
{
    struct vma_list vmas = {0};
    struct mapping_list mappings = {0};
    int64_t began = now_ms();

    if (read_mappings(process, effort, &vmas, &mappings))
        measure(process, &vmas, &mappings);
    vec_free(&mappings.mappings);
    vma_list_release(&vmas);
    process->next_scan_ms = began + (now_ms() - began) * SCAN_PACE;
}

void process_scan(struct process *process, enum scan_effort effort)
{
    if (effort == SCAN_NONE || process->next_scan_ms == INT64_MAX)
        return;
    if (effort == SCAN_FRESH || now_ms() >= process->next_scan_ms) {
        heaps_refresh(process, effort);
        scan_memory(process, effort);
        estimates_refresh(process);
    }
    jit_watch_refresh(process->jit, &process->jit_mappings, effort == SCAN_FRESH);
    process_read_perf_map(process);
}
