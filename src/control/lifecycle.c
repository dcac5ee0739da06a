#include "lifecycle.h"

#include "copied_code.h"
#include "shell.h"
#include "system_calls.h"
#include "tracees.h"

#include <sys/eventfd.h>

/* Then signals get their turn. */
#define MAX_STOPS_AT_ONCE 256

struct lifecycle {
    struct event_queues *queues;
    int wake_fd;
    bool follow; /* a launched command's children */
    struct launch *launch;
    struct roster *roster;
    struct process_set *set;
    struct tracees *tracees;
    struct shell shell;
    bool has_had_root;
    enum lifecycle_stage stage;
    int rc;
    struct error err;
};

static void fail_to_start(struct lifecycle *lifecycle, int rc, const struct error *err)
{
    lifecycle->rc = fail(&lifecycle->err, rc, "%s", err->text);
    if (lifecycle->launch)
        launch_signal(lifecycle->launch, SIGKILL);
}

static void note_untracked(const struct lifecycle *lifecycle, const char *why)
{
    const struct process *root = process_set_root(lifecycle->set);

    if (!root)
        return;
    notes_add_loss(process_subject(root)->notes,
                   lifecycle->follow ? "child_not_tracked" : "command_not_tracked", 1);
    notes_warn(process_subject(root)->notes, "a child was not tracked: %s", why);
}

/* The figures are those of a program that has gone. */
static void drop_at_exec(const struct lifecycle *lifecycle, struct process_start how, int rc)
{
    if (rc == -ESRCH)
        process_note_exit(how.replaces, NULL);
    else
        process_end(how.replaces, how.is_root ? ACCOUNT_UNSCANNED : ACCOUNT_DISCARDED);
    roster_note_dropped(lifecycle->roster, how.pid);
}

static struct process *start(struct lifecycle *lifecycle, struct process_start how)
{
    struct error err;
    int rc = process_set_start(lifecycle->set, how, &err);

    if (!rc) {
        lifecycle->has_had_root = true;
        return process_set_find(lifecycle->set, how.pid);
    }
    if (lifecycle->roster) {
        drop_at_exec(lifecycle, how, rc);
    } else if (!lifecycle->has_had_root) {
        fail_to_start(lifecycle, rc, &err);
    } else if (how.replaces && process_subject(how.replaces)->bpf.pid == how.pid) {
        notes_add_loss(process_subject(how.replaces)->notes, "exec_gap", 1);
        notes_warn(process_subject(how.replaces)->notes, "tracking ended at an exec: %s", err.text);
        process_end(how.replaces, ACCOUNT_UNSCANNED);
    } else if (rc != -ESRCH) {
        note_untracked(lifecycle, err.text);
    }
    if (how.held)
        tracees_release(lifecycle->tracees, how.pid);
    return NULL;
}

static struct process *restart(struct lifecycle *lifecycle, struct process *process, bool held,
                               bool by_other_thread)
{
    bool is_root = process == process_set_root(lifecycle->set);

    return start(lifecycle, (struct process_start){process_subject(process)->bpf.pid, held, is_root,
                                                   process, .keeps_links = !by_other_thread});
}

/* What the process set tells */

static void on_started(void *context, struct process *process, const struct error *err)
{
    struct lifecycle *lifecycle = context;
    const struct subject *subject = process_subject(process);

    if (lifecycle->stage == LIFECYCLE_STARTING) {
        lifecycle->stage = LIFECYCLE_TRACKING;
        if (err && !lifecycle->roster)
            fail_to_start(lifecycle, -EIO, err);
    }
    if (lifecycle->roster)
        roster_note_started(lifecycle->roster, process);
    if (!subject->from_start)
        return;
    if (!lifecycle->follow && shell_note_root(&lifecycle->shell, subject))
        tracees_set_escort(lifecycle->tracees, subject->bpf.pid, ESCORT_TO_EXEC);
    else if (!image_has_gates(process_image(process)))
        tracees_set_escort(lifecycle->tracees, subject->bpf.pid, ESCORT_ALWAYS);
}

static void on_done(void *context, pid_t tid)
{
    tracees_release(((struct lifecycle *)context)->tracees, tid);
}

/* What ptrace tells */

static void on_held_exec(void *context, pid_t pid, bool by_other_thread)
{
    struct lifecycle *lifecycle = context;
    struct process *process = process_set_find(lifecycle->set, pid);
    struct process *root = process_set_root(lifecycle->set);
    bool is_launched = lifecycle->launch && pid == launch_pid(lifecycle->launch);

    if (lifecycle->stage >= LIFECYCLE_ENDING) {
        tracees_release(lifecycle->tracees, pid);
    } else if (process) {
        restart(lifecycle, process, true, by_other_thread);
    } else if (!lifecycle->has_had_root || lifecycle->follow) {
        start(lifecycle, (struct process_start){pid, .held = true, .is_root = is_launched});
    } else {
        if (shell_adopts(&lifecycle->shell, is_launched, root))
            start(lifecycle,
                  (struct process_start){pid, .held = true, .is_root = true, .replaces = root});
        else
            tracees_release(lifecycle->tracees, pid);
        if ((root = process_set_root(lifecycle->set)))
            shell_warn(&lifecycle->shell, process_subject(root));
    }
}

static void on_birth(void *context, pid_t pid)
{
    start(context, (struct process_start){pid, .held = true});
}

static void on_exiting(void *context, pid_t pid, pid_t tid)
{
    struct lifecycle *lifecycle = context;
    struct process *process = process_set_find(lifecycle->set, pid);

    if (process && !system_call_ends_thread_alone(tid))
        process_scan_at_exit(process, tid);
    else
        tracees_release(lifecycle->tracees, tid);
}

static void on_code_replaced(void *context, pid_t pid, pid_t tid)
{
    const struct lifecycle *lifecycle = context;

    /* The loader's answer may have come meanwhile. */
    process_set_serve(lifecycle->set);

    const struct process *process = process_set_find(lifecycle->set, pid);

    if (process && process_image(process))
        copied_code_repair(process_subject(process), process_image(process), tid);
}

static void on_given_up(void *context, pid_t pid, const char *why)
{
    const struct lifecycle *lifecycle = context;
    const struct process *process = process_set_find(lifecycle->set, pid);

    if (process)
        notes_warn(process_subject(process)->notes,
                   "the process is no longer held at a fork, an exec or its exit: %s", why);
    else
        note_untracked(lifecycle, why);
}

static void on_death(void *context, pid_t pid, int wait_status)
{
    const struct lifecycle *lifecycle = context;
    struct process *process = process_set_find(lifecycle->set, pid);

    if (process)
        process_note_exit(process, &(struct event){.value = wait_status});
    if (lifecycle->launch)
        launch_note_death(lifecycle->launch, pid, wait_status);
}

/* What BPF tells */

static void on_gate(struct lifecycle *lifecycle, struct process *process, const struct event *gate)
{
    const struct subject *subject = process_subject(process);
    pid_t pid = subject->bpf.pid, tid = (pid_t)gate->tid;

    if (gate->value == GATE_LIBRARIES) {
        process_load_libraries(process, tracees_hold(lifecycle->tracees, pid, gate) ? tid : 0,
                               gate->length);
    } else if (gate->value == GATE_EXIT) {
        if (tracees_hold(lifecycle->tracees, pid, gate))
            process_scan_at_exit(process, tid);
    } else if (!tracees_escort(lifecycle->tracees, pid, gate) && gate->value >= GATE_MAP) {
        notes_warn(subject->notes, "the process has changed the mapping of probed code, and ptrace "
                                   "could not check it for copies of breakpoints");
    }
}

static void on_fork(struct lifecycle *lifecycle, struct process *process, const struct event *fork)
{
    bool shares_memory = fork->value;
    pid_t child = (pid_t)fork->address;

    if (!lifecycle->follow)
        process_note_untracked_child(process, shares_memory);
    if (fork->tracer == (uint32_t)getpid()) {
        tracees_expect_child(lifecycle->tracees, fork, lifecycle->follow && !shares_memory);
    } else if (lifecycle->follow && !shares_memory && !fork->tracer &&
               parent_of(child) == process_subject(process)->bpf.pid) {
        const struct process *late = start(lifecycle, (struct process_start){.pid = child});

        if (late)
            notes_add_loss(process_subject(late)->notes, "fork_gap", 1);
    } else if (lifecycle->follow) {
        note_untracked(lifecycle,
                       fork->tracer ? UNDER_OTHER_TRACER : "it was not held when it began");
    }
}

/* Nothing holds the process, so the new program has a head start. */
static void on_unheld_exec(struct lifecycle *lifecycle, struct process *process,
                           const struct event *exec)
{
    /* A debugger's breakpoints would clash with the probes. */
    if (exec->tracer && lifecycle->launch && process != process_set_root(lifecycle->set)) {
        process_end(process, ACCOUNT_DISCARDED);
        note_untracked(lifecycle, UNDER_OTHER_TRACER);
    } else if ((process = restart(lifecycle, process, false, exec->value))) {
        notes_add_loss(process_subject(process)->notes, "exec_gap", 1);
        notes_warn(process_subject(process)->notes,
                   "the process ran another program (exec), so the figures start again from there");
    }
}

static void on_kin(struct lifecycle *lifecycle, const struct event *event)
{
    struct process *process = event->kind == EVENT_KIN_EXEC
                                  ? process_set_find(lifecycle->set, (pid_t)event->address)
                                  : NULL;

    /* Its probes were not live yet, so nothing says which thread did it. */
    if (process)
        on_unheld_exec(lifecycle, process, &(struct event){.value = true});
    else
        roster_handle(lifecycle->roster, event);
}

static void handle(struct lifecycle *lifecycle, struct process *process, const struct event *event)
{
    if (event->kind == EVENT_GATE)
        on_gate(lifecycle, process, event);
    else if (event->kind == EVENT_CODE_CHANGED)
        process_load_libraries(process, 0, 0);
    else if (event->kind == EVENT_FORK)
        on_fork(lifecycle, process, event);
    else if (event->kind == EVENT_EXEC && event->tracer != (uint32_t)getpid())
        on_unheld_exec(lifecycle, process, event);
    else if (event->kind == EVENT_ANCHOR_EXIT)
        process_move_anchor(process);
    else if (event->kind == EVENT_EXIT)
        process_note_exit(process, event);
}

static void handle_events(struct lifecycle *lifecycle)
{
    struct event_list list = {0};

    event_queues_take(lifecycle->queues, LIFECYCLE_QUEUE, &list);
    vec_for_each (event, &list.events) {
        struct process *process = process_set_find_epoch(lifecycle->set, event->epoch);

        if (process)
            handle(lifecycle, process, event);
        else if (event->kind >= EVENT_KIN_BIRTH && lifecycle->stage < LIFECYCLE_ENDING)
            on_kin(lifecycle, event);
        else if (event->kind == EVENT_GATE)
            tracees_wave_through(lifecycle->tracees, (pid_t)event->tid);
    }
    vec_free(&list.events);
}

static void note_exits(struct lifecycle *lifecycle)
{
    for (uint32_t epoch; (epoch = process_set_next_exited(lifecycle->set));) {
        handle_events(lifecycle);

        struct process *process = process_set_find_epoch(lifecycle->set, epoch);

        if (process)
            process_note_exit(process, NULL);
    }
}

void lifecycle_stop(struct lifecycle *lifecycle)
{
    if (lifecycle->stage >= LIFECYCLE_ENDING)
        return;
    lifecycle->stage = LIFECYCLE_ENDING;
    /* systemd stops nmtbpf as soon as the service has died, and the report must say how. */
    note_exits(lifecycle);
    process_set_end_all(lifecycle->set);
    tracees_give_up(lifecycle->tracees);
}

static bool has_run_its_course(const struct lifecycle *lifecycle)
{
    if (lifecycle->roster)
        return roster_is_over(lifecycle->roster) && !process_set_root(lifecycle->set);
    return lifecycle->rc || (lifecycle->launch ? launch_has_ended(lifecycle->launch)
                                               : !process_set_root(lifecycle->set));
}

int64_t lifecycle_serve(struct lifecycle *lifecycle)
{
    int served = 0;

    handle_events(lifecycle);
    process_set_serve(lifecycle->set);
    /* Whatever has led to a stop or a death is in the ring by then. */
    for (pid_t tid; served < MAX_STOPS_AT_ONCE && (tid = tracees_next()); served++) {
        handle_events(lifecycle);
        tracees_serve(lifecycle->tracees, tid);
    }
    note_exits(lifecycle);

    int64_t due_ns = lifecycle->roster && lifecycle->stage < LIFECYCLE_ENDING
                         ? roster_tick(lifecycle->roster, now_ns())
                         : INT64_MAX;

    if (has_run_its_course(lifecycle))
        lifecycle_stop(lifecycle);
    if (lifecycle->stage == LIFECYCLE_ENDING && process_set_is_empty(lifecycle->set))
        lifecycle->stage = LIFECYCLE_OVER;

    int64_t tracees_due_ns =
        served == MAX_STOPS_AT_ONCE ? 0 : tracees_tick(lifecycle->tracees, now_ns());

    return MIN(due_ns, tracees_due_ns);
}

static void wake(void *context)
{
    eventfd_write(((struct lifecycle *)context)->wake_fd, 1);
}

static int begin(struct lifecycle *lifecycle, pid_t pid, struct error *err)
{
    if (!lifecycle->launch) {
        start(lifecycle, (struct process_start){pid, .is_root = true});
        return 0;
    }

    int rc = tracees_take_command(lifecycle->tracees, launch_pid(lifecycle->launch));

    if (rc)
        return fail(err, -EPERM,
                    "cannot hold the command with ptrace (%s); launch needs "
                    "CAP_SYS_PTRACE and no other tracer, so use -p instead",
                    error_text(-rc));
    return launch_release(lifecycle->launch, err);
}

int lifecycle_create(const struct process_set_options *options, struct launch *launch,
                     struct roster *roster, struct lifecycle **out, struct error *err)
{
    struct lifecycle *lifecycle = *out = mem_alloc(1, sizeof(*lifecycle));

    *lifecycle = (struct lifecycle){.queues = options->queues,
                                    .wake_fd = options->wake_fd,
                                    .follow = launch && options->tracker->follow,
                                    .launch = launch,
                                    .roster = roster};
    lifecycle->tracees =
        tracees_create(options->run.probes, lifecycle->follow,
                       (struct tracee_handlers){lifecycle, on_held_exec, on_birth, on_exiting,
                                                on_code_replaced, on_given_up, on_death});
    event_queues_open(options->queues, LIFECYCLE_QUEUE, wake, lifecycle);

    int rc = process_set_create(options, (struct process_handlers){lifecycle, on_started, on_done},
                                &lifecycle->set, err);

    if (!rc && roster)
        return roster_begin(roster, options, lifecycle->set, err);
    return rc ? rc : begin(lifecycle, options->tracker->pid, err);
}

void lifecycle_destroy(struct lifecycle *lifecycle)
{
    if (!lifecycle)
        return;
    process_set_destroy(lifecycle->set);
    tracees_destroy(lifecycle->tracees);
    event_queues_close(lifecycle->queues, LIFECYCLE_QUEUE);
    free(lifecycle);
}

int lifecycle_fd(const struct lifecycle *lifecycle)
{
    return process_set_fd(lifecycle->set);
}

void lifecycle_pause(struct lifecycle *lifecycle, bool paused)
{
    /* A command that has yet to start waits, rather than run untracked. */
    if (paused && lifecycle->stage != LIFECYCLE_STARTING)
        tracees_give_up(lifecycle->tracees);
    process_set_pause(lifecycle->set, paused);
}

enum lifecycle_stage lifecycle_stage(const struct lifecycle *lifecycle)
{
    return lifecycle->stage;
}

int lifecycle_error(const struct lifecycle *lifecycle, struct error *err)
{
    return lifecycle->rc ? fail(err, lifecycle->rc, "%s", lifecycle->err.text) : 0;
}
