/* Attaching and launching. */
#include "gate.h"
#include "live.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/output/live_view.h"
#include "outputs.h"

#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

#define EXACT_WARNING                                                                              \
    "limits are judged only when the run ends, and make the mode exact, whose overhead has no "    \
    "bound; to watch a service, add --mode auto, and --trigger 'resident>SIZE' for a snapshot "    \
    "when it passes a size"

struct run {
    const struct options *options;
    struct gate gate;
    struct outputs outputs;
    struct recorder *recorder; /* NULL without --record */
    struct output_file *ready_file;
    struct run_as user;
    char *user_name, *last_trigger;
    struct tracker *tracker;
    struct http_server *server;
    struct live_view *view;  /* the live view, if it is up */
    bool text_broken;        /* the summaries' stream takes no more */
    bool is_exact_by_limits; /* and attached */
    bool knows_limits;       /* the kernel's */
    bool is_recorded;        /* the last report that was to be */
    bool failed;
};

static void run_as_account(struct run *run, const struct passwd *account, uid_t uid, gid_t gid)
{
    run->user_name = account ? mem_strdup(account->pw_name) : NULL;
    run->user = (struct run_as){.name = run->user_name, .uid = uid, .gid = gid};
}

/* Leaves run->user.uid at -1 to launch as nmtbpf itself. */
static int choose_user(struct run *run, struct error *err)
{
    const char *name = run->options->user;
    struct file_owner caller = file_owner_of_sudo();
    int64_t uid = -1;

    if (!name) {
        run_as_account(run, caller.uid == (uid_t)-1 ? NULL : getpwuid(caller.uid), caller.uid,
                       caller.gid);
        return 0;
    }

    const struct passwd *account = getpwnam(name);

    if (!account && !parse_integer(name, 0, UINT_MAX - 1, &uid))
        return fail(err, -ENOENT, "there is no user '%s'; give --user a name or a number", name);
    if (!account)
        account = getpwuid((uid_t)uid);
    run_as_account(run, account, account ? account->pw_uid : uid, account ? account->pw_gid : uid);
    return 0;
}

static int open_ready_file(struct run *run, struct error *err)
{
    const char *path = run->options->ready_file;
    int rc = path ? output_file_open(path, file_owner_of_sudo(), &run->ready_file, err) : 0;
    struct stat info;

    /* One that an earlier run left would let a script go on too soon. */
    if (path && !rc && lstat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size == 0)
        unlink(path);
    return rc;
}

static int write_nothing(FILE *stream, const void *context, struct error *err)
{
    (void)stream, (void)context, (void)err;
    return 0;
}

static void on_ready(void *context)
{
    struct run *run = context;
    struct error err;

    if (run->ready_file && output_file_write(run->ready_file, write_nothing, NULL, &err)) {
        log_message("%s", err.text);
        run->failed = true;
    }
}

static void on_progress(void *context, const char *step)
{
    struct run *run = context;

    if (run->view)
        live_view_progress(run->view, step);
}

/* In one write, so that it stays in one piece among a launched command's own lines. */
static void print_text(struct run *run, const struct report *report)
{
    FILE *out = outputs_text_stream(run->options);
    mem_text buffered = {0};

    if (run->text_broken)
        return;

    FILE *buffer = mem_text_open(&buffered);

    if (!run->options->quiet)
        summary_print(buffer, report, &run->options->summary);
    gate_print_verdict(buffer, report, run->options->quiet);
    fclose(buffer);

    AUTO_FREE char *text = buffered.items;

    if (fwrite(text, 1, buffered.count, out) == buffered.count && fflush(out) == 0)
        return;
    run->text_broken = true;
    /* A reader that has seen enough, such as head, is no failure. */
    if (errno != EPIPE && errno != EIO && out == stdout) {
        log_message("cannot write to stdout: %s", strerror(errno));
        run->failed = true;
    }
    clearerr(out);
    if (!run->options->tracker.command)
        tracker_stop(run->tracker);
}

static void warn_of_settings(struct run *run, struct report *report)
{
    const struct trigger *idle = trigger_without_limit(&run->options->tracker.triggers, report);

    if (idle && !run->knows_limits)
        log_message("warning: the process has no limit on its memory, so only its number of "
                    "mappings can meet '%s'; use 'resident>SIZE'",
                    idle->text);
    run->knows_limits |= report->headroom_count > 0;
    /* The live view hides stderr. */
    if (run->view && run->last_trigger)
        report_warn(report, "%s", run->last_trigger);
    if (run->view && run->is_exact_by_limits)
        report_warn(report, EXACT_WARNING);
}

static void on_triggered(void *context, const struct report *report, const char *figures)
{
    struct run *run = context;
    const char *folder = run->options->record.folder;

    free(run->last_trigger);
    run->last_trigger = mem_printf("trigger %s at %s: %s; %s%s", report->trigger,
                                   time_text(report->taken_at, TIME_RFC3339).text, figures,
                                   !folder            ? "took a snapshot"
                                   : run->is_recorded ? "saved a snapshot in "
                                                      : "could not save a snapshot in ",
                                   folder ?: "");
    if (!run->view || !isatty(STDERR_FILENO))
        log_message("%s", run->last_trigger);
}

static void on_report(void *context, struct report *report, enum report_reason reason)
{
    struct run *run = context;
    bool launched = run->options->tracker.command;
    bool is_shown = reason == REPORT_REQUESTED || (reason == REPORT_TRIGGERED && !run->recorder);
    struct error err;

    warn_of_settings(run, report);
    if (run->server && http_server_publish(run->server, report, &err)) {
        log_message("%s", err.text);
        run->failed = true;
    }
    if (run->recorder && reason != REPORT_REFRESH)
        run->is_recorded = recorder_add(run->recorder, report,
                                        reason == REPORT_SAVE ? RECORD_PERIODIC : RECORD_REQUESTED);
    else if (run->recorder && tracker_is_set(&run->options->tracker))
        recorder_glance(run->recorder, report);
    if (reason != REPORT_REFRESH)
        outputs_write(&run->outputs, report, is_shown ? WRITE_REQUESTED : WRITE_PERIODIC);
    if (run->view)
        live_view_show(run->view, report);
    else if (is_shown || (reason == REPORT_REFRESH && !launched))
        print_text(run, report);
}

static bool wants_live_view(const struct options *options)
{
    return !options->tracker.command && !options->batch && !options->quiet &&
           !options_take_stdout(options) && live_view_is_possible();
}

/* Without a recording, a trigger does as SIGUSR1 does. */
static int check_triggers(const struct options *options, struct error *err)
{
    bool has_outputs = false;

    if (!options->tracker.triggers.count || options->record.folder)
        return 0;
    for (size_t i = 0; i < OUTPUT_FORMATS; i++)
        has_outputs |= options->outputs[i] && !output_is_verdict(i);
    if (!has_outputs && (options->quiet || wants_live_view(options)))
        return fail(err, -EINVAL, "--trigger has nowhere to put its snapshots; add --record DIR");
    if (has_outputs && !options_take_stdout(options))
        log_message("warning: the next save replaces a triggered snapshot; --record DIR keeps it");
    return 0;
}

static int open_server(struct run *run, struct error *err)
{
    const union http_address *address = &run->options->listen;
    int rc = address->any.sa_family ? http_server_create(address, &run->server, err) : 0;

    /* Both families keep their port in the same place. Without one, only this line tells it. */
    if (run->server && (!run->options->quiet || address->v4.sin_port == 0))
        log_message("serving %s/metrics", http_server_url(run->server).text);
    return rc;
}

static bool needs_lost(const void *config, const char *program)
{
    return config_limits_lost(config, program);
}

static int start(struct run *run, struct tracker_options settings, struct error *err)
{
    const struct options *options = run->options;
    bool live = wants_live_view(options), has_files = false;
    int rc = outputs_open(&run->outputs, options, err);

    if (rc || (rc = open_ready_file(run, err)))
        return rc;
    if (options->record.folder && (rc = recorder_open(&options->record, &run->recorder, err)))
        return rc;
    for (size_t i = 0; i < OUTPUT_FORMATS; i++)
        has_files |= run->outputs.files[i] && !output_file_is_stream(run->outputs.files[i]);
    if (!has_files && !run->recorder)
        settings.save_every_ms = 0;
    settings.run_as = settings.command && run->user.uid != (uid_t)-1 ? &run->user : NULL;
    settings.refresh_names = live || ((options->summary.detail || options->summary.at_peak) &&
                                      !options->quiet && !settings.command);
    settings.whole_refreshes = options->listen.any.sa_family != AF_UNSPEC;
    settings.caller_takes_ctrl_z = live;
    settings.needs_lost = needs_lost;
    settings.needs_lost_context = &run->gate.config;
    settings.wants_lost = options->summary.detail || settings.preview;
    settings.rules = run->gate.config.rules.items;
    settings.rule_count = run->gate.config.rules.count;
    settings.listener = (struct tracker_listener){.context = run,
                                                  .progress = on_progress,
                                                  .ready = on_ready,
                                                  .report = on_report,
                                                  .triggered = on_triggered};
    if ((rc = tracker_create(&settings, &run->tracker, err)) || (rc = open_server(run, err)))
        return rc;
    return live ? live_open(run->tracker, &run->view, err) : 0;
}

/* Returns the verdict on limits, as an exit code. */
static enum exit_code conclude(struct run *run, struct report *report)
{
    enum exit_code verdict = gate_judge(&run->gate, report);

    run->failed |= run->recorder && !recorder_add(run->recorder, report, RECORD_LAST);
    report->baseline = run->view ? live_view_baseline(run->view) : NULL;
    run->failed |= !outputs_write(&run->outputs, report, WRITE_FINAL);
    if (run->view && (report->family ?: report)->target.exited &&
        !run->options->tracker.duration_ms)
        live_view_linger(run->view, report);
    live_view_destroy(run->view);
    run->view = NULL;
    print_text(run, report);
    return verdict;
}

static int track(struct run *run)
{
    struct tracker_options settings = run->options->tracker;
    struct tracker_result result = {0};
    enum exit_code verdict = EXIT_DONE;
    struct error err;

    if (options_choose_mode(run->options, run->gate.config.limits.count > 0, &settings, &err) ||
        choose_user(run, &err) || check_triggers(run->options, &err)) {
        log_message("%s", err.text);
        return EXIT_USAGE;
    }
    run->is_exact_by_limits =
        run->gate.config.limits.count && !settings.command && !run->options->tracker.collector;
    if (run->is_exact_by_limits)
        log_message("warning: " EXACT_WARNING);

    int rc = start(run, settings, &err);

    if (!rc)
        rc = tracker_run(run->tracker, &result, &err);
    /* It may be serving the final report, which the verdict is about to change. */
    http_server_destroy(run->server);
    if (result.report)
        verdict = conclude(run, result.report);
    live_view_destroy(run->view);
    if (rc)
        log_message("%s", err.text);
    report_release(result.report);
    if (verdict == EXIT_USAGE)
        return verdict;
    if (!result.report && (result.command_status == 126 || result.command_status == 127))
        return result.command_status;
    if (rc || run->failed || (!result.report && !result.command_status))
        return run->options->tracker.command ? EXIT_LAUNCH_FAILED : EXIT_FAILED;
    return result.command_status ? result.command_status : (int)verdict;
}

int cmd_track(const struct options *options)
{
    struct run run = {.options = options};
    int status = gate_open(&run.gate, options);

    if (status == EXIT_DONE)
        status = track(&run);
    else if (status == EXIT_FAILED && options->tracker.command)
        status = EXIT_LAUNCH_FAILED;
    recorder_close(run.recorder);
    tracker_destroy(run.tracker);
    output_file_close(run.ready_file);
    outputs_close(&run.outputs);
    gate_close(&run.gate);
    free(run.user_name);
    free(run.last_trigger);
    return status;
}
