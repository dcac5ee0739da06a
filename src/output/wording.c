#include "wording.h"

#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/objects.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>

#define STALE_INSPECTION_MS 3000

__attribute__((format(printf, 2, 3))) static void add(struct sentence *out, const char *format, ...)
{
    size_t used = strlen(out->text);
    va_list args;

    va_start(args, format);
    vsnprintf(out->text + used, sizeof(out->text) - used, format, args);
    va_end(args);
}

struct size_text overhead_text(int64_t ppm)
{
    struct size_text out = {"<0.1%"};

    if (ppm >= PPM_PER_PERCENT / 10)
        snprintf(out.text, sizeof(out.text), "%.1f%%", (double)ppm / PPM_PER_PERCENT);
    return out;
}

struct sentence ending_text(const struct report_target *target)
{
    struct sentence out = {""};

    if (target->oom_killed)
        add(&out, "killed for lack of memory (OOM)");
    else if (target->signal > 0 && target->signal < NSIG && sigabbrev_np((int)target->signal))
        add(&out, "killed by SIG%s", sigabbrev_np((int)target->signal));
    else if (target->signal != FIGURE_UNKNOWN)
        add(&out, "killed by signal %" PRId64, target->signal);
    else if (target->exit_code != FIGURE_UNKNOWN)
        add(&out, "exited with %" PRId64, target->exit_code);
    else if (target->exited)
        add(&out, "exited");
    return out;
}

struct sentence estimate_text(const struct report *report)
{
    struct sentence out = {"figures marked " ESTIMATE_MARK " come from sampling"};

    if (report->bursts > 0)
        add(&out, " in %" PRId64 " burst%s", report->bursts, report->bursts == 1 ? "" : "s");
    if (report->estimated_since_ms > 0) {
        add(&out, "; changed to bursts after %s", duration_text(report->estimated_since_ms).text);
        if (report->max_overhead_ppm > 0)
            add(&out, ", as tracing every call cost over %g%%",
                (double)report->max_overhead_ppm / PPM_PER_PERCENT);
    }
    return out;
}

struct sentence finding_since_text(const struct report *report, const struct finding *finding)
{
    struct sentence out = {""};

    if (finding->first_seen_at && finding->first_seen_at / 1000 != report->taken_at / 1000)
        add(&out, " (first seen at %s)",
            time_text_beside(finding->first_seen_at, report->taken_at).text);
    return out;
}

struct sentence past_finding_text(const struct report *report, const struct past_finding *past)
{
    struct sentence out = {""};

    add(&out, "%s to %s", time_text_beside(past->first_seen_at, report->taken_at).text,
        time_text_beside(past->last_seen_at, report->taken_at).text);
    if (past->largest_at && past->largest_at / 1000 != past->last_seen_at / 1000)
        add(&out, ", largest at %s", time_text_beside(past->largest_at, report->taken_at).text);
    if (past->held_bytes > 0)
        add(&out, ", %s still held", size_text(past->held_bytes).text);
    else if (past->held_bytes == 0)
        add(&out, ", since freed");
    return out;
}

struct sentence rate_text(int64_t bytes_per_second)
{
    struct sentence out = {""};
    int64_t rate = bytes_per_second;

    if (rate == 0)
        add(&out, "steady");
    else if (rate != FIGURE_UNKNOWN)
        add(&out, "%s by %s/s", rate > 0 ? "growing" : "shrinking", size_text(llabs(rate)).text);
    return out;
}

struct sentence cgroup_outlook_text(const struct cgroup_charge *cgroup)
{
    struct sentence out = rate_text(cgroup->bytes_per_second);

    if (cgroup->time_to_limit_ms >= 0)
        add(&out, "%sat the limit in %s", *out.text ? ", " : "",
            duration_text(cgroup->time_to_limit_ms).text);
    return out;
}

struct size_text share_text(int64_t part, int64_t whole)
{
    struct size_text out = {"-"};

    if (part < 0 || whole <= 0 || part > whole)
        return out;

    int percent = MIN((int)(100.0 * (double)part / (double)whole + 0.5), 100 - (part < whole));

    snprintf(out.text, sizeof(out.text), part && !percent ? "<1%%" : "%d%%", percent);
    return out;
}

struct sentence inspection_age_text(const struct report *report)
{
    struct sentence out = {""};
    int64_t age_ms = figure_subtract(report->duration_ms, report->objects->inspected_at_ms);

    if (age_ms > STALE_INSPECTION_MS)
        add(&out, " (as of %s earlier)", duration_text(age_ms).text);
    return out;
}
