/* The main thread: setting up, waiting for something to happen, and ending. docs/design.md lists
 * the other threads. It waits for none of them until the end. */
#include "lifecycle.h"
#include "thrift.h"

#include "nmtbpf/probe/gates.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

struct tracker {
    struct tracker_options options;
    struct rule_set rules;
    struct signals signals;
    struct mailbox *requests;
    struct mailbox *pulse; /* NULL unless children are held */
    struct process_set_options parts;
    struct downloads *downloads;
    struct launch *launch; /* NULL when attached */
    struct roster *roster; /* NULL unless attached to a set */
    struct lifecycle *lifecycle;
    struct thrift thrift;
};

/* One that can be opened is enough. The error is the first one's. */
static int check_targets(const struct tracker_options *options, struct error *err)
{
    int rc = options->pid_count ? -ESRCH : 0;

    for (size_t i = options->pid_count; i-- > 0;) {
        struct target *target = NULL;

        if (options->pids[i] == getpid())
            return fail(err, -EINVAL, "%d is nmtbpf itself; give the pid of another process",
                        getpid());
        rc = rc ? target_open(options->pids[i], &target, err) : 0;
        target_close(target);
    }
    return rc;
}

static int prepare(struct tracker *tracker, struct error *err)
{
    const struct tracker_options *options = &tracker->options;
    int rc = check_targets(options, err);

    if (!rc && tracker_is_set(options))
        rc = roster_create(options, &tracker->roster, err);
    if (rc || (rc = kernel_check_privileges(err)) || (rc = kernel_check_btf(err)) ||
        (rc = kernel_check_uprobes(err)) ||
        (rc = rule_set_compile(options->rules, options->rule_count, &tracker->rules, err)) ||
        (rc = signals_take(&tracker->signals, !options->caller_takes_ctrl_z, err)))
        return rc;
    tracker->parts.wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (tracker->parts.wake_fd < 0)
        return fail_errno(err, "cannot open a descriptor");
    tracker->requests = mailbox_create(tracker, tracker->parts.wake_fd);
    return 0;
}

int tracker_create(const struct tracker_options *options, struct tracker **out, struct error *err)
{
    struct tracker *tracker = mem_alloc(1, sizeof(*tracker));

    tracker->options = *options;
    tracker->signals.fd = tracker->parts.wake_fd = -1;
    thrift_start(&tracker->thrift, now_ns());

    int rc = prepare(tracker, err);

    if (rc)
        tracker_destroy(tracker);
    else
        *out = tracker;
    return rc;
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
    struct process_set_options *parts = &tracker->parts;
    struct probes_options settings = {
        .features = kernel_features_detect(),
        .depth = options->depth,
        .max_blocks = collector_counts_calls(options->collector) ? options->max_blocks : 1,
        .max_processes =
            SPARE_SLOTS + (options->follow || tracker->roster ? options->max_processes : 1),
        .has_frame_rules = tracker->rules.script_rules.count > 0,
        .thread_rules = tracker->rules.thread_rules.items,
        .thread_rule_count = tracker->rules.thread_rules.count,
    };
    struct rlimit files;

    /* Every module and every link is a descriptor. The command has forked, and keeps its limit. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    show_progress(tracker, "loading the BPF programs");
    parts->collect = (struct collect_settings){options->collector, options->max_overhead_percent,
                                               .max_blocks = options->max_blocks};

    int rc = probes_create(&settings, &parts->run.probes, err);

    if (!rc && probes_load_script_rules(parts->run.probes, tracker->rules.script_rules.items,
                                        tracker->rules.script_rules.count))
        rc = fail_errno(err, "cannot load the rules");
    if (!rc)
        rc = probes_measure_traps(parts->run.probes, &parts->collect.traps, err);
    return rc ? rc : jit_hub_create(probes_object(parts->run.probes), &parts->run.jit, err);
}

/* An attached process is not held, so it needs only to be watched. */
static unsigned wanted_gates(const struct tracker_options *options)
{
    return 1U << GATE_LIBRARIES | 1U << GATE_MAP | 1U << GATE_REMAP | 1U << GATE_PROTECT |
           (options->command ? 1U << GATE_EXEC | 1U << GATE_EXIT | 1U << GATE_EXIT_BEGINS : 0) |
           (options->command && options->follow ? 1U << GATE_FORK | 1U << GATE_SPAWN : 0);
}

static int start(struct tracker *tracker, struct error *err)
{
    const struct tracker_options *options = &tracker->options;
    struct process_set_options *parts = &tracker->parts;
    int rc = options->command ? launch_fork(options, &tracker->signals, &tracker->launch, err) : 0;
    bool limits_probes = collector_keeps_to_limit(options->collector);

    if (rc || (rc = load_probes(tracker, err)))
        return rc;
    if (options->command && options->follow) {
        tracker->pulse = mailbox_start("pulse", parts->run.probes, probes_show_life);
        mailbox_send(tracker->pulse, NULL, NULL, 0);
    }
    parts->tracker = options;
    parts->run.rules = &tracker->rules;
    tracker->downloads = downloads_create();
    parts->run.modules = module_registry_create(&(struct module_options){
        parts->run.probes, &tracker->rules, collector_counts_calls(options->collector),
        wanted_gates(options), tracker->downloads});
    parts->queues = event_queues_create(parts->run.probes);
    if (tracker->roster || (options->follow && limits_probes)) {
        parts->collect.budget = budget_create(options->max_overhead_percent / 100, limits_probes);
        budget_start(parts->collect.budget);
    }
    parts->reporter = reporter_create(options, parts->wake_fd);
    if (tracker->roster)
        reporter_serve_set(parts->reporter, (struct reported_set){.budget = parts->collect.budget,
                                                                  .describe = roster_describe,
                                                                  .context = tracker->roster});
    show_progress(tracker, "reading libraries and placing probes");
    return lifecycle_create(parts, tracker->launch, tracker->roster, &tracker->lifecycle, err);
}

/* Nothing would take the probes away while nmtbpf is stopped, however busy the target became. */
static void on_suspend(void *owner, void *signal)
{
    const struct tracker *tracker = owner;

    if (tracker->lifecycle)
        lifecycle_pause(tracker->lifecycle, true);
    signal_suspend(*(int *)signal);
    if (tracker->lifecycle)
        lifecycle_pause(tracker->lifecycle, false);
}

static void on_stop(void *owner, void *message)
{
    const struct tracker *tracker = owner;

    (void)message;
    if (tracker->lifecycle)
        lifecycle_stop(tracker->lifecycle);
}

static void read_signals(struct tracker *tracker)
{
    struct signalfd_siginfo info;

    while (read(tracker->signals.fd, &info, sizeof(info)) == sizeof(info)) {
        int signal = (int)info.ssi_signo;

        if (signal == SIGCHLD)
            continue;
        if (signal == SIGUSR1)
            reporter_request(tracker->parts.reporter, REPORT_REQUESTED);
        else if (signal_suspends(signal))
            on_suspend(tracker, &signal);
        else if (!tracker->launch)
            lifecycle_stop(tracker->lifecycle);
        /* What the terminal sends has reached the command already, but for a hangup. */
        else if (info.ssi_code != SI_KERNEL || signal == SIGHUP)
            launch_signal(tracker->launch, signal);
    }
}

static void wait_for_work(struct tracker *tracker, int64_t until_ns)
{
    struct pollfd sources[] = {
        {.fd = tracker->signals.fd, .events = POLLIN},
        {.fd = tracker->parts.wake_fd, .events = POLLIN},
        {.fd = probes_event_fd(tracker->parts.run.probes), .events = POLLIN},
        {.fd = lifecycle_fd(tracker->lifecycle), .events = POLLIN},
    };
    int64_t left_ns = until_ns - now_ns();
    eventfd_t count;

    left_ns = MAX(left_ns, 0);
    ppoll(sources, ARRAY_SIZE(sources),
          &(struct timespec){left_ns / 1000000000, left_ns % 1000000000}, NULL);
    eventfd_read(tracker->parts.wake_fd, &count);
    read_signals(tracker);
    mailbox_deliver(tracker->requests);
    thrift_tick(&tracker->thrift, now_ns());
}

static void run(struct tracker *tracker)
{
    int64_t duration_ns = tracker->options.duration_ms * 1000000, deadline_ns = INT64_MAX;

    for (enum lifecycle_stage last = LIFECYCLE_STARTING;;) {
        int64_t due_ns = lifecycle_serve(tracker->lifecycle);
        enum lifecycle_stage stage = lifecycle_stage(tracker->lifecycle);

        if (stage == LIFECYCLE_OVER && (!tracker->launch || launch_has_ended(tracker->launch)))
            return;
        if (stage != last && stage == LIFECYCLE_TRACKING) {
            show_progress(tracker, "scanning memory");
            thrift_leave_start_up();
            deadline_ns = duration_ns ? now_ns() + duration_ns : INT64_MAX;
        } else if (stage != last && stage == LIFECYCLE_OVER) {
            reporter_request(tracker->parts.reporter,
                             REPORT_SAVE); /* the command may run on for long */
        }
        last = stage;
        if (now_ns() >= deadline_ns) {
            deadline_ns = INT64_MAX;
            lifecycle_stop(tracker->lifecycle);
            continue;
        }

        int64_t report_due_ns = reporter_tick(tracker->parts.reporter, now_ns());

        wait_for_work(tracker, MIN(MIN(due_ns, report_due_ns), deadline_ns));
    }
}

int tracker_run(struct tracker *tracker, struct tracker_result *result, struct error *err)
{
    int rc = start(tracker, err);

    *result = (struct tracker_result){0};
    if (!rc) {
        run(tracker);
        rc = lifecycle_error(tracker->lifecycle, err);
    }
    if (!rc && tracker->roster)
        rc = roster_check_outcome(tracker->roster, err);
    lifecycle_destroy(tracker->lifecycle);
    tracker->lifecycle = NULL;
    mailbox_close(tracker->requests);
    if (!rc) {
        downloads_await(tracker->downloads);
        result->report = reporter_finish(tracker->parts.reporter);
    }
    if (!rc && tracker->launch)
        result->command_status = launch_status(tracker->launch);
    reporter_destroy(tracker->parts.reporter);
    launch_destroy(tracker->launch);
    if (tracker->parts.run.probes)
        probes_wait_settled(tracker->parts.run.probes);
    return rc;
}

void tracker_stop(struct tracker *tracker)
{
    mailbox_send(tracker->requests, on_stop, NULL, 0);
}

void tracker_suspend(struct tracker *tracker)
{
    int signal = SIGTSTP;

    if (!mailbox_call(tracker->requests, on_suspend, &signal))
        signal_suspend(signal);
}

void tracker_destroy(struct tracker *tracker)
{
    if (!tracker)
        return;
    mailbox_destroy(tracker->requests);
    mailbox_destroy(tracker->pulse);
    roster_destroy(tracker->roster);
    budget_destroy(tracker->parts.collect.budget);
    event_queues_destroy(tracker->parts.queues);
    jit_hub_destroy(tracker->parts.run.jit);
    probes_destroy(tracker->parts.run.probes);
    downloads_destroy(tracker->downloads);
    module_registry_destroy(tracker->parts.run.modules);
    rule_set_release(&tracker->rules);
    cleanup_close(&tracker->signals.fd);
    cleanup_close(&tracker->parts.wake_fd);
    free(tracker);
}
