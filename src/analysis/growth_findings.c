#include "candidates.h"

#include "nmtbpf/analysis/growth.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/growth_summary.h"
#include "nmtbpf/model/traits.h"

#include <inttypes.h>
#include <math.h>

/* Less than this is a process settling in, or the pages that probes copy. */
#define MIN_SPAN_MS 4000
#define NOTABLE_BYTES (1 << 20)
#define NOTABLE_GROUP_BYTES (256 << 10)
/* An allocator's spare room comes and goes by a few of its regions. */
#define NOTABLE_SPARE_BYTES (8 << 20)
/* Times a buffer's size. tcmalloc enlarges one by a quarter, and others by as little as asked. */
#define MOST_OLD_COPIES 32
/* Of all the growth. The leaks' own figures may be off by this much. */
#define NOTABLE_SHARE 0.3
/* Of the process, for growth that has not been steady. */
#define NOTABLE_STEP_SHARE 0.02

/* What a heap adds to a block, when it is not known which heap has it. */
static const struct size_rounding usual_rounding = {.header = 8, .step = 16, .least = 32};

/* What the accused sites hold, by the part that it is in. */
static void sum_accused(const struct report *report, const struct growth_evidence *evidence,
                        const leak_suspect_list *accused, int64_t *explained)
{
    const struct size_rounding *rounding = &usual_rounding;
    struct table by_site = {0};

    for (size_t i = report->heap_count; i-- > 0;)
        rounding = report->heaps[i].kind->allocator ? &report->heaps[i].kind->rounding : rounding;
    vec_for_each (suspect, accused) {
        if (!suspect->stalled || report->target.oom_killed)
            table_put(&by_site, suspect->site_id, suspect);
    }
    for (size_t i = 0; by_site.count && i < report->sites.count; i++) {
        const struct site *site = &report->sites.items[i];

        if (!table_remove(&by_site, site->id))
            continue;
        if (site->kind == SITE_MALLOC)
            explained[0] += llround(
                heap_footprint(rounding, (double)site->live_bytes, (double)site->live_count));
        for (size_t part = 1; site->kind == SITE_MMAP && part < GROWN_PARTS; part++)
            explained[part] +=
                site->category == evidence->parts[part].category ? site->resident_bytes : 0;
    }
    table_release(&by_site);
}

static bool is_free_memory(const struct finding *finding)
{
    return finding->kind == FINDING_RETENTION || finding->kind == FINDING_FRAGMENTATION;
}

static int64_t sum_free_memory_found(const struct report *report)
{
    int64_t bytes = 0;

    vec_for_each (finding, &report->findings)
        bytes += is_free_memory(finding) ? finding->bytes : 0;
    return bytes;
}

/* " (1.2 MB/s for 30 s, and rising)" */
static const char *describe_pace(struct arena *arena, int64_t bytes,
                                 const struct growth_evidence *evidence, bool is_rising)
{
    if (!is_rising)
        return arena_printf(arena, " in %s, though not steadily",
                            duration_text(evidence->span_ms).text);
    return arena_printf(arena, " in %s, and has only risen so far (%s/s)",
                        duration_text(evidence->span_ms).text,
                        size_text(bytes * 1000 / evidence->span_ms).text);
}

static void add_finding(struct report *report, const struct growth_evidence *evidence,
                        const char *category, int64_t bytes, const char *text, const char *advice)
{
    vec_push(&report->findings,
             (struct finding){.kind = FINDING_GROWTH,
                              .bytes = bytes,
                              .resident_bytes = bytes,
                              .category = category,
                              .site = FIGURE_UNKNOWN,
                              .bytes_per_second = bytes * 1000 / evidence->span_ms,
                              .age_ms = FIGURE_UNKNOWN,
                              .text = text,
                              .advice = advice});
}

static const char *advice_for(const struct report *report, const char *category)
{
    if (own_heap_next_step(category))
        return own_heap_next_step(category);
    if (strcmp(category, CATEGORY_UNKNOWN) == 0)
        return "It was mapped before the attach; start the program under nmtbpf to see by whom.";
    if (strcmp(category, CATEGORY_MAPPED_FILES) == 0 ||
        strcmp(category, CATEGORY_PROGRAM_IMAGES) == 0)
        return "The kernel can drop the clean pages of files; --detail shows which are.";
    if (strcmp(category, CATEGORY_THREAD) == 0)
        return "--detail shows the threads and their stacks.";
    return report->target.from_start ? "--detail shows who mapped it."
                                     : "--detail shows who has mapped it since the attach.";
}

static bool is_notable(const struct report *report, const struct growth_evidence *evidence,
                       int64_t bytes)
{
    if (bytes < NOTABLE_BYTES || (double)bytes < NOTABLE_SHARE * (double)evidence->bytes)
        return false;
    /* A program that starts grows, and that is no news. */
    return evidence->rise.is_rising ||
           (!report->target.from_start && evidence->bytes > evidence->rise.fall &&
            (double)bytes >= NOTABLE_STEP_SHARE * (double)report->total.resident_bytes);
}

static void judge_mappings(struct report *report, const struct growth_evidence *evidence,
                           const struct grown_part *part, int64_t bytes)
{
    struct arena *arena = &report->arena;

    if (!is_notable(report, evidence, bytes))
        return;
    add_finding(report, evidence, part->category, bytes,
                arena_printf(arena, "%s has grown by %s%s%s%s", part->category,
                             size_text(bytes).text,
                             describe_pace(arena, bytes, evidence, evidence->rise.is_rising),
                             *part->place ? ", most of it in " : "", part->place),
                advice_for(report, part->category));
}

/* ", in blocks of 272 B to 288 B and of 1 MB" */
static const char *describe_sizes(struct arena *arena, const struct growth_figures *heap)
{
    const char *text = "";

    for (size_t i = 0; i < MIN(heap->group_count, 3) && heap->groups[i].largest_bytes; i++) {
        const struct growth_group *group = &heap->groups[i];

        text = arena_printf(arena, "%s%s of %s", text, i ? " and" : ", in blocks",
                            size_text(group->smallest_bytes).text);
        if (group->largest_bytes > group->smallest_bytes)
            text = arena_printf(arena, "%s to %s", text, size_text(group->largest_bytes).text);
    }
    return text;
}

static const char *advise_on_heaps(const struct report *report, bool has_candidates)
{
    if (!report->target.allocator_traced)
        return "Its calls are not traced; `nmtbpf heap` shows its blocks by size.";
    if (!report->estimated)
        return "No code has kept on adding to it; --detail shows who holds it.";
    return has_candidates ? "The samples blame no one of them; --mode exact counts what each holds."
                          : "No sample has caught the calls behind it; wait, raise --max-overhead, "
                            "or use --mode exact.";
}

/* What the heaps have grown by, beyond their blocks. */
static int64_t spare_growth(const struct growth_evidence *evidence, int64_t leaked)
{
    return MAX(evidence->parts[0].bytes - MAX(evidence->heap.measured_bytes, leaked), 0);
}

/* The largest leak that is a single block, or NULL. */
static struct finding *find_buffer(const struct report *report)
{
    struct finding *largest = NULL;

    vec_for_each (finding, &report->findings) {
        const struct site *site = finding->kind == FINDING_LEAK && finding->site != FIGURE_UNKNOWN
                                      ? &report->sites.items[finding->site]
                                      : NULL;

        if (site && site->kind == SITE_MALLOC && site->live_count == 1 &&
            finding->bytes_per_second > 0 && (!largest || finding->bytes > largest->bytes))
            largest = finding;
    }
    return largest;
}

/* A buffer that moves leaves its old copies behind, each too small for the next. So free memory
 * that has come with it is part of its finding, and none of its own. Returns how much that is. */
static int64_t charge_old_copies(struct report *report, int64_t spare)
{
    struct finding *buffer = find_buffer(report);
    int64_t found = sum_free_memory_found(report);
    size_t kept = 0;

    if (!buffer || spare < MAX(NOTABLE_SPARE_BYTES, found / 2) ||
        spare > MOST_OLD_COPIES * buffer->bytes)
        return 0;
    buffer->resident_bytes = finding_weight(buffer) + spare;
    buffer->text = arena_printf(
        &report->arena,
        "%s; the heap's free memory has grown by %s with it, as it does when a buffer moves",
        buffer->text, size_text(spare).text);
    vec_for_each (finding, &report->findings) {
        if (!is_free_memory(finding))
            report->findings.items[kept++] = *finding;
    }
    report->findings.count = kept;
    return spare;
}

/* Blocks that grow count even where they fill what was resident. */
static void judge_heaps(struct report *report, const struct growth_evidence *evidence,
                        int64_t leaked, int64_t found, const leak_suspect_list *candidates)
{
    const struct growth_figures *heap = &evidence->heap;
    struct arena *arena = &report->arena;
    int64_t resident = evidence->parts[0].bytes, in_groups = 0;
    int64_t used = MIN(heap->measured_bytes - llround(heap->margin_bytes), resident);
    int64_t spare = spare_growth(evidence, leaked) - found;

    for (size_t i = 0; i < heap->group_count && !heap->only_trades; i++)
        in_groups += llround(heap->groups[i].bytes);
    /* While calls are counted, a group's bytes are its rate times the whole run. */
    if (!report->estimated)
        in_groups = MIN(in_groups, heap->measured_bytes);

    bool in_doubt =
        in_groups - leaked >= MAX(NOTABLE_GROUP_BYTES, NOTABLE_SHARE * (double)in_groups);
    int64_t bytes = MAX(used, in_groups) - leaked;

    if (in_doubt || is_notable(report, evidence, used - leaked)) {
        const char *names = describe_candidates(report, candidates);

        add_finding(report, evidence, NULL, bytes,
                    arena_printf(
                        arena, "The malloc heap has grown by %s%s%s%s%s%s", size_text(bytes).text,
                        leaked >= NOTABLE_BYTES ? " more" : "",
                        describe_pace(arena, bytes, evidence, in_doubt || evidence->rise.is_rising),
                        in_doubt ? describe_sizes(arena, heap) : "",
                        names ? "; the samples of such blocks come from " : "", names ?: ""),
                    advise_on_heaps(report, names));
    } else if (spare >= MAX(NOTABLE_SPARE_BYTES, 2 * MAX(leaked, found)) &&
               is_notable(report, evidence, spare)) {
        add_finding(
            report, evidence, NULL, spare,
            arena_printf(arena,
                         "The malloc heap has grown by %s%s, while its blocks in use have not",
                         size_text(spare).text,
                         describe_pace(arena, spare, evidence, evidence->rise.is_rising)),
            "That is free space, or older blocks that are being filled; `nmtbpf heap` "
            "shows which.");
    }
}

void report_add_growth(struct report *report, const struct growth_evidence *evidence,
                       const leak_suspect_list *accused, const leak_suspect_list *candidates)
{
    int64_t explained[GROWN_PARTS] = {0};
    struct report_growth growth = {.bytes = evidence->bytes};

    /* What it left behind at its exit is known, and is the leaks' to tell. */
    bool is_judged =
        evidence->span_ms >= MIN_SPAN_MS &&
        !(report->target.from_start && report->target.exited && !report->target.oom_killed);

    sum_accused(report, evidence, accused, explained);

    int64_t spare = spare_growth(evidence, explained[0]);
    int64_t found = charge_old_copies(report, spare) ?: sum_free_memory_found(report);

    if (is_judged)
        judge_heaps(report, evidence, explained[0], found, candidates);
    explained[0] += MIN(spare, found);
    for (size_t i = 0; i < GROWN_PARTS; i++) {
        const struct grown_part *part = &evidence->parts[i];

        if (is_judged && part->category)
            judge_mappings(report, evidence, part, part->bytes - explained[i]);
        growth.explained_bytes += MIN(explained[i], evidence->parts[i].bytes);
    }
    growth.explained_bytes = MAX(MIN(growth.explained_bytes, growth.bytes), 0);
    growth.bytes_per_second =
        evidence->span_ms ? growth.bytes * 1000 / evidence->span_ms : FIGURE_UNKNOWN;
    report->growth = arena_copy(&report->arena, &growth, sizeof(growth));
}
