#include "internal.h"

#include "nmtbpf/ledger/cgroup_watch.h"
#include "nmtbpf/probe/syscalls.h"

struct books {
    pthread_mutex_t surveying; /* taken before `lock` */
    struct survey *survey;
    struct cgroup_watch *cgroup;
    struct heap_census census;
    struct heap_set *counted; /* the walk that the census is of */
    struct earlier_list earlier;
    int64_t hugetlb_bytes;
};

struct books *books_create(void)
{
    struct books *books = mem_alloc(1, sizeof(*books));

    pthread_mutex_init(&books->surveying, NULL);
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
    vec_free(&books->earlier.blocks);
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
        if (target_runs_file(process->target, elf_file_source(module->file)))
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

static bool ask_owners(struct process *process, const struct survey_input *input, bool fresh)
{
    AUTO_FREE struct malloc_counters *counters = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*counters));
    struct books *books = process->books;
    struct malloc_counters total;

    if (!survey_ask(books->survey, process->target, input, fresh))
        return false;
    process_read_counters(process, &total, counters);
    pthread_mutex_lock(&process->tracker->lock);
    if (process_call_coverage(process) != CALLS_ALL)
        survey_earlier_blocks(books->survey, process->categories, counters, &books->earlier);
    pthread_mutex_unlock(&process->tracker->lock);
    return true;
}

bool books_end_scan(struct process *process, const struct vma_list *vmas, int effort)
{
    struct loaded_code_list code = {0};
    struct survey_input input = {vmas, &code, effort == SCAN_NONE ? NULL : process->heaps,
                                 now_ns()};
    struct claim_list claims = {0};

    pthread_mutex_lock(&process->books->surveying);
    image_list_code(process, &code);

    bool alive = vmas && (effort == SCAN_NONE || ask_owners(process, &input, effort == SCAN_FRESH));

    if (alive)
        survey_claims(process->books->survey, &input, &claims);
    pthread_mutex_lock(&process->tracker->lock);
    events_drain(process->tracker);
    mapping_table_end_scan(process->mappings, alive ? vmas : NULL, &claims);
    pthread_mutex_unlock(&process->tracker->lock);
    pthread_mutex_unlock(&process->books->surveying);
    vec_free(&claims.claims);
    vec_free(&code.code);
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

    pthread_mutex_unlock(&process->tracker->lock);
    heap_census_update(&books->census, process->heaps, process->residency->untouched_bytes,
                       coverage);
}

void books_note_scan(struct process *process, const struct target_status *status)
{
    take_census(process);
    process->books->hugetlb_bytes =
        status->hugetlb_bytes < 0 ? FIGURE_UNKNOWN : status->hugetlb_bytes;
    cgroup_watch_refresh(process->books->cgroup, process->target, process->residency->anonymous,
                         now_ms());
}

void books_add_to_input(struct process *process, struct usage_input *input)
{
    const struct books *books = process->books;

    input->census = &books->census;
    input->coverage = process_call_coverage(process);
    input->earlier = &books->earlier;
}

void books_fill_report(struct process *process, struct report *report)
{
    report->hugetlb_bytes = process->books->hugetlb_bytes;
    survey_warn(process->books->survey, report);
    cgroup_watch_report(process->books->cgroup, report);
}
