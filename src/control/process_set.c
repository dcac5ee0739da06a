/* A process ends in steps, each begun by the answer to the last: its collection stops at once, the
 * loader finishes with it, the accountant makes its last report, and it is freed. */
#include "process_set.h"

#include "loader.h"

#include <sys/epoll.h>

struct process {
    struct process_set *set;
    struct subject *subject;
    struct collection *collection;
    struct accountant *accountant;
    struct library_watch *libraries;
    const struct image *image;
    struct process_fate fate;
    bool ended;
    bool has_heir; /* that takes over its links */
    enum account_ending ending;
};

struct process_set {
    struct process_set_options options;
    struct process_handlers handlers;
    struct mailbox *answers;
    struct loader *loader;
    int exits_fd;
    VEC(struct process *) processes;
    uint32_t root_epoch, last_epoch;
    uint32_t ready_epoch; /* the last of those that the run began with */
};

int process_set_create(const struct process_set_options *options, struct process_handlers handlers,
                       struct process_set **out, struct error *err)
{
    int exits_fd = epoll_create1(EPOLL_CLOEXEC);

    if (exits_fd < 0)
        return fail_errno(err, "cannot open a descriptor");

    struct process_set *set = *out = mem_alloc(1, sizeof(*set));

    *set = (struct process_set){*options, handlers, mailbox_create(set, options->wake_fd),
                                .exits_fd = exits_fd};
    set->loader = loader_create(options->run.modules, set->answers);
    return 0;
}

void process_set_destroy(struct process_set *set)
{
    if (!set)
        return;
    loader_destroy(set->loader);
    mailbox_destroy(set->answers);
    close(set->exits_fd);
    vec_free(&set->processes);
    free(set);
}

static struct process **place_of(const struct process_set *set, uint32_t epoch)
{
    vec_for_each (process, &set->processes) {
        if ((*process)->subject->bpf.epoch == epoch)
            return process;
    }
    return NULL;
}

struct process *process_set_find_epoch(const struct process_set *set, uint32_t epoch)
{
    struct process **place = place_of(set, epoch);

    return place && !(*place)->ended ? *place : NULL;
}

struct process *process_set_root(const struct process_set *set)
{
    return process_set_find_epoch(set, set->root_epoch);
}

struct process *process_set_find(const struct process_set *set, pid_t pid)
{
    vec_for_each (process, &set->processes) {
        if ((*process)->subject->bpf.pid == pid && !(*process)->ended)
            return *process;
    }
    return NULL;
}

const struct subject *process_subject(const struct process *process)
{
    return process->subject;
}

const struct image *process_image(const struct process *process)
{
    return process->image;
}

static void on_loaded(void *owner, void *message)
{
    struct process_set *set = owner;
    const struct load_answer *answer = message;
    struct process *process = *place_of(set, answer->epoch);
    bool is_root = answer->epoch == set->root_epoch;

    shared_release(process->image);
    process->image = answer->image;
    if (!process->ended && answer->is_first) {
        process->fate.began_ms = now_ms();
        reporter_add(set->options.reporter, answer->epoch, process->accountant);
        set->handlers.on_started(set->handlers.context, process, answer->rc ? &answer->err : NULL);
    }
    set->ready_epoch = set->ready_epoch ?: set->last_epoch;
    if (process->subject->from_start ? is_root && !image_awaits_libraries(process->image)
                                     : answer->epoch >= set->ready_epoch)
        reporter_set_ready(set->options.reporter);
    if (answer->tid)
        set->handlers.on_done(set->handlers.context, answer->tid);
}

static struct load_answer when_loaded(const struct process *process, pid_t tid)
{
    return (struct load_answer){on_loaded, process->subject->bpf.epoch, .tid = tid};
}

static const struct process *any_process(const struct process_set *set)
{
    vec_for_each (process, &set->processes) {
        if (!(*process)->ended)
            return *process;
    }
    return NULL;
}

static int open_subject(const struct process_set *set, const struct process_start *start,
                        struct subject **out, struct error *err)
{
    const struct tracker_options *options = set->options.tracker;
    /* --perf-map names the root's own map: its children keep theirs where perf looks. */
    struct jit_watch_options jit = {
        .perf_map_path = start->is_root ? options->perf_map_path : NULL,
        .no_perf_map = options->no_perf_map,
        .by_instruction = options->perf_map_instructions,
    };
    const struct process *other = any_process(set);
    struct target *target;
    int rc = other ? target_open_beside(other->subject->target, start->pid, &target, err)
                   : target_open(start->pid, &target, err);

    if (rc)
        return rc;
    rc = subject_create(&set->options.run, target, start->held, jit, out, err);
    if (rc)
        return rc;
    (*out)->bpf.state->hold = options->command != NULL;
    (*out)->newborn |= start->is_newborn && (*out)->forked;
    return 0;
}

static enum lost_search choose_lost_search(const struct tracker_options *options,
                                           const struct subject *subject, bool is_root)
{
    if (options->needs_lost && options->needs_lost(options->needs_lost_context, subject->program))
        return LOST_NEEDED;
    return options->wants_lost && is_root ? LOST_WANTED : LOST_UNSOUGHT;
}

int process_set_start(struct process_set *set, struct process_start start, struct error *err)
{
    struct subject *subject;
    int rc = open_subject(set, &start, &subject, err);

    if (rc)
        return rc;

    const struct tracker_options *tracker = set->options.tracker;
    struct process *process = mem_alloc(1, sizeof(*process));
    struct collection *collection = collection_create(&set->options.collect, subject);
    struct accountant *accountant = accountant_create(&(struct accountant_options){
        .subject = subject,
        .collection = collection,
        .queues = set->options.queues,
        .interval_ms = tracker->interval_ms,
        .is_child = !start.is_root,
        .preview = tracker->preview,
        .watches_children = !tracker->command && !tracker_is_set(tracker),
        .lost = choose_lost_search(tracker, subject, start.is_root),
    });
    struct collection *previous = start.keeps_links ? start.replaces->collection : NULL;

    *process = (struct process){set, subject, collection, .accountant = accountant};
    process->libraries = loader_watch(
        set->loader, &(struct library_watch_options){subject, collection, accountant, previous},
        when_loaded(process, start.held ? start.pid : 0));
    vec_push(&set->processes, process);
    set->last_epoch = subject->bpf.epoch;
    epoll_ctl(set->exits_fd, EPOLL_CTL_ADD, target_pidfd(subject->target),
              &(struct epoll_event){EPOLLIN, {.u32 = subject->bpf.epoch}});
    if (start.is_root) {
        set->root_epoch = subject->bpf.epoch;
        reporter_change_root(set->options.reporter, set->root_epoch);
    }
    if (start.replaces) {
        start.replaces->has_heir = start.keeps_links;
        process_end(start.replaces, ACCOUNT_DISCARDED);
    }
    return 0;
}

bool process_set_has_slot(const struct process_set *set)
{
    return set->processes.count < set->options.tracker->max_processes + SPARE_SLOTS / 2;
}

size_t process_set_starting_count(const struct process_set *set)
{
    size_t count = 0;

    vec_for_each (process, &set->processes)
        count += !(*process)->image;
    return count;
}

void process_load_libraries(struct process *process, pid_t tid, uint64_t code_bytes)
{
    loader_update(process->libraries, code_bytes, when_loaded(process, tid));
}

static void on_scanned(void *owner, void *message)
{
    const struct process_set *set = owner;

    set->handlers.on_done(set->handlers.context, ((struct account_answer *)message)->tid);
}

void process_scan_at_exit(struct process *process, pid_t tid)
{
    process->fate.ended_ms = now_ms();
    if (process->image)
        accountant_scan_at_exit(
            process->accountant,
            (struct account_answer){process->set->answers, on_scanned, .tid = tid});
    else
        process->set->handlers.on_done(process->set->handlers.context, tid);
}

void process_note_unseen_start(struct process *process, int64_t unseen_ms)
{
    process->fate.unseen_ms = unseen_ms;
    accountant_set_fate(process->accountant, process->fate);
}

void process_move_anchor(struct process *process)
{
    collection_move_anchor(process->collection);
}

void process_note_untracked_child(struct process *process, bool shares_memory)
{
    process->fate.untracked_children++;
    accountant_set_fate(process->accountant, process->fate);
    if (!shares_memory)
        collection_note_fork(process->collection);
}

static void on_finished(void *owner, void *message)
{
    struct process_set *set = owner;
    const struct account_answer *answer = message;
    struct process **place = place_of(set, answer->epoch);
    AUTO_FREE struct process *process = *place;

    *place = set->processes.items[--set->processes.count];
    reporter_keep(set->options.reporter, answer);
    accountant_destroy(process->accountant);
    loader_forget(process->libraries);
    shared_release(process->image);
    shared_release(process->subject);
}

static void on_loader_stopped(void *owner, void *message)
{
    const struct process_set *set = owner;
    const struct load_answer *answer = message;
    const struct process *process = *place_of(set, answer->epoch);

    shared_release(answer->image);
    accountant_finish(process->accountant, process->ending,
                      (struct account_answer){set->answers, on_finished, .epoch = answer->epoch});
}

void process_end(struct process *process, enum account_ending ending)
{
    struct process_set *set = process->set;
    const struct subject *subject = process->subject;

    process->ended = true;
    process->ending = ending;
    process->fate.ended_ms = process->fate.ended_ms ?: now_ms();
    epoll_ctl(set->exits_fd, EPOLL_CTL_DEL, target_pidfd(subject->target), NULL);
    probes_release_pid(subject->run.probes, &subject->bpf);
    if (!process->has_heir)
        collection_stop(process->collection);
    reporter_remove(set->options.reporter, subject->bpf.epoch);
    accountant_set_fate(process->accountant, process->fate);
    loader_stop(process->libraries,
                (struct load_answer){on_loader_stopped, .epoch = subject->bpf.epoch});
}

void process_note_exit(struct process *process, const struct event *exit)
{
    process->fate.exited = true;
    if (exit) {
        process->fate.has_status = true;
        process->fate.wait_status = (int)exit->value;
        process->fate.out_of_memory = exit->flags & EVENT_OOM;
        process->fate.peak_resident_bytes = (int64_t)(exit->length * page_size());
    }
    process_end(process, ACCOUNT_REPORTED);
}

int process_set_fd(const struct process_set *set)
{
    return set->exits_fd;
}

uint32_t process_set_next_exited(const struct process_set *set)
{
    struct epoll_event exited;

    return epoll_wait(set->exits_fd, &exited, 1, 0) == 1 ? exited.data.u32 : 0;
}

void process_set_serve(struct process_set *set)
{
    mailbox_deliver(set->answers);
}

void process_set_end_all(struct process_set *set)
{
    vec_for_each (process, &set->processes) {
        if (!(*process)->ended)
            process_end(*process, ACCOUNT_REPORTED);
    }
}

bool process_set_is_empty(const struct process_set *set)
{
    return !set->processes.count;
}

void process_set_pause(struct process_set *set, bool paused)
{
    vec_for_each (entry, &set->processes) {
        struct process *process = *entry;

        if (process->ended)
            continue;
        collection_pause(process->collection, paused);
        if (paused)
            continue;
        notes_add_loss(process->subject->notes, "suspended", 1);
        notes_warn(process->subject->notes,
                   "nmtbpf was suspended, and took its probes away meanwhile: blocks that came or "
                   "went in that time were not seen");
        process_load_libraries(process, 0, 0);
    }
    if (paused)
        probes_wait_settled(set->options.run.probes);
}
