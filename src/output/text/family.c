/* Several processes as one. */
#include "family.h"

#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/set_summary.h"

#include <inttypes.h>
#include <unistr.h>

#define UNDER_FAMILY "        "
#define NAME_WIDTH 26
#define SHORT_COMMAND 60

static const char *processes_word(int64_t count)
{
    return count == 1 ? "process" : "processes";
}

static void print_peak(FILE *out, const struct family_members *members, enum scale scale)
{
    fprintf(out, UNDER_FAMILY "peak:   pss=%s", scaled_text(members->peak_pss_bytes, scale).text);
    if (members->peak_pss_at_ms >= 0)
        fprintf(out, " after %s", duration_text(members->peak_pss_at_ms).text);
    if (members->peak_pss_margin_bytes > members->peak_pss_bytes / 100)
        fprintf(out, ", and perhaps %s more between samples",
                scaled_text(members->peak_pss_margin_bytes, scale).text);
    fputc('\n', out);
}

static void print_total(FILE *out, const struct report *family, enum scale scale)
{
    const struct family_members *members = &family->members;
    const struct usage *total = &family->total;

    fprintf(out, "Family: %s %s alive, %s ended", count_text(members->process_count).text,
            processes_word(members->process_count), count_text(members->ended_count).text);
    if (family->taken_at)
        fprintf(out, ", as of %s", time_text(family->taken_at, TIME_LOCAL).text);
    fprintf(out, "%s%s\n", family->estimated ? ", ESTIMATED" : "",
            family->complete ? "" : ", INCOMPLETE");
    if (members->process_count > 0) {
        fprintf(out, UNDER_FAMILY "pss=%s, private=%s; their Rss adds up to %s\n",
                scaled_text(total->pss_bytes, scale).text,
                scaled_text(total->private_bytes, scale).text,
                scaled_text(total->resident_bytes, scale).text);
        fputs(UNDER_FAMILY "malloc: ", out);
        print_blocks(out, total->malloc.live_bytes, total->malloc.live_margin_bytes,
                     total->malloc.live_count, (struct notation){scale, family->estimated});
        fputc('\n', out);
        print_pages(out, UNDER_FAMILY "pages:  ", "", total, 0, scale);
    }
    print_peak(out, members, scale);
}

static void print_name(FILE *out, const char *name)
{
    size_t extra = strlen(name) - u8_mbsnlen((const uint8_t *)name, strlen(name));

    fprintf(out, "  %*s", (int)(NAME_WIDTH + extra), name);
}

static void print_categories(FILE *out, const struct report *family,
                             const struct summary_options *options)
{
    size_t shown = shown_count(options, family->categories.count);
    enum scale scale = options->scale;
    double rest = 0;

    fprintf(out, "\n  %*s %12s %12s %12s\n", NAME_WIDTH, "CATEGORY", "PSS", "PRIVATE", "MALLOC");
    for (size_t i = 0; i < family->categories.count; i++) {
        const struct category *category = &family->categories.items[i];
        const struct usage *usage = &category->usage;
        struct notation pages = {scale, category_is_estimated(family, category) ||
                                            usage->resident_margin_bytes > 0};

        if (i >= shown) {
            rest += (double)MAX(usage->pss_bytes, 0);
            continue;
        }
        print_name(out, category->name);
        fprintf(out, " %12s %12s", noted_size(usage->pss_bytes, pages).text,
                noted_size(usage->private_bytes, pages).text);
        if (usage->malloc.live_bytes > 0)
            fprintf(
                out, " %12s",
                noted_size(usage->malloc.live_bytes, (struct notation){scale, family->estimated})
                    .text);
        fputc('\n', out);
    }
    if (shown < family->categories.count)
        fprintf(out, "  %*zu smaller %12s\n", NAME_WIDTH - (int)strlen(" smaller"),
                family->categories.count - shown,
                scaled_text((int64_t)MIN(rest, 0x1p62), scale).text);
}

static int most_first(const void *left, const void *right, void *point)
{
    const struct history_category *a = left, *b = right;

    return COMPARE(b->resident_bytes[*(int64_t *)point], a->resident_bytes[*(int64_t *)point]);
}

static void print_categories_at_peak(FILE *out, const struct report *family,
                                     const struct summary_options *options)
{
    const struct history *history = family->history;
    int64_t point = family_peak_point(family);

    if (point < 0 || !history->category_count)
        return;

    AUTO_FREE struct history_category *sorted = mem_alloc(history->category_count, sizeof(*sorted));

    memcpy(sorted, history->categories, history->category_count * sizeof(*sorted));
    qsort_r(sorted, history->category_count, sizeof(*sorted), most_first, &point);
    fprintf(out, "\n  %*s %12s  after %s, the highest refresh\n", NAME_WIDTH, "CATEGORY", "PSS",
            duration_text(MAX(history->time_ms[point], 0)).text);
    for (size_t i = 0; i < shown_count(options, history->category_count); i++) {
        if (sorted[i].resident_bytes[point] <= 0)
            break;
        print_name(out, sorted[i].name);
        fprintf(out, " %12s\n", scaled_text(sorted[i].resident_bytes[point], options->scale).text);
    }
}

static void print_row(FILE *out, const struct report *process, enum scale scale)
{
    const struct usage *total = &process->total;
    const char *command =
        *process->target.command ? process->target.command : process->target.program;
    int length = (int)text_fitting_length(command, SHORT_COMMAND);

    fprintf(
        out, "  %8" PRId64 " %11s %11s %11s %11s  %s%.*s%s\n", process->target.pid,
        scaled_text(total->pss_bytes, scale).text, scaled_text(total->private_bytes, scale).text,
        scaled_text(total->peak_resident_bytes, scale).text,
        noted_size(total->malloc.live_bytes, (struct notation){scale, process->estimated}).text,
        process->target.exited ? "(ended) " : "", length, command, command[length] ? "..." : "");
}

static void print_processes(FILE *out, const struct report *report,
                            const struct summary_options *options)
{
    struct process_list processes = processes_by_pss(report);
    size_t shown = shown_count(options, processes.count), living = 0;
    double pss = 0;

    fprintf(out, "\n  %8s %11s %11s %11s %11s  %s\n", "PID", "PSS", "PRIVATE", "PEAK RSS", "MALLOC",
            "COMMAND");
    for (size_t i = 0; i < processes.count; i++) {
        const struct report *process = processes.items[i];

        if (i < shown) {
            print_row(out, process, options->scale);
        } else if (!process->target.exited) {
            living++;
            pss += (double)MAX(process->total.pss_bytes, 0);
        }
    }
    if (living)
        fprintf(out, "  (%zu smaller, with pss=%s; --top lists more)\n", living,
                scaled_text((int64_t)MIN(pss, 0x1p62), options->scale).text);
    else if (shown < processes.count)
        fprintf(out, "  (%zu more that have ended; --top lists more)\n", processes.count - shown);
    vec_free(&processes);
}

static void print_sites(FILE *out, const struct report *family,
                        const struct summary_options *options)
{
    AUTO_FREE const struct site **sorted = sort_sites(family);

    for (size_t i = 0; i < family->sites.count; i++) {
        if (i && strcmp(sorted[i]->category, sorted[i - 1]->category) == 0)
            continue;
        print_category_name(out, sorted[i]->category);
        fputs("in all processes)\n", out);
        print_category_sites(out, family, sorted, sorted[i]->category, options);
    }
}

void print_family(FILE *out, const struct report *report, const struct summary_options *options)
{
    const struct report *family = report->family;

    print_total(out, family, options->scale);
    if (report->set && report->set->untracked_count > 0)
        fprintf(out, UNDER_FAMILY "these leave out %" PRId64 " %s; see the warnings\n",
                report->set->untracked_count, processes_word(report->set->untracked_count));
    if (family->members.process_count > 0)
        print_categories(out, family, options);
    else
        print_categories_at_peak(out, family, options);
    print_processes(out, report, options);
    if (options->detail && !options->at_peak)
        print_sites(out, family, options);
    fputc('\n', out);
    if (family->cgroup)
        print_cgroup(out, family, "these processes", options->scale);
    print_findings(out, family, options);
}

void print_unshown_caveats(FILE *out, const struct report *const *processes, size_t count,
                           const struct summary_options *options)
{
    struct report *all = report_create();
    struct table seen = {0};
    size_t doubtful = 0;

    array_for_each (process, processes, count) {
        doubtful += !(*process)->complete || (*process)->warnings.count > 0;
        vec_for_each (warning, &(*process)->warnings) {
            uint64_t key = hash_text(0, *warning);

            if (!table_get(&seen, key) && shown_count(options, seen.count + 1) > seen.count) {
                table_put(&seen, key, all);
                report_warn(all, "in process %" PRId64 ": %s", (*process)->target.pid, *warning);
            }
        }
    }
    fprintf(out, "\n(%zu child %s not shown in full, %zu with losses or warnings; %s)\n", count,
            processes_word((int64_t)count), doubtful,
            options->detail ? "--top lists more" : "--detail shows the largest");
    print_caveats(out, "", all);
    table_release(&seen);
    report_release(all);
}
