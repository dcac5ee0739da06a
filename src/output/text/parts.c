#include "parts.h"

#include <inttypes.h>
#include <signal.h>

#define LONGEST_COMMAND 200

const char *scale_unit(enum scale scale)
{
    static const char *const units[] = {"B", "KB", "MB", "GB"};

    return units[scale / SCALE_KB];
}

int64_t in_units(int64_t bytes, enum scale scale)
{
    int64_t units = (int64_t)(((uint64_t)llabs(bytes) + (1ULL << scale) / 2) >> scale);

    return bytes < 0 ? -units : units;
}

static struct size_text number_text(int64_t number, const char *unit)
{
    struct size_text out = {"unknown"};

    if (number != FIGURE_UNKNOWN)
        snprintf(out.text, sizeof(out.text), "%" PRId64 "%.2s", number, unit);
    return out;
}

struct size_text scaled_text(int64_t bytes, enum scale scale)
{
    return number_text(bytes == FIGURE_UNKNOWN ? bytes : in_units(bytes, scale), scale_unit(scale));
}

struct size_text count_text(int64_t count)
{
    return number_text(count, "");
}

const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

size_t shown_count(const struct summary_options *options, size_t count)
{
    return options->top ? MIN(options->top, count) : count;
}

void print_category_name(FILE *out, const char *name)
{
    int width = (int)strlen(UNDER_CATEGORY) - 2;

    /* printf counts bytes, not characters. */
    for (const char *at = name; *at; at++)
        width += (*at & 0xc0) == 0x80;
    fprintf(out, "\n-%*s (", width, name);
}

void print_process(FILE *out, const struct report *report)
{
    const char *command = *report->target.command ? report->target.command : report->target.program;
    int length = (int)strnlen(command, LONGEST_COMMAND);

    while ((command[length] & 0xc0) == 0x80) /* not in the middle of a character */
        length--;
    fprintf(out, "%" PRId64 ": %.*s%s", report->target.pid, length, command,
            command[length] ? "..." : "");
}

void print_run(FILE *out, const struct report *report)
{
    const struct report_target *target = &report->target;

    fprintf(out, "mode %s, %s", report->mode,
            target->allocator ? target->allocator : "no known allocator");
    if (target->runtime)
        fprintf(out, ", %s", target->runtime);
    if (report->duration_ms >= 0)
        fprintf(out, ", %s%s", duration_text(report->duration_ms).text,
                target->from_start ? " from its start" : "");
    if (target->signal > 0 && target->signal < NSIG && sigabbrev_np((int)target->signal))
        fprintf(out, ", killed by SIG%s", sigabbrev_np((int)target->signal));
    else if (target->signal != FIGURE_UNKNOWN)
        fprintf(out, ", killed by signal %" PRId64, target->signal);
    else if (target->exit_code != FIGURE_UNKNOWN)
        fprintf(out, ", exited with %" PRId64, target->exit_code);
    else if (target->exited)
        fputs(", exited", out);
    fprintf(out, "%s%s", report->estimated ? ", ESTIMATED" : "",
            report->complete ? "" : ", INCOMPLETE");
}

void print_caveats(FILE *out, const char *prefix, const struct report *report)
{
    if (!report->complete) {
        fprintf(out, "%sIncomplete: events were lost, so figures may be wrong", prefix);
        vec_for_each (loss, &report->losses)
            fprintf(out, "%s%s: %" PRId64, loss == report->losses.items ? " (" : ", ", loss->cause,
                    loss->count);
        fputs(report->losses.count ? ")\n" : "\n", out);
    }
    if (report->estimated)
        fprintf(out, "%sEstimated: the malloc figures come from sampling\n", prefix);
    vec_for_each (warning, &report->warnings)
        fprintf(out, "%sWarning: %s\n", prefix, *warning);
}
