#include "internal.h"

#include "cgroup_watch.h"

#include "nmtbpf/heap/survey.h"
#include "nmtbpf/probe/syscalls.h"

struct books {
    struct survey *survey;
    struct cgroup_watch *cgroup;
    struct heap_census census;
    struct heap_set *counted; /* the walk that the census is of */
    VEC(struct earlier_blocks) earlier;
    int64_t hugetlb_bytes;
};

struct books *books_create(void)
{
    struct books *books = mem_alloc(1, sizeof(*books));

    books->survey = survey_create();
    books->cgroup = cgroup_watch_create();
    books->hugetlb_bytes = FIGURE_UNKNOWN;
    return books;
}

void books_destroy(struct books *books)
{
    heap_set_release(books->counted);
    survey_destroy(books->survey);
    cgroup_watch_destroy(books->cgroup);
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

/* Under `lock`. Claims come in long runs of one category. */
struct claim_writer {
    struct process *process;
    struct claim_list list;
    const char *name;
    uint16_t category;
};

static void add_claim(struct claim_writer *writer, const char *name, struct claim claim)
{
    if (name && name != writer->name) {
        writer->name = name;
        writer->category = process_category(writer->process, name);
    }
    claim.category = name ? writer->category : CATEGORY_ID_ALLOCATOR;
    if (claim.category)
        vec_push(&writer->list.claims, claim);
}

/* A malloc that is linked in and not traced maps memory like any other code of its program. A
 * partial heap may have the program's own sbrk memory in it. */
static void claim_walked_heap(struct claim_writer *writer, const struct heap_set *set)
{
    const struct heap_summary *heap = heap_set_find(set, HEAP_GLIBC);

    if (!heap || heap->partial)
        return;
    vec_for_each (range, &set->malloc_ranges)
        add_claim(
            writer, NULL,
            (struct claim){range->start, range->end, set->began_ns, .reach = CLAIM_ANONYMOUS});
}

/* Under `lock`. A runtime knows best, so its regions come last and take files too. */
static void set_claims(struct process *process, const struct owned_ranges *owned,
                       const struct runtime_memory *memory)
{
    struct claim_writer writer = {
        .process = process,
        .list.first_module = CATEGORY_ID_FIRST_RULE + process->tracker->rules.categories.count,
    };

    claim_walked_heap(&writer, process->heaps);
    vec_for_each (range, &owned->ranges)
        add_claim(&writer, range->category,
                  (struct claim){range->start, range->end,
                                 range->standing ? CLAIM_STANDING : range->read_ns,
                                 .reach = range->overrides ? CLAIM_ANONYMOUS : CLAIM_UNOWNED});
    vec_for_each (region, &memory->regions)
        add_claim(&writer, region->category,
                  (struct claim){region->start, region->end,
                                 region->standing ? CLAIM_STANDING : memory->read_ns,
                                 .reach = CLAIM_ANY});
    mapping_table_set_claims(process->mappings, &writer.list);
}

static void survey_owners(struct process *process, const struct vma_list *vmas, bool fresh,
                          struct owned_ranges *owned)
{
    struct survey_modules list = {0};

    pthread_mutex_lock(&process->tracker->lock);
    vec_for_each (code, &process->code) {
        const struct module *module = code->module;

        if (!module || (list.modules.count && vec_last(&list.modules)->file == module->file))
            continue;

        const struct file_allocators *found = &module->allocators;

        vec_push(&list.modules, (struct survey_module){module->file, code->bias, module->name,
                                                       found->name, found->untraced != NULL});
    }
    pthread_mutex_unlock(&process->tracker->lock);
    survey_run(process->books->survey, process->target, vmas, &list, fresh, owned);
    vec_free(&list.modules);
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

bool books_claim_regions(struct process *process, const struct vma_list *vmas, bool fresh)
{
    struct tracker *tracker = process->tracker;
    AUTO_FREE struct malloc_counters *counters = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*counters));
    struct malloc_counters total;
    struct runtime_memory memory = {0};
    struct owned_ranges owned = {0};
    struct target_status status;

    survey_owners(process, vmas, fresh, &owned);
    jit_watch_memory(process->jit, vmas, &memory);
    process_read_counters(process, &total, counters);

    /* A process that died meanwhile has seemed to own nothing, so the last claims stand. */
    bool alive = target_read_status(process->target, &status) == 0 && status.resident_bytes;

    if (alive) {
        pthread_mutex_lock(&tracker->lock);
        set_claims(process, &owned, &memory);
        note_earlier_blocks(process, &memory, counters);
        pthread_mutex_unlock(&tracker->lock);
    }
    runtime_memory_release(&memory);
    vec_free(&owned.ranges);
    return alive;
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

void books_note_scan(struct process *process, const struct target_status *status)
{
    take_census(process);
    process->books->hugetlb_bytes =
        status->hugetlb_bytes < 0 ? FIGURE_UNKNOWN : status->hugetlb_bytes;
    cgroup_watch_refresh(process->books->cgroup, process->target, process->residency->anonymous);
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
    cgroup_watch_report(process->books->cgroup, report);
}
