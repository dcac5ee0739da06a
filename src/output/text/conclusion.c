/* The last lines of a summary: the finding that matters most, and what to do about it. */
#include "../type_names.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/growth_summary.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/processes.h"
#include "parts.h"

#include <inttypes.h>

#define LABEL_WIDTH 10
#define NOTABLE_GROWTH_BYTES (1 << 20)

static void print_row(FILE *out, const char *label, const char *text)
{
    AUTO_FREE char *padded = mem_printf("  %-*s", LABEL_WIDTH - 2, label);

    print_wrapped(out, padded, text);
}

static void print_size(FILE *out, const struct finding *finding)
{
    const char *mark = finding->margin_bytes > 0 ? ESTIMATE_MARK : "";

    if (finding->bytes == FIGURE_UNKNOWN)
        return;
    fprintf(out, "  %-*s%s%s", LABEL_WIDTH - 2, "Size:", mark, size_text(finding->bytes).text);
    if (finding->bytes_per_second > 0)
        fprintf(out, ", rising by %s%s/s", mark, size_text(finding->bytes_per_second).text);
    if (finding->bytes_per_second > 0 && finding->margin_bytes_per_second > 0)
        fprintf(out, " (give or take %s/s)", size_text(finding->margin_bytes_per_second).text);
    if (!figure_is_nearly_all(finding->resident_bytes, finding->bytes))
        fprintf(out, "; %s%s of it is resident", mark, size_text(finding->resident_bytes).text);
    fputc('\n', out);
}

static void print_growth(FILE *out, const struct report_growth *growth)
{
    if (growth && growth->bytes >= NOTABLE_GROWTH_BYTES && growth->explained_bytes >= 0)
        fprintf(out, "  %-*s%s in all, of which the causes found explain %s\n", LABEL_WIDTH - 2,
                "Growth:", size_text(growth->bytes).text, size_text(growth->explained_bytes).text);
}

static void print_lost_share(FILE *out, const struct report *report, const struct finding *finding)
{
    int64_t bytes = finding->site_count ? 0 : FIGURE_UNKNOWN;

    for (size_t i = 0; i < finding->site_count; i++) {
        const struct site *site = &report->sites.items[finding->sites[i]];

        bytes = figure_add(bytes, site->kind == SITE_MALLOC ? site->lost_bytes : FIGURE_UNKNOWN);
    }
    if (bytes > 0)
        fprintf(out, "  %-*s%s of it: no pointer leads there\n", LABEL_WIDTH - 2,
                "Lost:", size_text(bytes).text);
    else if (!bytes && report->objects && !report->objects->unreachable.uncertain_count)
        print_row(out, "Lost:", "none of it: pointers still lead there");
}

/* A small one that ended early is most likely a cache that filled. */
static bool may_explain(const struct report *report, const struct past_finding *past,
                        const struct finding *growth)
{
    return past->kind == FINDING_LEAK &&
           (past->bytes >= growth->bytes / 4 ||
            figure_subtract(report->taken_at, past->last_seen_at) <= report->duration_ms / 2);
}

/* The largest that has ended; if there is a `growth`, of those that may explain it. */
static void print_past(FILE *out, const struct report *report, const struct finding *growth)
{
    const struct past_finding *largest = NULL;

    vec_for_each (past, &report->past_findings) {
        if ((!growth || may_explain(report, past, growth)) &&
            (!largest || past->bytes > largest->bytes))
            largest = past;
    }
    if (!largest)
        return;

    AUTO_FREE char *text = mem_printf("%s, %s: %s", KIND_NAME(finding_kinds, largest),
                                      past_finding_text(report, largest).text, largest->text);

    print_row(out, "Past:", text);
}

static void print_finding(FILE *out, const struct report *report, const struct finding *finding,
                          const char *whose)
{
    const struct frame *owner = finding->owner;
    bool is_leak = finding->kind == FINDING_LEAK && owner && finding->advice;
    bool is_left = report->target.from_start && report->target.exited &&
                   !(finding->process_count > 0 && finding->bytes_per_second > 0);

    fprintf(out, "\nVerdict: %s",
            finding->pool                          ? "memory kept by the pool of"
            : finding->kind == FINDING_UNREACHABLE ? "lost memory"
            : finding->kind == FINDING_UNSHARED    ? "shared pages are being copied"
            : !is_leak                             ? KIND_NAME(finding_kinds, finding)
            : is_left                              ? "memory left at exit by"
                                                   : "a likely leak in");
    if (is_leak)
        fprintf(out, " %s", frame_text(owner).text);
    else if (finding->category)
        fprintf(out, " in %s", finding->category);
    fprintf(out, "%s\n", whose);
    print_size(out, finding);
    if (finding->kind == FINDING_LEAK)
        print_lost_share(out, report, finding);
    if (!is_left)
        print_growth(out, report->growth);
    if (owner && owner->file && owner->line)
        fprintf(out, "  %-*s%s:%u\n", LABEL_WIDTH - 2, "Line:", owner->file, owner->line);
    if (finding->holder)
        print_row(out, "Holder:", finding->holder);
    if (!is_leak)
        print_row(out, "Why:", finding->text);
    if (finding->kind == FINDING_GROWTH)
        print_past(out, report, finding);
    if (finding->advice)
        print_row(out, "Next:", finding->advice);
}

static void print_nothing_found(FILE *out, const struct report *report, bool has_doubts)
{
    const struct report *whole = report->family ?: report;

    fputs("\nVerdict: no findings", out);
    if (report->duration_ms >= 0)
        fprintf(out, whole->past_findings.count ? " now, after %s" : " in %s",
                duration_text(report->duration_ms).text);
    fputs(has_doubts ? ", but see the warnings\n" : "\n", out);
    print_past(out, whole, NULL);
    if (!report->target.exited && !whole->past_findings.count)
        print_row(out, "Next:", "If you expected growth, watch for longer, and under load.");
}

static void print_lost(FILE *out, const struct unreachable_objects *lost)
{
    if (lost->count == FIGURE_UNKNOWN)
        return;
    fprintf(out, "  %-*s", LABEL_WIDTH - 2, "Lost:");
    if (lost->count)
        fprintf(out, "%s in %" PRId64 " block%s", size_text(MAX(lost->bytes, 0)).text, lost->count,
                plural(lost->count));
    else
        fputs(lost->uncertain_count > 0 ? "nothing for certain" : "nothing", out);
    if (lost->uncertain_bytes > 0)
        fprintf(out, ", and perhaps %s", size_text(lost->uncertain_bytes).text);
    fputc('\n', out);
}

static void print_holder(FILE *out, const struct object_summary *objects)
{
    const struct object_holder *holder = objects->holders;
    const struct object_type *type = holder->types.items;

    fprintf(out, "\nVerdict: %s holds the most\n", holder->path);
    fprintf(out, "  %-*s%s in %" PRId64 " block%s, %s of all that is in use\n", LABEL_WIDTH - 2,
            "Size:", size_text(holder->bytes).text, holder->count, plural(holder->count),
            share_text(holder->bytes, objects->bytes).text);
    if (holder->types.count && !type->is_rest) {
        AUTO_FREE char *name = type_name_shorten(type->name, TEXT_WIDTH / 2);

        fprintf(out, "  %-*s%s, %s in %" PRId64 " block%s\n", LABEL_WIDTH - 2, "Mainly:", name,
                size_text(type->bytes).text, type->count, plural(type->count));
    }
    print_lost(out, &objects->unreachable);
    print_row(out, "Next:",
              "To see what grows, save two inspections some minutes apart with --json, and give "
              "both to `nmtbpf diff`.");
}

void print_inspection_conclusion(FILE *out, const struct report *report)
{
    const struct object_summary *objects = report->objects;
    const struct finding *finding = report->findings.count ? report->findings.items : NULL;

    if (finding && (!objects->holder_count || finding_weight(finding) >= objects->holders->bytes)) {
        print_finding(out, report, finding, "");
    } else if (objects->holder_count) {
        print_holder(out, objects);
    } else {
        fputs("\nVerdict: no block has a known holder\n", out);
        print_lost(out, &objects->unreachable);
    }
}

static void print_own_finding(FILE *out, const struct report *root, const struct report *process,
                              const struct finding *finding)
{
    AUTO_FREE char *whose =
        mem_printf(" (process %" PRId64 ", %s)", process->target.pid, process->target.program);

    print_finding(out, process, finding, process == root ? "" : whose);
}

/* What a master has loaded and never frees may be larger, but does not rise. */
static const struct finding *find_worst(const struct report *family)
{
    vec_for_each (finding, &family->findings) {
        if (finding->bytes_per_second > 0 || finding->kind == FINDING_UNSHARED)
            return finding;
        if (finding->kind != FINDING_LEAK)
            break;
    }
    return family->findings.items;
}

/* A finding of one process alone is told as that process has it, with all that is known there. */
static void print_family_finding(FILE *out, const struct report *root,
                                 const struct process_list *processes)
{
    const struct finding *finding = find_worst(root->family);
    AUTO_FREE char *whose = mem_printf(" (%s process%s)", count_text(finding->process_count).text,
                                       finding->process_count == 1 ? "" : "es");

    vec_for_each (process, processes) {
        vec_for_each (own, &(*process)->findings) {
            if (finding->process_count == 1 && (*process)->target.pid == finding->pid &&
                starts_with(finding->text, own->text)) {
                print_own_finding(out, root, *process, own);
                return;
            }
        }
    }
    print_finding(out, root->family, finding, whose);
}

void print_conclusion(FILE *out, const struct report *report)
{
    struct process_list processes = report_processes(report);
    const struct report *worst = NULL;
    bool has_doubts = false;

    vec_for_each (each, &processes) {
        const struct report *process = *each;

        has_doubts |= !process->complete || process->warnings.count;
        /* A shard's family is not part of the first one's. */
        if (report->family && (process == report || !process->family))
            continue;
        if (process->findings.count && (!worst || finding_weight(process->findings.items) >
                                                      finding_weight(worst->findings.items)))
            worst = process;
    }
    if (report->family && report->family->findings.count)
        print_family_finding(out, report, &processes);
    else if (worst)
        print_own_finding(out, report, worst, worst->findings.items);
    else
        print_nothing_found(out, report, has_doubts);
    vec_free(&processes);
}
