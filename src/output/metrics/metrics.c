/* Which figures of a report become metrics. Their names and labels are a public interface. */
#include "nmtbpf/output/metrics.h"

#include "../overview.h"
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/model/headroom.h"
#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/model/outside_malloc.h"
#include "nmtbpf/model/outside_rss.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/model/row_parts.h"
#include "nmtbpf/output/report_json.h"
#include "parts.h"

#include <inttypes.h>

#define LONG_LIFE_MS (60 * 60 * 1000)

/* clang-format off */
enum {
    BUILD_INFO, PROCESSES_OMITTED,
    TARGET_INFO, DURATION, ESTIMATED, COMPLETE, ALLOCATOR_TRACED, LOSSES, WARNINGS, OVERHEAD,
    MAX_OVERHEAD, BURSTS,
    RESIDENT, PEAK_RESIDENT, COMMITTED, RESERVED, SWAP, HUGE_PAGES, HUGETLB,
    PSS, PRIVATE, CLEAN_FILE, LAZY_FREE, THREADS, OUTSIDE, OUTSIDE_RATE, OUTSIDE_OBJECTS,
    LIVE, LIVE_MARGIN, LIVE_BLOCKS, PEAK, ALLOCATED, ALLOCATIONS,
    CATEGORY_RESIDENT, CATEGORY_COMMITTED, CATEGORY_RESERVED, CATEGORY_SWAP, CATEGORY_LIVE,
    CATEGORY_LIVE_MARGIN, CATEGORY_LIVE_BLOCKS,
    FINDINGS, LEAK, LEAK_MARGIN, LEAK_RATE, LEAK_RATE_MARGIN,
    HEAP_USED, HEAP_FREE, HEAP_RECLAIMABLE, HEAP_PINNED, JIT_CODE, JIT_ENTRIES,
    CGROUP_CHARGED, CGROUP_LIMIT, CGROUP_PART, CGROUP_SWAP, CGROUP_OOM_KILLS, CGROUP_RECLAIMABLE,
    CGROUP_ROOM, MAPPINGS, MAPPING_LIMIT, LIMIT_ROOM, LIMIT_USED, LIMIT_TIME, FAILED_ALLOCATIONS,
    OUTSIDE_MALLOC,
};

static const struct metric metrics[] = {
    [BUILD_INFO] = {"build_info", "The version of nmtbpf.", 0},
    [PROCESSES_OMITTED] = {"processes_omitted", "Running child processes that have no series.", 0},
    [TARGET_INFO] = {"target_info", "The target's allocator and runtime, and the mode.", 0},
    [DURATION] = {"duration_seconds", "How long the target had been tracked at this report.", MS},
    [ESTIMATED] = {"estimated", "1 if the malloc figures come from sampling.", 0},
    [COMPLETE] = {"complete", "0 once an event was lost, so that figures may be wrong.", 0},
    [ALLOCATOR_TRACED] = {"allocator_traced", "0 if allocations may have gone unseen.", 0},
    [LOSSES] = {"lost_events_total", "Lost events, by cause.", 0},
    [WARNINGS] = {"warnings", "Warnings in the report.", 0},
    [OVERHEAD] = {"overhead_ratio", "Estimated time in probes, as a share of one core.", PPM},
    [MAX_OVERHEAD] = {"max_overhead_ratio", "The most overhead that the mode allows.", PPM},
    [BURSTS] = {"bursts_total", "Sampling windows.", 0},

    [RESIDENT] = {"resident_bytes", "Memory in RAM.", 0},
    [PEAK_RESIDENT] = {"resident_peak_bytes", "The most memory that has been in RAM.", 0},
    [COMMITTED] = {"committed_bytes", "Memory that is mapped and not PROT_NONE.", 0},
    [RESERVED] = {"reserved_bytes", "Memory that is mapped, with any protection.", 0},
    [SWAP] = {"swap_bytes", "Memory that is swapped out.", 0},
    [HUGE_PAGES] = {"huge_page_bytes", "Resident memory in transparent huge pages.", 0},
    [HUGETLB] = {"hugetlb_bytes", "Memory in hugetlb pages, beside the resident bytes.", 0},
    [PSS] = {"pss_bytes", "Resident memory, with shared pages divided among their processes.", 0},
    [PRIVATE] = {"private_bytes", "Resident memory that no other process maps.", 0},
    [CLEAN_FILE] = {"clean_file_bytes", "Resident file pages that the kernel can drop.", 0},
    [LAZY_FREE] = {"lazy_free_bytes", "Resident pages that were given up with MADV_FREE.", 0},
    [THREADS] = {"threads", "Live threads.", 0},
    [OUTSIDE] = {"outside_rss_bytes", "What the kernel keeps for the process beside its Rss.", 0},
    [OUTSIDE_RATE] = {"outside_rss_bytes_per_second", "How fast that grows.", 0},
    [OUTSIDE_OBJECTS] = {"outside_rss_objects", "The sockets or files that it is in.", 0},
    [LIVE] = {"malloc_live_bytes", "Bytes allocated while tracking and not yet freed.", 0},
    [LIVE_MARGIN] = {"malloc_live_margin_bytes", "Half the 95% interval of the live bytes.", 0},
    [LIVE_BLOCKS] = {"malloc_live_blocks", "Blocks allocated while tracking and not yet freed.", 0},
    [PEAK] = {"malloc_peak_bytes", "The most bytes that have been live at once.", 0},
    [ALLOCATED] = {"malloc_allocated_bytes_total", "Bytes allocated, freed or not.", 0},
    [ALLOCATIONS] = {"malloc_allocated_blocks_total", "Blocks allocated, freed or not.", 0},

    [CATEGORY_RESIDENT] = {"category_resident_bytes", "Memory in RAM, by category.", 0},
    [CATEGORY_COMMITTED] = {"category_committed_bytes", "Committed memory, by category.", 0},
    [CATEGORY_RESERVED] = {"category_reserved_bytes", "Reserved memory, by category.", 0},
    [CATEGORY_SWAP] = {"category_swap_bytes", "Swapped memory, by category.", 0},
    [CATEGORY_LIVE] = {"category_malloc_live_bytes", "Live malloc bytes, by category.", 0},
    [CATEGORY_LIVE_MARGIN] = {"category_malloc_live_margin_bytes",
                              "Half the 95% interval of a category's live bytes.", 0},
    [CATEGORY_LIVE_BLOCKS] = {"category_malloc_live_blocks", "Live malloc blocks, by category.", 0},

    [FINDINGS] = {"findings", "Findings, by kind.", 0},
    [LEAK] = {"leak_bytes", "What the largest leaks hold.", 0},
    [LEAK_MARGIN] = {"leak_margin_bytes", "Half the 95% interval of what a leak holds.", 0},
    [LEAK_RATE] = {"leak_bytes_per_second", "How fast the largest leaks grow.", 0},
    [LEAK_RATE_MARGIN] = {"leak_margin_bytes_per_second",
                          "Half the 95% interval of a leak's growth.", 0},

    [HEAP_USED] = {"heap_used_bytes", "Used blocks at the last heap walk.", 0},
    [HEAP_FREE] = {"heap_free_bytes", "Free blocks at the last heap walk.", 0},
    [HEAP_RECLAIMABLE] = {"heap_reclaimable_bytes", "Free pages that could leave RAM now.", 0},
    [HEAP_PINNED] = {"heap_pinned_bytes", "Free memory that small blocks keep in RAM.", 0},
    [JIT_CODE] = {"jit_code_bytes", "Live JIT code, by kind.", 0},
    [JIT_ENTRIES] = {"jit_entries", "Live JIT functions, stubs or blocks, by kind.", 0},

    [CGROUP_CHARGED] = {"cgroup_charged_bytes", "What the target's cgroup is charged with.", 0},
    [CGROUP_LIMIT] = {"cgroup_limit_bytes", "The limit on that charge.", 0},
    [CGROUP_PART] = {"cgroup_part_bytes", "The parts that add up to the charge.", 0},
    [CGROUP_SWAP] = {"cgroup_swap_bytes", "The cgroup's swapped memory.", 0},
    [CGROUP_OOM_KILLS] = {"cgroup_oom_kills_total", "OOM kills in the cgroup.", 0},
    [CGROUP_RECLAIMABLE] = {"cgroup_reclaimable_bytes", "What the kernel drops before it kills.", 0},
    [CGROUP_ROOM] = {"cgroup_room_bytes", "What is left of the limit once it has.", 0},

    [MAPPINGS] = {"mappings", "The process's mappings, as the kernel counts them.", 0},
    [MAPPING_LIMIT] = {"mapping_limit", "vm.max_map_count.", 0},
    [LIMIT_ROOM] = {"limit_room_bytes", "What is left of each limit on bytes.", 0},
    [LIMIT_USED] = {"limit_used_ratio", "The share of each limit that is used.", PPM},
    [LIMIT_TIME] = {"limit_time_left_seconds", "Until each limit, at the last minute's rate.", MS},
    [FAILED_ALLOCATIONS] = {"failed_allocations_total", "Calls that got no memory.", 0},
    [OUTSIDE_MALLOC] = {"outside_malloc_grown_bytes", "The most growth outside malloc.", 0},
};
/* clang-format on */

static void add_run(struct exposition *to, const struct report *report)
{
    const struct report_target *target = &report->target;

    ADD(to, TARGET_INFO, 1, {"allocator", target->allocator}, {"runtime", target->runtime},
        {"mode", report->mode});
    ADD(to, DURATION, report->duration_ms);
    ADD(to, ESTIMATED, report->estimated);
    ADD(to, COMPLETE, report->complete);
    ADD(to, ALLOCATOR_TRACED, target->allocator && target->allocator_traced);
    for (size_t i = 0; i < report->losses.count; i++)
        ADD(to, LOSSES, report->losses.items[i].count,
            {"cause", i < METRICS_MAX_DETAILS ? report->losses.items[i].cause : OTHERS});
    ADD(to, WARNINGS, (int64_t)report->warnings.count);
    ADD(to, OVERHEAD, report->overhead_ppm);
    ADD(to, MAX_OVERHEAD, report->max_overhead_ppm);
    ADD(to, BURSTS, report->bursts);
}

static void add_total(struct exposition *to, const struct report *report)
{
    const struct usage *total = &report->total;
    struct label estimated = estimate_label(report->estimated);

    ADD(to, RESIDENT, total->resident_bytes);
    ADD(to, PEAK_RESIDENT, total->peak_resident_bytes);
    ADD(to, COMMITTED, total->committed_bytes);
    ADD(to, RESERVED, total->reserved_bytes);
    ADD(to, SWAP, total->swap_bytes);
    ADD(to, HUGE_PAGES, total->huge_page_bytes);
    ADD(to, HUGETLB, report->hugetlb_bytes);
    ADD(to, PSS, total->pss_bytes);
    ADD(to, PRIVATE, total->private_bytes);
    ADD(to, CLEAN_FILE, total->clean_file_bytes);
    ADD(to, LAZY_FREE, total->lazy_free_bytes);
    if (report->thread_totals)
        ADD(to, THREADS, report->thread_totals->count);
    ADD(to, LIVE, total->malloc.live_bytes, estimated);
    ADD(to, LIVE_BLOCKS, total->malloc.live_count, estimated);
    ADD(to, PEAK, total->malloc.peak_bytes);
    ADD(to, ALLOCATED, total->malloc.allocated_bytes, estimated);
    ADD(to, ALLOCATIONS, total->malloc.allocated_count, estimated);
    if (report->estimated)
        ADD(to, LIVE_MARGIN, total->malloc.live_margin_bytes, estimated);
}

static void add_category(struct exposition *to, const struct report *report,
                         const struct category *category, const char *shown_as)
{
    const struct usage *usage = &category->usage;
    const struct malloc_usage *blocks = &usage->malloc;
    struct label name = {"category", shown_as}, of_malloc = estimate_label(report->estimated);
    struct label of_sizes = estimate_label(category_is_estimated(report, category));

    ADD(to, CATEGORY_RESIDENT, usage->resident_bytes, name, of_sizes);
    ADD(to, CATEGORY_COMMITTED, usage->committed_bytes, name, of_sizes);
    ADD(to, CATEGORY_RESERVED, usage->reserved_bytes, name, of_sizes);
    if (report->total.swap_bytes > 0)
        ADD(to, CATEGORY_SWAP, usage->swap_bytes, name);
    if (blocks->live_bytes <= 0 && blocks->allocated_count <= 0)
        return;
    ADD(to, CATEGORY_LIVE, blocks->live_bytes, name, of_malloc);
    ADD(to, CATEGORY_LIVE_BLOCKS, blocks->live_count, name, of_malloc);
    if (report->estimated)
        ADD(to, CATEGORY_LIVE_MARGIN, blocks->live_margin_bytes, name, of_malloc);
}

static void add_heap(struct exposition *to, const struct heap_summary *heap)
{
    struct label kind = {"kind", heap->kind->name};
    struct label partial = {"partial", heap->partial ? "true" : "false"};

    ADD(to, HEAP_USED, heap->used_bytes, kind, partial);
    ADD(to, HEAP_FREE, heap->free_bytes, kind, partial);
    ADD(to, HEAP_RECLAIMABLE, heap->reclaimable_bytes, kind, partial);
    ADD(to, HEAP_PINNED, heap->pinned_bytes, kind, partial);
}

static void add_jit(struct exposition *to, const struct jit_summary *jit)
{
    for (size_t i = 0; i < jit->kind_count; i++) {
        struct label kind = {"kind", i < METRICS_MAX_DETAILS ? jit->kinds[i].name : OTHERS};

        ADD(to, JIT_CODE, jit->kinds[i].code_bytes, kind);
        ADD(to, JIT_ENTRIES, jit->kinds[i].entries, kind);
    }
}

static void add_cgroup(struct exposition *to, const struct cgroup_charge *cgroup)
{
    struct cgroup_parts parts = cgroup_parts(cgroup);

    ADD(to, CGROUP_CHARGED, cgroup->charged_bytes);
    ADD(to, CGROUP_LIMIT, cgroup->limit_bytes);
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        ADD(to, CGROUP_PART, parts.items[i].bytes, {"part", parts.items[i].key});
    ADD(to, CGROUP_SWAP, cgroup->swap_bytes);
    ADD(to, CGROUP_OOM_KILLS, cgroup->oom_kills);
    ADD(to, CGROUP_RECLAIMABLE, cgroup->reclaimable_bytes);
    ADD(to, CGROUP_ROOM, cgroup->room_bytes);
}

static void add_limits(struct exposition *to, const struct report *report)
{
    const struct failed_allocations *failed = report->failed_allocations;

    ADD(to, MAPPINGS, report->mapping_count);
    ADD(to, MAPPING_LIMIT, report->mapping_limit);
    for (size_t i = 0; i < MIN(report->headroom_count, METRICS_MAX_DETAILS); i++) {
        const struct headroom *headroom = &report->headroom[i];
        struct label kind = {"kind", headroom->kind}, cgroup = {"cgroup", headroom->cgroup};

        if (strcmp(headroom->unit, "bytes") == 0)
            ADD(to, LIMIT_ROOM, headroom->room, kind, cgroup);
        ADD(to, LIMIT_USED, headroom_used_ppm(headroom), kind, cgroup);
        ADD(to, LIMIT_TIME, headroom->time_to_limit_ms, kind, cgroup);
    }
    if (failed) {
        ADD(to, FAILED_ALLOCATIONS, failed->malloc_count, {"kind", "malloc"});
        ADD(to, FAILED_ALLOCATIONS, failed->mapping_count, {"kind", "mmap"});
    }
    if (report->outside_malloc)
        ADD(to, OUTSIDE_MALLOC, report->outside_malloc->grown_bytes);
}

static void add_outside_rss(struct exposition *to, const struct outside_rss *outside)
{
    for (size_t kind = 0; kind < OUTSIDE_KINDS; kind++) {
        struct label part = {"part", outside_kinds[kind].name};

        ADD(to, OUTSIDE, outside->parts[kind].bytes, part);
        ADD(to, OUTSIDE_RATE, outside->parts[kind].bytes_per_second, part);
        ADD(to, OUTSIDE_OBJECTS, outside_part_of(outside, kind).count, part);
    }
}

static void add_process(struct exposition *to, const struct report *report)
{
    to->subject[0] = (struct label){"program", report->target.program};
    to->subject[1] =
        (struct label){"pid", arena_printf(&to->arena, "%" PRId64, report->target.pid)};
    add_run(to, report);
    add_total(to, report);
    for (size_t i = 0; i < report->categories.count; i++) {
        const struct category *category = &report->categories.items[i];

        add_category(to, report, category, i < METRICS_MAX_CATEGORIES ? category->name : OTHERS);
    }
    add_findings(to, &metrics[FINDINGS], report);
    for (size_t i = 0; i < report->heap_count; i++)
        add_heap(to, &report->heaps[i]);
    if (report->jit)
        add_jit(to, report->jit);
    if (report->outside_rss)
        add_outside_rss(to, report->outside_rss);
    if (report->cgroup)
        add_cgroup(to, report->cgroup);
    add_limits(to, report);
}

static int most_resident_first(const void *left, const void *right)
{
    const struct report *a = *(const struct report *const *)left;
    const struct report *b = *(const struct report *const *)right;
    int order = COMPARE(b->total.resident_bytes, a->total.resident_bytes);

    return order ? order : COMPARE(a->target.pid, b->target.pid);
}

/* Each pid that is scraped leaves series in the database. So once a program's processes have been
 * seen to come and go, only those that stay have series. `ended` counts them by program. */
static bool is_passing(const struct report *report, const struct table *ended,
                       const struct report *process)
{
    int64_t count = (int64_t)table_get(ended, hash_text(0, process->target.program));

    return report->family && (count >= METRICS_MAX_PROCESSES || report->folded_children) &&
           process->duration_ms < MIN(report->family->duration_ms / 2, LONG_LIFE_MS);
}

/* Leaves in the list those that get series, and returns how many running children do not. */
static size_t choose_processes(const struct report *report, struct process_list *processes)
{
    struct table ended = {0};
    size_t first = !process_has_left(report, report), kept = first, running = first;

    vec_for_each (process, processes) {
        uint64_t key = hash_text(0, (*process)->target.program);

        if ((*process)->target.exited)
            table_put(&ended, key, (void *)((uintptr_t)table_get(&ended, key) + 1));
    }
    for (size_t i = 1; i < processes->count; i++) {
        const struct report *child = processes->items[i];

        running += !child->target.exited;
        if (!child->target.exited && !is_passing(report, &ended, child))
            processes->items[kept++] = child;
    }
    qsort(processes->items + first, kept - first, sizeof(*processes->items), most_resident_first);
    processes->count = MIN(kept, METRICS_MAX_PROCESSES);
    table_release(&ended);
    return running - processes->count;
}

int metrics_write(FILE *out, const void *context, struct error *err)
{
    const struct report *report = context;

    if (report->heaps_alone)
        return fail(err, -EINVAL,
                    "a report from `nmtbpf heap` makes no metrics; save one while tracking");

    struct process_list processes = report_processes(report);
    struct exposition exposition = {0};
    size_t omitted = choose_processes(report, &processes);

    if (report->family)
        write_family_metrics(out, report);
    ADD(&exposition, BUILD_INFO, 1, {"version", NMTBPF_VERSION});
    ADD(&exposition, PROCESSES_OMITTED, (int64_t)omitted);
    vec_for_each (process, &processes)
        add_process(&exposition, *process);
    exposition_write(&exposition, out);
    exposition_release(&exposition);
    vec_free(&processes);
    return 0;
}
