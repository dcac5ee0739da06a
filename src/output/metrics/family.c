/* A family's metrics. None has a pid, so they go on while processes come and go. */
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/model/set_summary.h"
#include "nmtbpf/output/metrics.h"
#include "parts.h"

/* clang-format off */
enum {
    PROCESSES, UNTRACKED, ENDED, DURATION, COMPLETE, OVERHEAD,
    PSS, PEAK_PSS, PRIVATE, LARGEST_PRIVATE, LIVE, LIVE_MARGIN, ALLOCATED, ALLOCATIONS,
    CATEGORY_PSS, CATEGORY_PRIVATE, CATEGORY_LIVE,
    FINDINGS, LEAK, LEAK_MARGIN, LEAK_RATE, LEAK_RATE_MARGIN,
    CGROUP_CHARGED, CGROUP_LIMIT, CGROUP_ROOM, CGROUP_PART, CGROUP_OOM_KILLS,
};

static const struct metric metrics[] = {
    [PROCESSES] = {"family_processes", "Tracked processes that are running.", 0},
    [UNTRACKED] = {"family_untracked_processes", "Running processes that are not tracked.", 0},
    [ENDED] = {"family_ended_processes_total", "Tracked processes that have ended.", 0},
    [DURATION] = {"family_duration_seconds", "How long the family had been tracked.", MS},
    [COMPLETE] = {"family_complete", "0 once an event of any process was lost.", 0},
    [OVERHEAD] = {"family_overhead_ratio", "What tracking costs, as a share of one core.", PPM},

    [PSS] = {"family_pss_bytes", "Memory in RAM, with shared pages counted once.", 0},
    [PEAK_PSS] = {"family_pss_peak_bytes", "The highest Pss that was seen.", 0},
    [PRIVATE] = {"family_private_bytes", "Memory in RAM that one process alone maps.", 0},
    [LARGEST_PRIVATE] = {"family_largest_private_bytes", "The most of that in one process.", 0},
    [LIVE] = {"family_malloc_live_bytes", "What the running processes have not yet freed.", 0},
    [LIVE_MARGIN] = {"family_malloc_live_margin_bytes", "Half the 95% interval of that.", 0},
    [ALLOCATED] = {"family_malloc_allocated_bytes_total", "Bytes allocated by all, ended or not.", 0},
    [ALLOCATIONS] = {"family_malloc_allocated_blocks_total", "Blocks allocated by all.", 0},

    [CATEGORY_PSS] = {"family_category_pss_bytes", "Pss, by category.", 0},
    [CATEGORY_PRIVATE] = {"family_category_private_bytes", "Private bytes, by category.", 0},
    [CATEGORY_LIVE] = {"family_category_malloc_live_bytes", "Live malloc bytes, by category.", 0},

    [FINDINGS] = {"family_findings", "Findings joined across processes, by kind.", 0},
    [LEAK] = {"family_leak_bytes", "What the largest leaks have taken, in ended processes too.", 0},
    [LEAK_MARGIN] = {"family_leak_margin_bytes", "Half the 95% interval of what a leak holds.", 0},
    [LEAK_RATE] = {"family_leak_bytes_per_second", "How fast the largest leaks grow.", 0},
    [LEAK_RATE_MARGIN] = {"family_leak_margin_bytes_per_second",
                          "Half the 95% interval of a leak's growth.", 0},

    [CGROUP_CHARGED] = {"family_cgroup_charged_bytes", "What the family's cgroup is charged.", 0},
    [CGROUP_LIMIT] = {"family_cgroup_limit_bytes", "The limit on that charge.", 0},
    [CGROUP_ROOM] = {"family_cgroup_room_bytes", "What is left of it once caches are dropped.", 0},
    [CGROUP_PART] = {"family_cgroup_part_bytes", "The parts that add up to the charge.", 0},
    [CGROUP_OOM_KILLS] = {"family_cgroup_oom_kills_total", "OOM kills in the cgroup.", 0},
};
/* clang-format on */

static int64_t largest_private_bytes(const struct report *report)
{
    struct process_list processes = report_processes(report);
    int64_t largest = FIGURE_UNKNOWN;

    vec_for_each (process, &processes) {
        if (!(*process)->target.exited)
            largest = MAX(largest, (*process)->total.private_bytes);
    }
    vec_free(&processes);
    return largest;
}

static void add_memory(struct exposition *to, const struct report *family)
{
    const struct usage *total = &family->total;
    struct label of_malloc = estimate_label(family->estimated);

    ADD(to, PSS, total->pss_bytes);
    ADD(to, PEAK_PSS, family->members.peak_pss_bytes);
    ADD(to, PRIVATE, total->private_bytes);
    ADD(to, LIVE, total->malloc.live_bytes, of_malloc);
    ADD(to, ALLOCATED,
        figure_add(total->malloc.allocated_bytes, family->members.ended_allocated_bytes),
        of_malloc);
    ADD(to, ALLOCATIONS,
        figure_add(total->malloc.allocated_count, family->members.ended_allocated_count),
        of_malloc);
    if (family->estimated)
        ADD(to, LIVE_MARGIN, total->malloc.live_margin_bytes, of_malloc);
    for (size_t i = 0; i < family->categories.count; i++) {
        const struct category *category = &family->categories.items[i];
        const struct usage *usage = &category->usage;
        struct label name = {"category", i < METRICS_MAX_CATEGORIES ? category->name : OTHERS};
        struct label of_sizes = estimate_label(category_is_estimated(family, category));

        ADD(to, CATEGORY_PSS, usage->pss_bytes, name, of_sizes);
        ADD(to, CATEGORY_PRIVATE, usage->private_bytes, name, of_sizes);
        if (usage->malloc.live_bytes > 0 || usage->malloc.allocated_count > 0)
            ADD(to, CATEGORY_LIVE, usage->malloc.live_bytes, name, of_malloc);
    }
}

static void add_cgroup(struct exposition *to, const struct cgroup_charge *cgroup)
{
    struct cgroup_parts parts = cgroup_parts(cgroup);

    ADD(to, CGROUP_CHARGED, cgroup->charged_bytes);
    ADD(to, CGROUP_LIMIT, cgroup->limit_bytes);
    ADD(to, CGROUP_ROOM, cgroup->room_bytes);
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        ADD(to, CGROUP_PART, parts.items[i].bytes, {"part", parts.items[i].key});
    ADD(to, CGROUP_OOM_KILLS, cgroup->oom_kills);
}

void write_family_metrics(FILE *out, const struct report *report)
{
    const struct report *family = report->family;
    struct exposition to = {.subject = {{"program", family->target.program}}};

    ADD(&to, PROCESSES, family->members.process_count);
    ADD(&to, ENDED, family->members.ended_count);
    ADD(&to, DURATION, family->duration_ms);
    ADD(&to, COMPLETE, family->complete);
    if (report->set) {
        ADD(&to, UNTRACKED, report->set->untracked_count);
        ADD(&to, OVERHEAD, report->set->overhead_ppm);
    }
    ADD(&to, LARGEST_PRIVATE, largest_private_bytes(report));
    add_memory(&to, family);
    add_findings(&to, &metrics[FINDINGS], family);
    if (family->cgroup)
        add_cgroup(&to, family->cgroup);
    exposition_write(&to, out);
    exposition_release(&to);
}
