#include "parts.h"

#include "nmtbpf/base/clock.h"

#include <inttypes.h>
#include <uniwidth.h>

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

static struct size_text number_text(int64_t number, const char *unit, bool estimated)
{
    struct size_text out = {"unknown"};

    if (number != FIGURE_UNKNOWN)
        snprintf(out.text, sizeof(out.text), "%s%" PRId64 "%.2s", estimated ? ESTIMATE_MARK : "",
                 number, unit);
    return out;
}

struct size_text noted_size(int64_t bytes, struct notation notation)
{
    return number_text(bytes == FIGURE_UNKNOWN ? bytes : in_units(bytes, notation.scale),
                       scale_unit(notation.scale), notation.estimated);
}

struct size_text noted_count(int64_t count, struct notation notation)
{
    return number_text(count, "", notation.estimated);
}

struct size_text scaled_text(int64_t bytes, enum scale scale)
{
    return noted_size(bytes, (struct notation){.scale = scale});
}

struct size_text count_text(int64_t count)
{
    return number_text(count, "", false);
}

void print_blocks(FILE *out, int64_t bytes, int64_t margin, int64_t count, struct notation notation)
{
    fputs(noted_size(bytes, notation).text, out);
    if (margin > 0 && bytes != FIGURE_UNKNOWN)
        fprintf(out, " +/-%s", scaled_text(margin, notation.scale).text);
    if (count != FIGURE_UNKNOWN)
        fprintf(out, " #%s", noted_count(count, notation).text);
}

void print_resident(FILE *out, int64_t bytes, int64_t margin, struct notation notation)
{
    fputs("resident=", out);
    print_blocks(out, bytes, notation.estimated ? 0 : margin, FIGURE_UNKNOWN,
                 (struct notation){notation.scale, notation.estimated || margin > 0});
}

const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

size_t shown_count(const struct summary_options *options, size_t count)
{
    return options->top ? MIN(options->top, count) : count;
}

void print_wrapped(FILE *out, const char *label, const char *text)
{
    size_t margin = strlen(label), column = margin;

    fputs(label, out);
    while (*text) {
        size_t length = strcspn(text, " ");

        if (column > margin && column + 1 + length > TEXT_WIDTH) {
            fprintf(out, "\n%*s", (int)margin, "");
            column = margin;
        } else if (column > margin) {
            column += fputc(' ', out) != EOF;
        }
        column += fwrite(text, 1, length, out);
        text += length + strspn(text + length, " ");
    }
    fputc('\n', out);
}

void print_category_name(FILE *out, const char *name)
{
    /* printf counts bytes, not columns. */
    int room = (int)strlen(UNDER_CATEGORY) - 2 - u8_strwidth((const uint8_t *)name, "UTF-8");

    fprintf(out, "\n-%*s%s (", MAX(room, 0), "", name);
}

void print_process(FILE *out, const struct report *report)
{
    const char *command = *report->target.command ? report->target.command : report->target.program;
    int length = (int)text_fitting_length(command, LONGEST_COMMAND);

    fprintf(out, "%" PRId64 ": %.*s%s", report->target.pid, length, command,
            command[length] ? "..." : "");
}

void print_run(FILE *out, const struct report *report)
{
    const struct report_target *target = &report->target;
    struct sentence ending = ending_text(target);

    fprintf(out, "mode %s, %s", report->mode,
            target->allocator ? target->allocator : "no known allocator");
    if (target->runtime)
        fprintf(out, ", %s", target->runtime);
    if (report->duration_ms >= 0)
        fprintf(out, ", %s%s", duration_text(report->duration_ms).text,
                target->from_start ? " from its start" : "");
    if (report->taken_at)
        fprintf(out, ", as of %s", time_text(report->taken_at, TIME_LOCAL).text);
    if (report->trigger)
        fprintf(out, ", triggered by %s", report->trigger);
    if (report->overhead_ppm >= 0)
        fprintf(out, ", overhead %s", overhead_text(report->overhead_ppm).text);
    if (*ending.text)
        fprintf(out, ", %s", ending.text);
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
        fprintf(out, "%sEstimated: %s\n", prefix, estimate_text(report).text);
    vec_for_each (warning, &report->warnings)
        fprintf(out, "%sWarning: %s\n", prefix, *warning);
}
