#include "internal.h"

#include "nmtbpf/syscalls.h"

struct books {
    bool by_syscalls;
    struct heap_census census;
    struct heap_set *counted; /* the walk that the census is of */
    VEC(struct earlier_blocks) earlier;
    int64_t hugetlb_bytes;
};

struct books *books_create(void)
{
    struct books *books = mem_alloc(1, sizeof(*books));

    books->hugetlb_bytes = FIGURE_UNKNOWN;
    return books;
}

void books_destroy(struct books *books)
{
    heap_set_release(books->counted);
    vec_free(&books->earlier);
    free(books);
}

/* A launched program has not loaded its libraries yet, so it is asked whether it needs any. */
static bool bypasses_libc(const struct process *process)
{
    bool is_static = false;

    vec_for_each (entry, &process->modules) {
        const struct module *module = *entry;

        vec_for_each (placement, &module->plan.placements) {
            if (!placement->failed && strcmp(placement->family, MAPPING_FAMILY) == 0)
                return false;
        }
        if (target_runs_file(process->target, elf_file_fd(module->file)))
            is_static = elf_file_is_static(module->file) && !module->allocators.is_loader;
    }
    return is_static;
}

void process_trace_syscalls(struct process *process)
{
    if (!bypasses_libc(process))
        return;

    int rc = probes_trace_syscalls(process->tracker->probes, &process->bpf);

    process->books->by_syscalls = !rc;
    if (rc)
        process_warn(
            process,
            "the program has no C library to probe, and the kernel refused the system-call "
            "tracepoint (%s), so its new mappings count as " CATEGORY_UNKNOWN,
            strerror(-rc));
}

bool process_traces_malloc(const struct process *process)
{
    return process->tracker->options.mode != TRACKER_MAPS && image_allocator(process);
}

enum call_coverage process_call_coverage(const struct process *process)
{
    bool whole = process_traces_malloc(process) && !process_is_sampled(process) &&
                 !process->probes_missing && process->notes->complete;

    for (size_t cause = 0; cause < LOSS_CAUSES; cause++)
        whole &= cause == LOSS_EVENT_DROPPED || !process->bpf.state->losses[cause];
    return !whole ? CALLS_SOME : process->from_start ? CALLS_ALL : CALLS_ALL_SINCE_ATTACH;
}

/* Under `lock`. */
static void add_claims(struct process *process, const struct runtime_memory *memory,
                       enum claim_reach reach, struct claim_list *claims)
{
    const char *name = NULL;
    uint16_t category = CATEGORY_ID_NONE;

    vec_for_each (region, &memory->regions) {
        if (region->category != name)
            category = process_category(process, name = region->category);
        if (category)
            vec_push(&claims->claims,
                     (struct claim){region->start, region->end,
                                    region->standing ? CLAIM_STANDING : memory->read_ns, category,
                                    reach});
    }
}

/* Under `lock`. What the runtime counts beyond the probes is older than they are. */
static void note_earlier_blocks(struct process *process, const struct runtime_memory *memory,
                                const struct malloc_counters *counters)
{
    process->books->earlier.count = 0;
    if (process_call_coverage(process) == CALLS_ALL)
        return;
    vec_for_each (count, &memory->counts) {
        uint16_t id = count->bytes ? process_category(process, count->category) : CATEGORY_ID_NONE;
        struct earlier_blocks earlier = {id, count->bytes - (int64_t)counters[id].live_bytes,
                                         MAX(count->count - (int64_t)counters[id].live_count, 0)};

        if (id && earlier.bytes > 0)
            vec_push(&process->books->earlier, earlier);
    }
}

void books_claim_regions(struct process *process, const struct vma_list *vmas)
{
    struct tracker *tracker = process->tracker;
    AUTO_FREE struct malloc_counters *counters = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*counters));
    struct malloc_counters total;
    struct runtime_memory memory = {0};
    struct claim_list claims = {.first_module =
                                    CATEGORY_ID_FIRST_RULE + tracker->rules.categories.count};

    jit_watch_memory(process->jit, vmas, &memory);
    process_read_counters(process, &total, counters);
    pthread_mutex_lock(&tracker->lock);
    add_claims(process, &memory, CLAIM_ANY, &claims);
    note_earlier_blocks(process, &memory, counters);
    mapping_table_set_claims(process->mappings, &claims);
    pthread_mutex_unlock(&tracker->lock);
    runtime_memory_release(&memory);
}

static void take_census(struct process *process)
{
    struct books *books = process->books;

    if (!process->heaps || process->heaps == books->counted)
        return;
    heap_set_release(books->counted);
    books->counted = heap_set_retain(process->heaps);
    pthread_mutex_lock(&process->tracker->lock);

    enum call_coverage coverage = process_call_coverage(process);
    bool serves_malloc = heap_walker_serves(image_allocator(process));

    pthread_mutex_unlock(&process->tracker->lock);
    heap_census_update(&books->census, serves_malloc ? process->heaps : NULL,
                       process->residency->untouched_bytes, coverage);
}

static int64_t read_hugetlb_bytes(const struct target *target)
{
    static const char field[] = "\nHugetlbPages:";
    AUTO_FREE char *status = target_read_proc(target, "status", NULL);
    const char *found = status ? strstr(status, field) : NULL;

    return found ? strtoll(found + strlen(field), NULL, 10) * 1024 : FIGURE_UNKNOWN;
}

void books_note_scan(struct process *process)
{
    take_census(process);
    process->books->hugetlb_bytes = read_hugetlb_bytes(process->target);
}

void books_add_to_input(struct process *process, struct usage_input *input)
{
    static const char *const row_names[HEAP_ROWS] = {
        [HEAP_ROW_BEFORE_ATTACH] = CATEGORY_MALLOC_BEFORE_ATTACH,
        [HEAP_ROW_FREE] = CATEGORY_MALLOC_FREE,
        [HEAP_ROW_OVERHEAD] = CATEGORY_MALLOC_OVERHEAD,
        [HEAP_ROW_UNTRACKED] = CATEGORY_MALLOC_UNTRACKED,
    };
    const struct books *books = process->books;

    for (size_t row = 0; row < HEAP_ROWS; row++)
        input->heap_categories[row] = process_category(process, row_names[row]);
    input->census = &books->census;
    input->coverage = process_call_coverage(process);
    input->earlier = books->earlier.items;
    input->earlier_count = books->earlier.count;
}

void books_fill_report(struct process *process, struct report *report)
{
    report->hugetlb_bytes = process->books->hugetlb_bytes;
}
