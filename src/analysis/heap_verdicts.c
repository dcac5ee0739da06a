/* Free memory that is resident is retained if whole pages of it could go back to the kernel, and
 * fragmented if live blocks are strewn over its pages. The cures differ. */
#include "nmtbpf/analysis/heap_verdicts.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <inttypes.h>

/* Every healthy heap has gaps between its blocks. */
#define NOTABLE_GAP_PERCENT 30
/* So much fits in a sentence. */
#define NAMED_CLASSES 3
#define NAMED_CLASS_PERCENT 5

static void add_finding(struct report *report, enum finding_kind kind, int64_t bytes, int64_t site,
                        const char *text)
{
    const int64_t *sites = arena_copy(&report->arena, &site, sizeof(site));

    vec_push(&report->findings, (struct finding){.kind = kind,
                                                 .bytes = bytes,
                                                 .resident_bytes = bytes,
                                                 .sites = sites,
                                                 .site_count = site != FIGURE_UNKNOWN,
                                                 .site = site,
                                                 .bytes_per_second = FIGURE_UNKNOWN,
                                                 .age_ms = FIGURE_UNKNOWN,
                                                 .text = text});
}

static const char *amount(struct report *report, const struct heap_summary *heap, int64_t bytes)
{
    bool needs_name = heap->kind->has_many;

    return arena_printf(&report->arena, "%s%s%s", size_text(bytes).text, needs_name ? " of " : "",
                        needs_name ? heap->name : "");
}

static void judge_retention(struct report *report, const struct heap_summary *heap, int64_t bytes,
                            struct heap_remedy remedy)
{
    if (remedy.after && heap_is_notable(heap, bytes))
        add_finding(report, FINDING_RETENTION, bytes, FIGURE_UNKNOWN,
                    arena_printf(&report->arena, "%s%s%s", remedy.before ?: "",
                                 amount(report, heap, bytes), remedy.after));
}

/* ", 980 of them from parse_line", or "". */
static const char *blame(struct report *report, const struct heap_summary *heap)
{
    if (!heap->pin_count || heap->pins[0].site == FIGURE_UNKNOWN)
        return "";

    const struct site *site = &report->sites.items[heap->pins[0].site];
    int64_t count = heap->pins[0].block_count;

    if (!site->frame_count)
        return "";
    return arena_printf(
        &report->arena, ", %s of them from %s",
        count >= heap->pinning_count ? "all" : arena_printf(&report->arena, "%" PRId64, count),
        frame_text(site->frames[site_responsible_frame(site)]).text);
}

static int64_t waste_of(const struct heap_slab_class *class, bool only_pinned)
{
    return only_pinned ? class->pinned_bytes : class->resident_free_bytes;
}

/* " Most is in slabs of 224 B (61%) and 32 B (20%).", or "". */
static const char *classes_at_fault(struct arena *arena, const struct heap_summary *heap,
                                    bool only_pinned)
{
    const struct heap_slab_class *worst[NAMED_CLASSES + 1] = {0};
    int64_t all = 0;
    const char *text = "";

    for (size_t i = 0; i < heap->slab_class_count; i++) {
        const struct heap_slab_class *class = &heap->slab_classes[i];
        size_t place = NAMED_CLASSES;

        all += waste_of(class, only_pinned);
        for (; place && (!worst[place - 1] ||
                         waste_of(worst[place - 1], only_pinned) < waste_of(class, only_pinned));
             place--)
            worst[place] = worst[place - 1];
        worst[place] = class;
    }
    for (size_t i = 0; i < NAMED_CLASSES && worst[i] && all > 0; i++) {
        int64_t percent = waste_of(worst[i], only_pinned) * 100 / all;

        if (percent >= NAMED_CLASS_PERCENT)
            text = arena_printf(arena, "%s%s %" PRId64 " B (%" PRId64 "%%)", text,
                                i ? "," : " Block sizes at fault:", worst[i]->block_bytes, percent);
    }
    return *text ? arena_printf(arena, "%s.", text) : "";
}

static void judge_fragmentation(struct report *report, const struct heap_summary *heap)
{
    struct arena *arena = &report->arena;
    const char *caveat = heap->kind->fragmentation_caveat ?: "";

    if (heap_is_notable(heap, heap->pinned_bytes)) {
        add_finding(report, FINDING_FRAGMENTATION, heap->pinned_bytes,
                    heap->pin_count ? heap->pins[0].site : FIGURE_UNKNOWN,
                    arena_printf(arena,
                                 "%s is pinned by %" PRId64 " small blocks%s.%s%s Give long-lived "
                                 "blocks a pool of their own, or free them with their neighbours.",
                                 amount(report, heap, heap->pinned_bytes), heap->pinning_count,
                                 blame(report, heap), classes_at_fault(arena, heap, true), caveat));
        return;
    }
    if (heap->resident_free_bytes == FIGURE_UNKNOWN)
        return;

    int64_t gaps = heap->resident_free_bytes - heap->reclaimable_bytes - heap->stranded_bytes;

    if (heap_is_share(heap, gaps, NOTABLE_GAP_PERCENT))
        add_finding(report, FINDING_FRAGMENTATION, gaps, FIGURE_UNKNOWN,
                    arena_printf(arena,
                                 "%s is free in gaps between live blocks.%s%s Use fewer distinct "
                                 "sizes, or a pool for each, so that the gaps are filled again.",
                                 amount(report, heap, gaps), classes_at_fault(arena, heap, false),
                                 caveat));
}

/* A site has another index in every report, so each gets its own copy of the pins. */
static const struct heap_pin *resolve_pins(struct report *report, const struct heap_summary *heap)
{
    struct heap_pin *pins = arena_copy(&report->arena, heap->pins, heap->pin_count * sizeof(*pins));

    vec_for_each (site, &report->sites) {
        for (size_t i = 0; i < heap->pin_count; i++) {
            if (site->kind == SITE_MALLOC && site->id == pins[i].site_id)
                pins[i].site = site - report->sites.items;
        }
    }
    return pins;
}

void report_add_heaps(struct report *report, struct heap_set *set)
{
    struct heap_summary *heaps = arena_alloc(&report->arena, set->heaps.count, sizeof(*heaps));

    report->heap_set = heap_set_retain(set);
    report->heaps = heaps;
    report->heap_count = set->heaps.count;
    for (size_t i = 0; i < set->heaps.count; i++) {
        struct heap_summary *heap = &heaps[i];

        *heap = set->heaps.items[i];
        if (heap->pin_count)
            heap->pins = resolve_pins(report, heap);
        judge_retention(report, heap, heap->reclaimable_bytes, heap->kind->reclaimable);
        judge_retention(report, heap, heap->stranded_bytes, heap->kind->stranded);
        judge_fragmentation(report, heap);
        if (heap->note)
            report_warn(report, "heap of %s: %s", heap->name, heap->note);
    }
    vec_for_each (refusal, &set->refusals)
        report_warn(report, "%s", *refusal);
}
