/* A launched command runs under ptrace, only so that it can be held: at fork and exec until its
 * probes are ready, at a library load until the tables are, and at exit for a last scan. Everything
 * else is passed through. The kernel lets go of all of them if nmtbpf dies. */
#include "internal.h"

#include "nmtbpf/base/file.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Then signals get their turn. */
#define MAX_STOPS_AT_ONCE 256

static void track_child(struct tracker *tracker, pid_t pid)
{
    struct target *target;
    struct error err;
    int rc = target_open(pid, &target, &err);

    if (!rc)
        rc = process_start(tracker, target, NULL, false, &err);
    if (rc && rc != -ESRCH && !process_find(tracker, pid)) {
        process_add_loss(tracker_root(tracker), "child_not_tracked");
        process_warn(tracker_root(tracker), "a child was not tracked: %s", err.text);
    }
}

/* The probes are all live once the C library has been met, or if there is no loader to wait for. */
static void announce_when_ready(struct tracker *tracker)
{
    const struct process *root = tracker_root(tracker);
    bool loading = false;

    pthread_mutex_lock(&tracker->lock);
    vec_for_each (module, &root->modules)
        loading |= elf_file_has_interpreter((*module)->file);
    loading &= !image_allocator(root);
    pthread_mutex_unlock(&tracker->lock);
    if (!loading)
        reporter_set_ready(tracker);
}

static int start_command(struct tracker *tracker, struct error *err)
{
    struct target *target;
    int rc = target_open(tracker->launch.pid, &target, err);

    if (!rc)
        rc = process_start(tracker, target, NULL, false, err);
    if (!rc)
        rc = reporter_start(tracker, err);
    tracker->launch.executed = !rc;
    return rc;
}

static int on_exec(struct tracker *tracker, pid_t pid, struct error *err)
{
    struct process *process = process_find(tracker, pid);
    unsigned long caller = pid;
    struct error noted;
    int rc = 0;

    ptrace(PTRACE_GETEVENTMSG, pid, NULL, &caller);
    if (process)
        process_restart(process, (pid_t)caller != pid, &noted);
    else if (pid == tracker->launch.pid && !tracker->launch.executed)
        rc = start_command(tracker, err);
    else if (tracker->options.follow)
        track_child(tracker, pid);
    else if (!shell_adopt_command(tracker, pid) && pid != tracker->launch.pid)
        ptrace(PTRACE_DETACH, pid, NULL, NULL);
    if (!rc && tracker_root(tracker) && tracker_root(tracker)->bpf.pid == pid)
        shell_note_program(tracker_root(tracker));
    return rc;
}

static void on_first_stop(struct tracker *tracker, pid_t tid)
{
    struct launch *launch = &tracker->launch;

    for (size_t i = 0; i < launch->forked.count; i++) {
        if (launch->forked.items[i] == tid) {
            launch->forked.items[i] = launch->forked.items[--launch->forked.count];
            track_child(tracker, tid);
            return;
        }
    }
}

/* Whether the thread is ending alone, by pthread_exit or by returning. */
static bool leaves_others_running(const struct process *process, pid_t tid)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/syscall", tid);
    AUTO_FREE char *call = NULL;
    struct target_status status;

    if (file_read(AT_FDCWD, path, 4096, &call, NULL) || strtol(call, NULL, 10) != SYS_exit)
        return false;
    return target_read_status(process->target, &status) == 0 && status.threads > 1;
}

static void on_thread_exit(struct tracker *tracker, pid_t tid)
{
    vec_for_each (found, &tracker->processes) {
        struct process *process = *found;

        if (process->scanned_at_exit || tgkill(process->bpf.pid, tid, 0) ||
            leaves_others_running(process, tid))
            continue;
        process->scanned_at_exit = true;
        pthread_mutex_lock(&tracker->reporting);
        process_scan(process, SCAN_FRESH);
        process->next_scan_ms = INT64_MAX;
        pthread_mutex_unlock(&tracker->reporting);
    }
}

/* Whether BPF sent this signal to hold the thread, so that it must not be delivered. */
static bool take_hold(struct launch *launch, pid_t tid, int signal)
{
    size_t kept = 0, before = launch->held.count;
    siginfo_t info;

    if (!before || ptrace(PTRACE_GETSIGINFO, tid, NULL, &info) || info.si_code != SI_KERNEL)
        return false;
    vec_for_each (held, &launch->held) {
        if (held->tid != tid || held->signal != signal)
            launch->held.items[kept++] = *held;
    }
    launch->held.count = kept;
    return kept < before;
}

static int on_stop(struct tracker *tracker, pid_t tid, int status, struct error *err)
{
    int event = status >> 8, signal = status & 0xff, rc = 0;

    /* An exec can change a thread's id, and ptrace refuses it until that has been waited for. */
    if (event == PTRACE_EVENT_EXEC)
        waitid(P_PID, tid, &(siginfo_t){0}, WSTOPPED | WNOHANG | __WALL);
    /* BPF has reported whatever led to this stop by now. */
    events_handle(tracker);
    if (!tracker->final) {
        if (event == PTRACE_EVENT_EXEC)
            rc = on_exec(tracker, tid, err);
        else if (event == PTRACE_EVENT_STOP)
            on_first_stop(tracker, tid);
        else if (event == PTRACE_EVENT_EXIT)
            on_thread_exit(tracker, tid);
    }
    if (rc)
        return rc;
    if (tracker_root(tracker))
        announce_when_ready(tracker);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        ptrace(PTRACE_LISTEN, tid, NULL, NULL); /* stopped by job control, as it asked */
    else if (event || take_hold(&tracker->launch, tid, signal))
        ptrace(PTRACE_CONT, tid, NULL, NULL);
    else
        ptrace(PTRACE_CONT, tid, NULL, (long)signal);
    return 0;
}

static void on_death(struct tracker *tracker, pid_t pid, int status)
{
    events_handle(tracker);

    struct process *process = tracker->final ? NULL : process_find(tracker, pid);

    if (pid == tracker->launch.pid) {
        tracker->launch.ended = true;
        tracker->launch.wait_status = status;
    }
    if (!process)
        return;
    pthread_mutex_lock(&tracker->lock);
    process->exited = true;
    process->wait_status = status;
    pthread_mutex_unlock(&tracker->lock);
    if (process != tracker_root(tracker))
        process_finish_child(process);
}

int tracees_serve(struct tracker *tracker, struct error *err)
{
    for (int served = 0; served < MAX_STOPS_AT_ONCE; served++) {
        siginfo_t info = {0};
        int status, rc = 0;

        /* WNOWAIT leaves a signal with its thread, so that it is not lost if nmtbpf dies now. */
        if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) || !info.si_pid)
            return 0;
        if (info.si_code == CLD_TRAPPED)
            rc = on_stop(tracker, info.si_pid, info.si_status, err);
        else if (waitpid(info.si_pid, &status, __WALL) > 0)
            on_death(tracker, info.si_pid, status);
        if (rc)
            return rc;
    }
    return 1;
}
