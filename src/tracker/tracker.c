/* The main thread: setting up, waiting for something to happen, and ending. */
#include "internal.h"

#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#define MAX_FOLLOWED_PROCESSES 256

static int take_signals(struct tracker *tracker, struct error *err)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGCHLD};
    struct sigaction hangup, by_default = {.sa_handler = SIG_DFL};
    sigset_t handled, blocked;

    sigemptyset(&handled);
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        sigaddset(&handled, signals[i]);
    /* Under nohup it stays ignored. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&handled, SIGHUP);
    /* A closed pipe or a file size limit should fail the write, not end the run. */
    blocked = handled;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, &tracker->inherited_mask);
    sigaction(SIGCHLD, &by_default, &tracker->inherited_sigchld);
    tracker->signal_fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    tracker->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    tracker->pump_stop_fd = eventfd(0, EFD_CLOEXEC);
    if (tracker->signal_fd < 0 || tracker->wake_fd < 0 || tracker->pump_stop_fd < 0)
        return fail_errno(err, "cannot open a descriptor");
    return 0;
}

static int prepare(struct tracker *tracker, struct error *err)
{
    const struct tracker_options *options = &tracker->options;
    int rc = 0;

    if (options->pid == getpid())
        return fail(err, -EINVAL, "%d is nmtbpf itself; give the pid of another process",
                    options->pid);
    if (options->pid)
        rc = target_open(options->pid, &tracker->first_target, err);
    if (rc || (rc = kernel_check_privileges(err)) || (rc = kernel_check_btf(err)) ||
        (rc = kernel_check_uprobes(err)) ||
        (rc = rule_set_compile(options->rules, options->rule_count, &tracker->rules, err)) ||
        (rc = take_signals(tracker, err)))
        return rc;
    tracker->features = kernel_features_detect();
    return 0;
}

int tracker_create(const struct tracker_options *options, struct tracker **out, struct error *err)
{
    struct tracker *tracker = mem_alloc(1, sizeof(*tracker));

    tracker->options = *options;
    tracker->signal_fd = tracker->wake_fd = tracker->pump_stop_fd = -1;
    tracker->launch.go_fd = tracker->launch.error_fd = -1;
    pthread_mutex_init(&tracker->lock, NULL);
    pthread_mutex_init(&tracker->reporting, NULL);
    pthread_cond_init(&tracker->reporter.wake, NULL);

    int rc = prepare(tracker, err);

    if (rc) {
        tracker_destroy(tracker);
        return rc;
    }
    *out = tracker;
    return 0;
}

static void show_progress(const struct tracker *tracker, const char *step)
{
    const struct tracker_listener *listener = &tracker->options.listener;

    if (listener->progress)
        listener->progress(listener->context, step);
}

static int load_probes(struct tracker *tracker, struct error *err)
{
    const struct tracker_options *options = &tracker->options;
    struct probes_options settings = {
        .features = tracker->features,
        .depth = options->depth,
        .max_blocks = options->mode == TRACKER_MAPS ? 1 : options->max_blocks,
        .max_processes = options->follow ? MAX_FOLLOWED_PROCESSES : 1,
        .has_frame_rules = tracker->rules.has_frame_rules,
        .thread_rules = tracker->rules.thread_rules.items,
        .thread_rule_count = tracker->rules.thread_rules.count,
    };
    struct rlimit files;

    /* Every module and every link is a descriptor. The command has forked, and keeps its limit. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    show_progress(tracker, "loading the BPF programs");

    int rc = probes_create(&settings, &tracker->probes, err);

    tracker->modules.probes = tracker->probes;
    tracker->modules.names_budget = SYMBOLIZER_BUDGET_BYTES;
    tracker->modules.rules = &tracker->rules;
    tracker->modules.with_malloc = options->mode != TRACKER_MAPS;
    if (!rc)
        rc = probes_measure_traps(tracker->probes, &tracker->traps, err);
    if (!rc)
        rc = jit_hub_create(probes_object(tracker->probes), &tracker->jit, err);
    return rc ? rc : events_start_pump(tracker, err);
}

static int start(struct tracker *tracker, struct error *err)
{
    int rc = tracker->options.pid ? 0 : launch_fork(tracker, err);

    if (rc || (rc = load_probes(tracker, err)))
        return rc;
    if (tracker->launch.pid)
        return launch_release(&tracker->launch, err);

    struct target *target = tracker->first_target;

    tracker->first_target = NULL;
    show_progress(tracker, "reading libraries and placing probes");
    rc = process_start(tracker, target, NULL, false, err);
    if (rc)
        return rc;
    show_progress(tracker, "scanning memory");
    reporter_set_ready(tracker);
    return reporter_start(tracker, err);
}

/* Stops counting, and makes the final report. */
static void finish(struct tracker *tracker)
{
    events_handle(tracker);
    vec_for_each (process, &tracker->processes)
        process_stop(*process);
    reporter_stop(tracker);
    pthread_mutex_lock(&tracker->reporting);
    tracker->final = tracker_report(tracker, SCAN_FRESH, true);
    pthread_mutex_unlock(&tracker->reporting);
}

static void read_signals(struct tracker *tracker)
{
    struct signalfd_siginfo info;

    while (read(tracker->signal_fd, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD)
            continue;
        if (info.ssi_signo == SIGUSR1)
            tracker_request_report(tracker);
        else if (!tracker->launch.pid)
            tracker->stop_asked = true;
        /* What the terminal sends has reached the command already, but for a hangup. */
        else if (!tracker->launch.ended && (info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP))
            kill(tracker->launch.pid, (int)info.ssi_signo);
    }
}

static void wait_for_work(struct tracker *tracker, int64_t until_ms)
{
    const struct process *root = tracker->launch.pid ? NULL : tracker_root(tracker);
    struct pollfd sources[] = {
        {.fd = tracker->signal_fd, .events = POLLIN},
        {.fd = tracker->wake_fd, .events = POLLIN},
        {.fd = root ? target_pidfd(root->target) : -1, .events = POLLIN},
    };
    /* The clock is read once: the macros would read it again, and a negative wait has no end. */
    int64_t left_ms = until_ms - now_ms();
    eventfd_t count;

    poll(sources, ARRAY_SIZE(sources), (int)MAX(MIN(left_ms, INT_MAX), 0));
    eventfd_read(tracker->wake_fd, &count);
    read_signals(tracker);
    events_handle(tracker);
}

/* Does what is due by the clock, and returns when more will be. */
static int64_t run_timers(struct tracker *tracker)
{
    int64_t due = events_clean_children(tracker);

    vec_for_each (process, &tracker->processes) {
        int64_t next = sampler_step(*process);

        due = MIN(due, next);
    }
    return due;
}

static int64_t deadline_of(const struct tracker *tracker)
{
    return tracker->options.duration_ms ? now_ms() + tracker->options.duration_ms : INT64_MAX;
}

static void run_attached(struct tracker *tracker)
{
    int64_t deadline = deadline_of(tracker);
    struct process *root;

    while ((root = tracker_root(tracker)) && !target_has_exited(root->target)) {
        if (tracker->stop_asked || now_ms() >= deadline)
            return;

        int64_t due = run_timers(tracker);

        wait_for_work(tracker, MIN(deadline, due));
    }
    pthread_mutex_lock(&tracker->lock);
    if (root)
        root->exited = true;
    pthread_mutex_unlock(&tracker->lock);
}

static int run_launched(struct tracker *tracker, struct error *err)
{
    const struct tracker_listener *listener = &tracker->options.listener;
    int64_t deadline = deadline_of(tracker);

    for (;;) {
        int more = tracees_serve(tracker, err);

        if (more < 0 || tracker->launch.ended)
            return MIN(more, 0);
        if (tracker_root(tracker) && !tracker->final &&
            (tracker->stop_asked || now_ms() >= deadline)) {
            finish(tracker);
            listener->report(listener->context, tracker->final, REPORT_SAVE);
        }

        int64_t due = run_timers(tracker);

        wait_for_work(tracker, more ? 0 : MIN(tracker->final ? INT64_MAX : deadline, due));
    }
}

int tracker_run(struct tracker *tracker, struct tracker_result *result, struct error *err)
{
    int rc = start(tracker, err);

    *result = (struct tracker_result){0};
    if (!rc && tracker->launch.pid)
        rc = run_launched(tracker, err);
    else if (!rc)
        run_attached(tracker);
    if (rc)
        launch_abort(&tracker->launch);
    else if (tracker->launch.pid)
        result->command_status = launch_status(tracker);
    if (!rc && !tracker->final)
        finish(tracker);
    vec_for_each (process, &tracker->processes)
        process_stop(*process);
    reporter_stop(tracker);
    events_stop_pump(tracker);
    if (tracker->probes)
        probes_wait_settled(tracker->probes);
    result->report = tracker->final;
    return rc;
}

void tracker_stop(struct tracker *tracker)
{
    tracker->stop_asked = true;
    eventfd_write(tracker->wake_fd, 1);
}

void tracker_destroy(struct tracker *tracker)
{
    if (!tracker)
        return;
    vec_for_each (child, &tracker->finished_children)
        report_release(*child);
    vec_for_each (process, &tracker->processes)
        process_destroy(*process);
    vec_for_each (names, &tracker->perf_names)
        perf_names_destroy(*names);
    vec_free(&tracker->perf_names);
    vec_free(&tracker->finished_children);
    vec_free(&tracker->processes);
    vec_free(&tracker->queue);
    vec_for_each (watch, &tracker->jit_watches)
        jit_watch_destroy(*watch);
    vec_free(&tracker->jit_watches);
    jit_hub_destroy(tracker->jit);
    vec_for_each (categories, &tracker->categories)
        categories_destroy(*categories);
    vec_free(&tracker->categories);
    arena_release(&tracker->stack_arena);
    probes_destroy(tracker->probes);
    module_registry_release(&tracker->modules);
    rule_set_release(&tracker->rules);
    target_close(tracker->first_target);
    launch_destroy(&tracker->launch);
    cleanup_close(&tracker->signal_fd);
    cleanup_close(&tracker->wake_fd);
    cleanup_close(&tracker->pump_stop_fd);
    free(tracker);
}
