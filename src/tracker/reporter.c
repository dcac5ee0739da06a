/* The thread that makes reports when they are due. */
#include "internal.h"

static void deliver(struct tracker *tracker, enum report_reason reason)
{
    const struct tracker_listener *listener = &tracker->options.listener;

    pthread_mutex_lock(&tracker->reporting);

    struct report *report =
        tracker_report(tracker, reason == REPORT_REQUESTED ? SCAN_FRESH : SCAN_PACED,
                       reason != REPORT_REFRESH || tracker->options.whole_refreshes);

    pthread_mutex_unlock(&tracker->reporting);
    if (report)
        listener->report(listener->context, report, reason);
    report_release(report);
}

static void announce(struct tracker *tracker)
{
    const struct tracker_listener *listener = &tracker->options.listener;

    pthread_mutex_lock(&tracker->reporting);
    if (tracker_root(tracker))
        process_scan(tracker_root(tracker), SCAN_FRESH);
    pthread_mutex_unlock(&tracker->reporting);
    listener->ready(listener->context);
    deliver(tracker, REPORT_REFRESH);
}

/* Keeps the beat, but does not make up for beats that were missed. */
static int64_t next_beat(int64_t due, int64_t period)
{
    return period ? due + period * ((now_ms() - due) / period + 1) : INT64_MAX;
}

/* Under `lock`. */
static void wait_until(struct tracker *tracker, int64_t ms)
{
    struct timespec deadline = {ms / 1000, ms % 1000 * 1000000};

    pthread_cond_clockwait(&tracker->reporter.wake, &tracker->lock, CLOCK_MONOTONIC, &deadline);
}

static void *report_when_due(void *context)
{
    struct tracker *tracker = context;
    struct reporter *reporter = &tracker->reporter;
    const struct tracker_options *options = &tracker->options;
    int64_t refresh_due = next_beat(now_ms(), options->interval_ms);
    int64_t save_due = next_beat(now_ms(), options->save_every_ms);
    bool announced = false;

    pthread_mutex_lock(&tracker->lock);
    while (!reporter->stopping) {
        bool requested = reporter->requested && announced;
        int64_t due = MIN(refresh_due, save_due);

        if (!requested && now_ms() < due && (announced || !reporter->ready)) {
            wait_until(tracker, due);
            continue;
        }
        reporter->requested &= !requested;
        pthread_mutex_unlock(&tracker->lock);
        if (!announced) {
            announce(tracker);
            announced = true;
        } else if (requested) {
            deliver(tracker, REPORT_REQUESTED);
        } else if (refresh_due <= save_due) {
            deliver(tracker, REPORT_REFRESH);
            refresh_due = next_beat(refresh_due, options->interval_ms);
        } else {
            deliver(tracker, REPORT_SAVE);
            save_due = next_beat(save_due, options->save_every_ms);
        }
        pthread_mutex_lock(&tracker->lock);
    }
    pthread_mutex_unlock(&tracker->lock);
    /* A script that waits for the ready file must not wait for ever on a short run. */
    if (!announced)
        options->listener.ready(options->listener.context);
    return NULL;
}

int reporter_start(struct tracker *tracker, struct error *err)
{
    errno = pthread_create(&tracker->reporter.thread, NULL, report_when_due, tracker);
    if (errno)
        return fail_errno(err, "cannot start a thread");
    pthread_setname_np(tracker->reporter.thread, "reporter");
    tracker->reporter.running = true;
    return 0;
}

static void raise_flag(struct tracker *tracker, bool *flag)
{
    pthread_mutex_lock(&tracker->lock);
    *flag = true;
    pthread_cond_signal(&tracker->reporter.wake);
    pthread_mutex_unlock(&tracker->lock);
}

void reporter_set_ready(struct tracker *tracker)
{
    raise_flag(tracker, &tracker->reporter.ready);
}

void tracker_request_report(struct tracker *tracker)
{
    raise_flag(tracker, &tracker->reporter.requested);
}

void reporter_stop(struct tracker *tracker)
{
    if (!tracker->reporter.running)
        return;
    raise_flag(tracker, &tracker->reporter.stopping);
    pthread_join(tracker->reporter.thread, NULL);
    tracker->reporter.running = false;
}
