#include "describe.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/output/sentence.h"

#include <signal.h>

#define FEW_SITES 3
#define LONGEST_TEXT 1000

static const char *brief_text(const char *text, struct arena *arena)
{
    return arena_printf(arena, "%.*s", (int)text_fitting_length(text, LONGEST_TEXT), text);
}

static void add_findings(struct moment *moment, const struct report *view, struct arena *arena)
{
    size_t count = MIN(view->findings.count, MOMENT_MAX_FINDINGS);
    struct moment_finding *findings = arena_alloc(arena, count, sizeof(*findings));

    for (size_t i = 0; i < count; i++) {
        const struct finding *finding = &view->findings.items[i];

        findings[i] = (struct moment_finding){
            .text = brief_text(finding->text, arena),
            .category = finding->category,
            .owner = frame_in_brief(finding->kind == FINDING_LEAK ? finding->owner : NULL, arena),
            .bytes = MAX(finding_weight(finding), 0)};
    }
    moment->findings = findings;
    moment->finding_count = count;
}

static void add_highest(struct moment *moment, const struct report *view,
                        const struct last_moment *last, struct arena *arena)
{
    const struct history *history = view->history;
    const struct malloc_usage *usage = &view->total.malloc;

    moment->highest_bytes = moment->resident_bytes;
    moment->highest_at_ms = moment->at_ms;
    for (size_t i = 0; history && i < history->point_count; i++) {
        if (history->time_ms[i] > last->duration_ms &&
            history->resident_bytes[i] > moment->highest_bytes) {
            moment->highest_bytes = history->resident_bytes[i];
            moment->highest_at_ms = MAX(moment->at_ms - view->duration_ms + history->time_ms[i], 0);
        }
    }
    /* The kernel's own peak is of the kill, which the last scan came before. */
    if (view->target.oom_killed && !view->members.ended_count && last->duration_ms &&
        view->total.peak_resident_bytes > last->peak_bytes) {
        moment->resident_bytes = moment->highest_bytes =
            MAX(moment->highest_bytes, view->total.peak_resident_bytes);
        moment->highest_at_ms = moment->at_ms;
    }
    if (report_has_peak(view) && usage->peak_at_ms > last->duration_ms &&
        stands_above(usage->peak_bytes, MAX(usage->live_bytes, last->malloc_bytes)))
        moment->at_peak = report_sites_at_peak(view, FEW_SITES, arena);
}

static struct moment_ending ending_of(const struct report *process, struct arena *arena)
{
    struct moment_ending ending = {
        .pid = process->target.pid,
        .at_ms = process->taken_at,
        .peak_resident_bytes = MAX(process->total.peak_resident_bytes, 0),
        .program = process->target.program,
        .how = arena_strdup(arena, ending_text(&process->target).text),
        .oom_killed = process->target.oom_killed,
    };

    if (ending.oom_killed)
        ending.sites = report_largest_sites(process, FEW_SITES, arena);
    if (ending.oom_killed && process->findings.count)
        ending.finding = brief_text(process->findings.items[0].text, arena);
    return ending;
}

/* Workers come and go all day, and are told to. */
static bool has_crashed(const struct report_target *target)
{
    return target->signal == SIGKILL || target->signal == SIGSEGV || target->signal == SIGABRT ||
           target->signal == SIGBUS || target->signal == SIGILL;
}

/* 0 unless its end is worth telling. */
static uint64_t ending_key(const struct report *report, const struct report *process)
{
    const struct report_target *target = &process->target;
    bool is_notable = target->oom_killed || process == report || has_crashed(target);

    return target->exited && is_notable ? hash_text(target->pid, process->started_at) | 1 : 0;
}

bool report_has_new_ending(const struct report *report, const struct last_moment *last)
{
    struct process_list processes = report_processes(report);
    bool has_one = false;

    vec_for_each (process, &processes) {
        uint64_t key = ending_key(report, *process);

        has_one |= key && !table_get(&last->endings, key);
    }
    vec_free(&processes);
    return has_one;
}

static void add_endings(struct moment *moment, const struct report *report,
                        const struct last_moment *last, struct last_moment *next,
                        struct arena *arena)
{
    struct moment_ending *endings = arena_alloc(arena, MOMENT_MAX_ENDINGS, sizeof(*endings));
    struct process_list processes = report_processes(report);

    /* OOM kills have first claim on the room. */
    for (int of_oom = 1; of_oom >= 0; of_oom--) {
        vec_for_each (each, &processes) {
            const struct report *process = *each;
            uint64_t key = ending_key(report, process);

            if (!key || process->target.oom_killed != of_oom)
                continue;
            table_put(&next->endings, key, next);
            if (!table_get(&last->endings, key) && moment->ending_count < MOMENT_MAX_ENDINGS)
                endings[moment->ending_count++] = ending_of(process, arena);
        }
    }
    moment->endings = endings;
    vec_free(&processes);
}

struct moment moment_describe(const struct report *report, const struct report *view,
                              const struct last_moment *last, struct last_moment *next,
                              struct arena *arena)
{
    struct moment moment = {
        .at_ms = report->taken_at,
        .trigger = report->trigger,
        .pid = report->target.pid,
        .program = report->target.program,
        .process_count = report->family ? view->members.process_count : !report->target.exited,
        .ended_count = report->family ? view->members.ended_count : report->target.exited,
        .estimated = view->estimated,
        .complete = view->complete,
        .resident_bytes = MAX(view->total.resident_bytes, 0),
        .swap_bytes = MAX(view->total.swap_bytes, 0),
        .limit_bytes = view->cgroup ? view->cgroup->limit_bytes : FIGURE_UNKNOWN,
        .categories = report_largest_categories(view, arena),
        .sites = report_largest_sites(view, MOMENT_MAX_SITES, arena),
    };

    *next = (struct last_moment){.duration_ms = view->duration_ms,
                                 .peak_bytes = view->total.peak_resident_bytes,
                                 .malloc_bytes = view->total.malloc.live_bytes};
    add_findings(&moment, view, arena);
    add_highest(&moment, view, last, arena);
    add_endings(&moment, report, last, next, arena);
    return moment;
}

struct report *recorded_view(const struct report *report, bool of_family)
{
    if (!of_family)
        return report_retain((struct report *)report);

    struct report *view = family_as_process(report->family ?: report);
    struct malloc_usage *total = &view->total.malloc;

    /* Until its first child comes, the peak and the history are of Rss. */
    if (!report->family) {
        view->total.peak_resident_bytes = FIGURE_UNKNOWN;
        view->history = NULL;
    }
    /* Running totals must not fall when a process ends. */
    total->allocated_bytes =
        figure_add(total->allocated_bytes, view->members.ended_allocated_bytes);
    total->allocated_count =
        figure_add(total->allocated_count, view->members.ended_allocated_count);
    vec_for_each (category, &view->categories)
        category->usage.malloc.allocated_bytes = category->usage.malloc.allocated_count =
            FIGURE_UNKNOWN;
    return view;
}
