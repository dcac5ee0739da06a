#include "tracees.h"

#include "system_calls.h"

#include "nmtbpf/base/table.h"

#include <poll.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* While a thread is stopped under ptrace, a signal that its process ignores can be handed to
 * another thread, and interrupt that. So one of several spins at its gate instead, for up to this
 * long: before Linux 6.12, a thread inside a probe keeps others from being attached there. */
#define MAX_SPIN_NS 3000000000
/* A child that shares memory is watched for so many calls, in case one asks for a debugger. */
#define WATCHED_CALLS 256
#define GIVING_UP_MS 500
#define SYSCALL_STOP (SIGTRAP | 0x80)
/* Helpers that other threads start are theirs to wait for. */
#define WAIT_FLAGS (WNOHANG | __WALL | __WNOTHREAD)

struct tracee {
    pid_t tid, pid;
    enum escort escort;
    unsigned holds, calls_to_watch;
    unsigned handlers;   /* of signals, that run between its gate and the call */
    int64_t seize_at_ns; /* it spins at a gate until then; 0 once it is under ptrace */
    pid_t held_parent;
    bool unborn;    /* a child to be tracked, before its first stop */
    bool spawning;  /* its child will run nothing but the C library until it execs */
    bool replacing; /* its next call replaces probed code */
    bool stopped, stopped_by_job_control;
};

struct tracees {
    struct probes *probes;
    bool follow;
    struct tracee_handlers handlers;
    struct table by_tid;
};

struct tracees *tracees_create(struct probes *probes, bool follow, struct tracee_handlers handlers)
{
    struct tracees *tracees = mem_alloc(1, sizeof(*tracees));

    *tracees = (struct tracees){.probes = probes, .follow = follow, .handlers = handlers};
    return tracees;
}

void tracees_destroy(struct tracees *tracees)
{
    if (!tracees)
        return;
    table_for_each (slot, &tracees->by_tid)
        free(slot->value);
    table_release(&tracees->by_tid);
    free(tracees);
}

static struct tracee *add(struct tracees *tracees, struct tracee fresh)
{
    struct tracee *tracee = mem_alloc(1, sizeof(*tracee));

    *tracee = fresh;
    free(table_remove(&tracees->by_tid, fresh.tid));
    table_put(&tracees->by_tid, fresh.tid, tracee);
    return tracee;
}

static long options_for(const struct tracees *tracees, enum escort escort)
{
    bool with_children = tracees->follow || escort == ESCORT_TO_EXEC;

    return PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
           (with_children ? PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK : 0) |
           (escort == ESCORT_ALWAYS ? PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT : 0);
}

int tracees_take_command(struct tracees *tracees, pid_t pid)
{
    /* Seized, not attached: nothing is stopped, and nothing stays stopped if nmtbpf dies. */
    if (ptrace(PTRACE_SEIZE, pid, NULL, PTRACE_O_TRACEEXEC))
        return -errno;
    add(tracees, (struct tracee){pid, pid, .escort = ESCORT_TO_EXEC});
    return 0;
}

/* Lets a stopped thread run, with a signal or 0. That may be the end of `tracee`. */
static void resume(struct tracees *tracees, struct tracee *tracee, long signal)
{
    pid_t tid = tracee->tid;

    tracee->stopped = false;
    if (tracee->escort == ESCORT_NONE && !tracee->holds && !tracee->replacing) {
        ptrace(PTRACE_DETACH, tid, NULL, signal);
        free(table_remove(&tracees->by_tid, tid));
        return;
    }
    ptrace(PTRACE_SETOPTIONS, tid, NULL, options_for(tracees, tracee->escort));
    if (tracee->stopped_by_job_control)
        ptrace(PTRACE_LISTEN, tid, NULL, NULL);
    else
        ptrace(tracee->calls_to_watch || tracee->replacing ? PTRACE_SYSCALL : PTRACE_CONT, tid,
               NULL, signal);
}

/* A thread at a gate is in no system call, so stopping it interrupts none. */
static bool stop_at_gate(struct tracees *tracees, struct tracee *tracee)
{
    if (tracee->seize_at_ns && ptrace(PTRACE_SEIZE, tracee->tid, NULL, PTRACE_O_TRACESYSGOOD))
        return false;
    tracee->seize_at_ns = 0;
    ptrace(PTRACE_INTERRUPT, tracee->tid, NULL, NULL);
    probes_let_pass(tracees->probes, tracee->tid);
    return true;
}

static struct tracee *meet_at_gate(struct tracees *tracees, pid_t pid, pid_t tid)
{
    struct tracee *tracee = table_get(&tracees->by_tid, tid);

    if (!probes_keep_waiting(tracees->probes, tid))
        return NULL;
    return tracee ? tracee : add(tracees, (struct tracee){tid, pid, .seize_at_ns = INT64_MAX});
}

bool tracees_hold(struct tracees *tracees, pid_t pid, const struct event *gate)
{
    struct tracee *tracee = meet_at_gate(tracees, pid, (pid_t)gate->tid);

    if (!tracee)
        return false;
    tracee->holds++;
    if (tracee->seize_at_ns && gate->threads > 1)
        tracee->seize_at_ns = now_ns() + MAX_SPIN_NS;
    else
        stop_at_gate(tracees, tracee); /* under another tracer, it spins on */
    return true;
}

/* Lets a thread go on, if nothing holds it. */
static void settle(struct tracees *tracees, struct tracee *tracee)
{
    if (!tracee->holds && tracee->seize_at_ns) {
        probes_let_pass(tracees->probes, tracee->tid);
        free(table_remove(&tracees->by_tid, tracee->tid));
    } else if (!tracee->holds && tracee->stopped) {
        resume(tracees, tracee, 0);
    }
}

bool tracees_escort(struct tracees *tracees, pid_t pid, const struct event *gate)
{
    struct tracee *tracee = meet_at_gate(tracees, pid, (pid_t)gate->tid);

    if (!tracee)
        return false;
    if (!stop_at_gate(tracees, tracee)) {
        settle(tracees, tracee);
        return false;
    }
    if (gate->value >= GATE_MAP) {
        tracee->replacing = true;
    } else if (tracee->escort <= ESCORT_CALL) {
        tracee->escort = ESCORT_CALL;
        tracee->spawning = gate->value == GATE_SPAWN;
        tracee->calls_to_watch = WATCHED_CALLS;
    }
    return true;
}

void tracees_wave_through(struct tracees *tracees, pid_t tid)
{
    probes_let_pass(tracees->probes, tid);
}

void tracees_expect_child(struct tracees *tracees, const struct event *fork, bool is_tracked)
{
    struct tracee *parent = table_get(&tracees->by_tid, fork->tid);
    pid_t pid = (pid_t)fork->address;
    struct tracee *child = add(tracees, (struct tracee){pid, pid, .unborn = is_tracked});

    if (!is_tracked && parent && tracees->follow) {
        child->escort = ESCORT_TO_EXEC;
        child->calls_to_watch = parent->spawning ? 0 : WATCHED_CALLS;
    } else if (!is_tracked && parent && parent->escort == ESCORT_TO_EXEC) {
        child->escort = ESCORT_TO_EXEC;
    } else if (is_tracked && parent && fork->threads == 1) {
        /* The parent may be a tracer, which is about to attach to the child. */
        child->held_parent = parent->tid;
        parent->holds++;
    }
}

void tracees_set_escort(struct tracees *tracees, pid_t tid, enum escort escort)
{
    struct tracee *tracee = table_get(&tracees->by_tid, tid);

    if (tracee)
        tracee->escort = escort;
}

static void drop_hold(struct tracees *tracees, pid_t tid)
{
    struct tracee *tracee = table_get(&tracees->by_tid, tid);

    if (tracee && tracee->holds) {
        tracee->holds--;
        settle(tracees, tracee);
    }
}

void tracees_release(struct tracees *tracees, pid_t tid)
{
    struct tracee *tracee = table_get(&tracees->by_tid, tid);
    pid_t parent = tracee ? tracee->held_parent : 0;

    if (parent)
        tracee->held_parent = 0;
    drop_hold(tracees, tid);
    drop_hold(tracees, parent);
}

static void end_escort(struct tracee *tracee)
{
    if (tracee->escort < ESCORT_TO_EXEC)
        tracee->escort = ESCORT_NONE;
    tracee->calls_to_watch = tracee->handlers = 0;
}

static void on_system_call(struct tracees *tracees, struct tracee *tracee)
{
    enum call_stop call = system_call_at_stop(tracee->tid);

    if (call == CALL_RETURNS && tracee->replacing) {
        tracee->replacing = false;
        tracees->handlers.on_code_replaced(tracees->handlers.context, tracee->pid, tracee->tid);
    } else if (call == CALL_PTRACE) {
        if (tracee->escort == ESCORT_TO_EXEC)
            tracees->handlers.on_given_up(tracees->handlers.context, tracee->pid,
                                          UNDER_OTHER_TRACER);
        tracee->escort = ESCORT_NONE;
    } else if (call == CALL_ENDS_HANDLER && tracee->handlers) {
        tracee->handlers--;
    } else if (call != CALL_RETURNS && tracee->calls_to_watch &&
               (!--tracee->calls_to_watch ||
                (call != CALL_SPAWNS && tracee->escort == ESCORT_CALL && !tracee->handlers))) {
        end_escort(tracee);
    }
}

/* The thread that made the call has taken the place of the main one. */
static struct tracee *on_exec(struct tracees *tracees, pid_t pid)
{
    unsigned long caller = pid;

    ptrace(PTRACE_GETEVENTMSG, pid, NULL, &caller);
    free(table_remove(&tracees->by_tid, caller));
    add(tracees, (struct tracee){pid, pid, .holds = 1, .stopped = true});
    tracees->handlers.on_exec(tracees->handlers.context, pid, (pid_t)caller != pid);
    return table_get(&tracees->by_tid, pid);
}

/* Returns the tracee, unless it is one no more. */
static struct tracee *on_event(struct tracees *tracees, struct tracee *tracee, int event)
{
    const struct tracee_handlers *handlers = &tracees->handlers;
    pid_t tid = tracee->tid;

    if (event == PTRACE_EVENT_EXEC)
        return on_exec(tracees, tid);
    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) {
        end_escort(tracee);
    } else if (event == PTRACE_EVENT_EXIT && tracee->escort == ESCORT_ALWAYS) {
        tracee->holds++;
        handlers->on_exiting(handlers->context, tracee->pid, tid);
    } else if (tracee->unborn) {
        tracee->unborn = false;
        tracee->holds++;
        handlers->on_birth(handlers->context, tid);
    }
    return table_get(&tracees->by_tid, tid);
}

static void give_up_process(struct tracees *tracees, pid_t pid, const char *why)
{
    table_for_each (slot, &tracees->by_tid) {
        struct tracee *tracee = slot->value;

        if (tracee->pid == pid)
            tracee->escort = ESCORT_NONE;
    }
    tracees->handlers.on_given_up(tracees->handlers.context, pid, why);
}

static void on_signal(struct tracees *tracees, struct tracee *tracee, int signal)
{
    /* A call that starts again also starts its timeout again, so that must not become a habit. */
    if (system_call_undo_interruption(tracee->tid, signal) && tracee->escort == ESCORT_ALWAYS)
        give_up_process(tracees, tracee->pid, "ptrace was disturbing it");
    /* A shell hears of one child while it waits at the gate for the next. */
    if (tracee->escort == ESCORT_CALL && thread_catches(tracee->tid, signal))
        tracee->handlers++;
    resume(tracees, tracee, signal);
}

/* What the kernel has put under ptrace unannounced: a new thread, or an untracked process's child.
 */
static struct tracee *adopt(struct tracees *tracees, pid_t tid)
{
    pid_t pid = thread_group_of(tid);
    const struct tracee *main_thread = table_get(&tracees->by_tid, pid);
    enum escort escort = main_thread ? main_thread->escort : ESCORT_ALWAYS;

    return add(tracees, (struct tracee){tid, pid, .escort = pid == tid ? ESCORT_TO_EXEC : escort});
}

static void on_stop(struct tracees *tracees, pid_t tid, int event, int signal)
{
    struct tracee *tracee = table_get(&tracees->by_tid, tid);

    if (!tracee)
        tracee = adopt(tracees, tid);
    tracee->stopped_by_job_control = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
    /* Left unwaited for, a signal stays with its thread even if nmtbpf dies now. */
    if (!event && signal != SYSCALL_STOP) {
        on_signal(tracees, tracee, signal);
        return;
    }
    waitid(P_PID, tid, &(siginfo_t){0}, WSTOPPED | WAIT_FLAGS);
    tracee->stopped = true;
    if (event)
        tracee = on_event(tracees, tracee, event);
    else
        on_system_call(tracees, tracee);
    if (tracee && tracee->stopped)
        settle(tracees, tracee);
}

static siginfo_t peek(idtype_t type, pid_t tid)
{
    siginfo_t info = {0};

    waitid(type, tid, &info, WEXITED | WNOWAIT | WAIT_FLAGS);
    return info;
}

pid_t tracees_next(void)
{
    return peek(P_ALL, 0).si_pid;
}

void tracees_serve(struct tracees *tracees, pid_t tid)
{
    siginfo_t info = peek(P_PID, tid);
    int status;

    if (info.si_code == CLD_TRAPPED) {
        on_stop(tracees, tid, info.si_status >> 8, info.si_status & 0xff);
    } else if (info.si_pid && waitpid(tid, &status, WAIT_FLAGS) > 0) {
        AUTO_FREE struct tracee *tracee = table_remove(&tracees->by_tid, tid);

        drop_hold(tracees, tracee ? tracee->held_parent : 0);
        tracees->handlers.on_death(tracees->handlers.context, tid, status);
    }
}

void tracees_give_up(struct tracees *tracees)
{
    for (int64_t until = now_ms() + GIVING_UP_MS; tracees->by_tid.count && now_ms() < until;) {
        VEC(struct tracee *) all = {0};

        table_for_each (slot, &tracees->by_tid)
            vec_push(&all, slot->value);
        vec_for_each (entry, &all) {
            struct tracee *tracee = *entry;

            if (tracee->escort >= ESCORT_TO_EXEC)
                give_up_process(tracees, tracee->pid, "nmtbpf was suspended");
            tracee->escort = ESCORT_NONE;
            tracee->holds = 0;
            tracee->unborn = tracee->replacing = false;
            ptrace(PTRACE_INTERRUPT, tracee->tid, NULL, NULL);
            settle(tracees, tracee);
        }
        vec_free(&all);
        poll(NULL, 0, 1);
        for (pid_t tid; (tid = tracees_next()) && now_ms() < until;) {
            system_call_undo_interruption(tid, 0);
            tracees_serve(tracees, tid);
        }
    }
}

int64_t tracees_tick(struct tracees *tracees, int64_t now_ns)
{
    int64_t due_ns = INT64_MAX;

    table_for_each (slot, &tracees->by_tid) {
        struct tracee *tracee = slot->value;

        if (!tracee->seize_at_ns || !probes_keep_waiting(tracees->probes, tracee->tid))
            continue;
        if (now_ns >= tracee->seize_at_ns && !stop_at_gate(tracees, tracee))
            tracee->seize_at_ns = INT64_MAX;
        due_ns = now_ns + GATE_PATIENCE_NS / 10;
    }
    return due_ns;
}
