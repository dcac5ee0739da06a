/* `top`. To attach, it runs another nmtbpf on the same terminal, and goes on watching meanwhile. */
#include "commands.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/control/signals.h"
#include "nmtbpf/host/host_watch.h"
#include "nmtbpf/output/live_view.h"
#include "nmtbpf/output/top.h"
#include "outputs.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* The least that gives a time to the limit, and a little. */
#define BATCH_DURATION_MS 10000
/* Refreshes that cost more than this come less often: at the default interval it is 1.6% of a
 * core. The first scan is free, and savings pay for a crowd of newcomers. */
#define REFRESH_COST_MS 16
#define SAVINGS_NS 100000000
#define COMMANDS_WAIT_MS 200

struct top {
    const struct options *options;
    struct host_watch *watch;
    struct top_view *view; /* NULL off a terminal */
    struct output_file *json;
    struct signals signals;

    int64_t began_ms, due_ms, end_ms, charged_ns;
    struct pacer pacer;

    pid_t child; /* that is attached; or 0 */
    int child_errors_fd;
    bool ending, failed;
};

static void scan(struct top *top, int64_t now)
{
    int64_t interval = top->options->tracker.interval_ms, spent_ns = process_cpu_ns();

    host_watch_scan(top->watch, now, now >= top->end_ms);
    pacer_charge(&top->pacer, now_ns(), spent_ns - top->charged_ns);
    top->charged_ns = spent_ns;
    /* At a random moment of the next beat, or whatever swings in step with it would seem to creep.
     */
    top->due_ms = now + interval - (now - top->began_ms) % interval + random() % (interval / 3);
    top->due_ms = MIN(MAX(top->due_ms, top->pacer.paid_until_ns / 1000000), top->end_ms);
}

static void write_outputs(struct top *top, bool with_text)
{
    FILE *out = outputs_text_stream(top->options);
    struct error err;

    host_watch_await_commands(top->watch, COMMANDS_WAIT_MS);

    struct host_snapshot *snapshot = host_watch_snapshot(top->watch);

    if (top->json && output_file_write(top->json, top_write_json, snapshot, &err)) {
        log_message("%s", err.text);
        top->failed = true;
    }
    if (with_text && !top->options->quiet) {
        top_print(out, snapshot);
        /* A reader that has seen enough, such as head, is no failure. */
        if (fflush(out) && errno == EPIPE)
            clearerr(out);
    }
    host_snapshot_destroy(snapshot);
}

static void suspend(void *unused)
{
    (void)unused;
    signal_suspend(SIGTSTP);
}

/* By its own name if that is still this program's, since the kernel would call the child "exe". */
static void find_program(char path[PATH_MAX])
{
    struct stat named, running;

    if (!realpath("/proc/self/exe", path) || stat(path, &named) ||
        stat("/proc/self/exe", &running) || named.st_ino != running.st_ino ||
        named.st_dev != running.st_dev)
        snprintf(path, PATH_MAX, "/proc/self/exe");
}

static void attach(struct top *top, const struct host_entry *entry)
{
    bool is_process = entry->kind == HOST_PROCESS;
    AUTO_FREE char *target =
        is_process ? mem_printf("%" PRId64, entry->pid) : mem_strdup(entry->folder);
    char program[PATH_MAX];
    pid_t parent = getpid();
    sigset_t stop;

    if (is_process && !entry->problem && !host_watch_still_has(top->watch, entry)) {
        top_view_complain(top->view, "That process has ended.");
        return;
    }
    find_program(program);
    top->child_errors_fd = memfd_create("stderr", MFD_CLOEXEC);
    top_view_close(top->view);
    /* On Ctrl-Z the child must take its probes away, and give the terminal back, first. */
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    top->child = fork();
    if (top->child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(top->child_errors_fd, STDERR_FILENO);
        signals_restore(&top->signals);
        if (getppid() == parent)
            execl(program, "nmtbpf", is_process ? "-p" : "--cgroup", target, NULL);
        _exit(EXIT_FAILED);
    }
}

static void come_back(struct top *top, bool has_failed)
{
    char errors[4096];
    ssize_t length = pread(top->child_errors_fd, errors, sizeof(errors) - 1, 0);
    struct error err;

    errors[MAX(length, 0)] = '\0';
    fputs(errors, stderr);
    cleanup_close(&top->child_errors_fd);
    top->child = 0;
    if (has_failed) {
        const char *end = memrchr(errors, '\n', (size_t)MAX(length - 1, 0));
        char *last = errors + (end ? end + 1 - errors : 0);

        last[strcspn(last, "\n")] = '\0';
        top_view_complain(top->view, *last ? last : "The attached nmtbpf failed, or was killed.");
    }
    if (!top->ending && top_view_open(top->view, &err)) {
        log_message("%s", err.text);
        top->ending = top->failed = true;
    }
}

static void follow_child(struct top *top)
{
    int status;

    if (waitpid(top->child, &status, WNOHANG | WUNTRACED) != top->child)
        return;
    if (WIFSTOPPED(status))
        signal_suspend(SIGTSTP);
    else
        come_back(top, status != 0);
}

static void take_signals(struct top *top)
{
    for (struct signalfd_siginfo info; read(top->signals.fd, &info, sizeof(info)) > 0;) {
        /* Ctrl-C reaches both, and leaves only the live view. */
        bool is_for_child = top->child && info.ssi_code == SI_KERNEL && info.ssi_signo != SIGHUP;

        if (info.ssi_signo == SIGUSR1)
            write_outputs(top, !top->view);
        else if (signal_suspends((int)info.ssi_signo) && !is_for_child)
            signal_suspend((int)info.ssi_signo);
        else if (info.ssi_signo != SIGCHLD && !is_for_child)
            top->ending = true;
    }
    if (top->child)
        follow_child(top);
}

static void serve(struct top *top, int most_ms)
{
    struct top_wish wish = {0};

    if (top->view && !top->child)
        wish = top_view_serve(top->view, top->signals.fd, most_ms);
    else
        poll(&(struct pollfd){.fd = top->signals.fd, .events = POLLIN}, 1, most_ms);
    top->ending |= wish.quit;
    if (wish.attach)
        attach(top, wish.attach);
    if (top->child < 0)
        come_back(top, true);
    take_signals(top);
}

static void watch(struct top *top)
{
    while (!top->ending) {
        int64_t now = now_ms();

        if (now >= top->due_ms) {
            scan(top, now);
            if (top->view)
                top_view_show(top->view, host_watch_snapshot(top->watch));
            if (now >= top->end_ms)
                break;
        }
        serve(top, (int)MIN(MAX(top->due_ms - now_ms(), 0), INT_MAX));
    }
    top->ending = true;
    if (top->child) {
        kill(top->child, SIGTERM);
        kill(top->child, SIGCONT);
        waitpid(top->child, NULL, 0);
        come_back(top, false);
    }
}

static int start(struct top *top, struct error *err)
{
    const struct options *options = top->options;
    const char *json = options->outputs[OUTPUT_JSON];
    bool is_live = !options->batch && !options->quiet && !options_take_stdout(options) &&
                   live_view_is_possible();
    int64_t duration = options->tracker.duration_ms ?: is_live ? 0 : BATCH_DURATION_MS;
    struct rlimit files;
    int rc = json ? output_file_open_json(json, &top->json, err) : 0;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (rc || (rc = signals_take(&top->signals, !is_live, err)) ||
        (rc = host_watch_create("/proc", &top->watch, err)))
        return rc;
    top->began_ms = now_ms();
    top->end_ms = duration ? top->began_ms + duration : INT64_MAX;
    top->pacer = (struct pacer){
        .one_part_in = MAX(MIN(options->tracker.interval_ms, 1000) / REFRESH_COST_MS, 1),
        .max_savings_ns = SAVINGS_NS};
    scan(top, top->began_ms);
    host_watch_await_commands(top->watch, COMMANDS_WAIT_MS);
    top->charged_ns = process_cpu_ns();
    if (!is_live)
        return 0;
    top->view = top_view_create(suspend);
    top_view_show(top->view, host_watch_snapshot(top->watch));
    return top_view_open(top->view, err);
}

int cmd_top(const struct options *options)
{
    struct top top = {.options = options, .signals.fd = -1};
    struct error err;
    int rc = start(&top, &err);
    bool is_live = top.view;

    if (!rc)
        watch(&top);
    top_view_destroy(top.view);
    if (rc)
        log_message("%s", err.text);
    else if (top.json || !is_live)
        write_outputs(&top, !is_live);
    host_watch_destroy(top.watch);
    output_file_close(top.json);
    cleanup_close(&top.signals.fd);
    return rc || top.failed ? EXIT_FAILED : EXIT_DONE;
}
