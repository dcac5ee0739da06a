/* The life of a tracked process. */
#include "internal.h"

#include <stdarg.h>

#define MAX_WARNINGS 64

void process_warn(struct process *process, const char *format, ...)
{
    struct report *notes = process->notes;
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pthread_mutex_lock(&process->tracker->lock);

    bool wanted = notes->warnings.count < MAX_WARNINGS;

    vec_for_each (given, &notes->warnings)
        wanted &= strcmp(*given, text) != 0;
    if (wanted)
        report_warn(notes, "%s", text);
    pthread_mutex_unlock(&process->tracker->lock);
}

void process_add_loss(struct process *process, const char *cause)
{
    pthread_mutex_lock(&process->tracker->lock);
    report_add_loss(process->notes, cause, 1);
    pthread_mutex_unlock(&process->tracker->lock);
}

void process_mark_probes_missing(struct process *process)
{
    pthread_mutex_lock(&process->tracker->lock);
    process->probes_missing = true;
    pthread_mutex_unlock(&process->tracker->lock);
}

struct process *process_find(const struct tracker *tracker, pid_t pid)
{
    vec_for_each (process, &tracker->processes) {
        if ((*process)->bpf.pid == pid)
            return *process;
    }
    return NULL;
}

static struct process *process_create(struct tracker *tracker, struct target *target)
{
    struct process *process = mem_alloc(1, sizeof(*process));

    if (tracker_root(tracker))
        target_share_opener(target, tracker_root(tracker)->target);
    process->tracker = tracker;
    process->target = target;
    process->from_start = tracker->launch.pid != 0;
    process->started_ms = now_ms();
    process->started_at = time(NULL);
    process->command = target_command(target);
    process->program = target_program(target);
    process->categories =
        categories_create(tracker->rules.categories.items, tracker->rules.categories.count);
    process->mappings = mapping_table_create(process->categories);
    process->books = books_create();
    process->estimates = estimates_create();
    process->notes = report_create();
    process->wait_status = -1;
    process->leaks = leak_detector_create();
    process->history = history_recorder_create();
    return process;
}

static void stop_walking(struct process *process)
{
    heap_watch_destroy(process->heap_watch);
    process->heap_watch = NULL;
}

void process_destroy(struct process *process)
{
    stop_walking(process);
    heap_set_release(process->heaps);
    attachment_turn_all_off(process);
    estimates_destroy(process->estimates);
    vec_free(&process->attachment.modules);
    vec_free(&process->code);
    vec_free(&process->modules);
    mapping_table_destroy(process->mappings);
    report_release(process->notes);
    if (process->residency)
        residency_release(process->residency);
    free(process->residency);
    books_destroy(process->books);
    table_release(&process->stacks);
    if (process->jit)
        jit_watch_stop(process->jit);
    vec_free(&process->jit_mappings.mappings);
    leak_detector_destroy(process->leaks);
    history_recorder_destroy(process->history);
    target_close(process->target);
    free(process->command);
    free(process->program);
    free(process);
}

/* Under `reporting`. Puts `new` in the place of `old`; either may be NULL. */
static void replace_in_list(struct tracker *tracker, const struct process *old, struct process *new)
{
    size_t kept = 0;

    pthread_mutex_lock(&tracker->lock);
    vec_for_each (process, &tracker->processes) {
        if (*process != old || new)
            tracker->processes.items[kept++] = *process == old ? new : *process;
    }
    tracker->processes.count = kept;
    if (!old)
        vec_push(&tracker->processes, new);
    pthread_mutex_unlock(&tracker->lock);
}

static void leave_kernel(struct process *process)
{
    stop_walking(process);
    image_forget_code(process);
    probes_remove_process(process->tracker->probes, &process->bpf);
}

static uint16_t find_category(void *categories, const char *name)
{
    return categories_id(categories, name);
}

/* --perf-map names the target's own map: its children keep theirs where perf looks. */
static void watch_jit(struct process *process, bool is_root)
{
    const struct tracker_options *options = &process->tracker->options;
    struct jit_watch_options watch = {
        .epoch = process->bpf.epoch,
        .perf_map_path = is_root ? options->perf_map_path : NULL,
        .no_perf_map = options->no_perf_map,
        .by_instruction = options->perf_map_instructions,
        .find_category = find_category,
        .context = process->categories,
    };

    process->jit = jit_watch_create(process->tracker->jit, process->target, &watch);
    vec_push(&process->tracker->jit_watches, process->jit);
}

/* Under `reporting`. Takes the slot that `previous` gives up, if there is no other. */
static int take_over(struct process *process, struct process *previous, bool links_lost)
{
    struct tracker *tracker = process->tracker;

    if (previous)
        leave_kernel(previous);
    process->perf_names = perf_names_create();
    vec_push(&tracker->perf_names, process->perf_names);
    vec_push(&tracker->categories, process->categories);

    int rc = probes_add_process(tracker->probes, target_pid(process->target), &process->bpf);

    if (!rc) {
        watch_jit(process, !tracker_root(tracker) || previous == tracker_root(tracker));
        heaps_start(process);
    }
    if (previous || !rc)
        replace_in_list(tracker, previous, rc ? NULL : process);
    if (previous && !links_lost) {
        process->attachment = previous->attachment;
        previous->attachment = (struct attachment){0};
    }
    if (previous)
        process_destroy(previous);
    return rc;
}

int process_start(struct tracker *tracker, struct target *target, struct process *previous,
                  bool links_lost, struct error *err)
{
    struct process *process = process_create(tracker, target);

    pthread_mutex_lock(&tracker->reporting);

    int rc = take_over(process, previous, links_lost);

    pthread_mutex_unlock(&tracker->reporting);
    if (rc) {
        process_destroy(process);
        return fail(err, rc, "no room to track one more process");
    }
    if (!process->attachment.anchor)
        process->attachment.anchor = target_live_thread(target);
    process->bpf.state->anchor_tid = process->attachment.anchor;
    process->bpf.state->hold = process->from_start;
    attachment_turn_on(process, PART_LASTING, err);
    attachment_turn_on(process, PART_MAPPINGS, err);
    rc = image_update(process, true, err);
    process_trace_syscalls(process);
    /* Reading the files can take seconds, which the target should not spend in these probes. */
    if (sampler_start(process, err))
        rc = -EIO;
    /* Only now, or a block could be seen coming and not going. */
    probes_enable(&process->bpf, true);
    /* A running process may have loaded a library while the loader's probe was off. */
    return rc || process->from_start ? rc : image_update(process, false, err);
}

int process_restart(struct process *process, bool links_lost, struct error *err)
{
    struct tracker *tracker = process->tracker;
    struct target *target;
    int rc = target_open(process->bpf.pid, &target, err);

    if (!rc)
        return process_start(tracker, target, process, links_lost, err);
    process_add_loss(process, "exec_gap");
    process_warn(process, "tracking ended at an exec: %s", err->text);
    pthread_mutex_lock(&tracker->reporting);
    process->next_scan_ms = INT64_MAX;
    pthread_mutex_unlock(&tracker->reporting);
    return rc;
}

void process_stop(struct process *process)
{
    probes_enable(&process->bpf, false);
    heap_watch_stop(process->heap_watch);
    sampler_stop(process);
    attachment_turn_all_off(process);
}

void process_finish_child(struct process *process)
{
    struct tracker *tracker = process->tracker;

    process_stop(process);
    pthread_mutex_lock(&tracker->reporting);
    vec_push(&tracker->finished_children, process_report(process, true));
    replace_in_list(tracker, process, NULL);
    pthread_mutex_unlock(&tracker->reporting);
    leave_kernel(process);
    process_destroy(process);
}
