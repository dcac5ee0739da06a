#include "family_limit.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/set_summary.h"
#include "reading.h"

#define MOST_CULPRITS 5

const struct limit_key family_limit_key = {.name = LIMIT_PSS_PEAK};

static const char *doubt_of_family(const struct report *root, struct arena *arena)
{
    if (!root->family || root->family->members.peak_pss_bytes < 0)
        return "the report has no family; track with --follow, or limit one process's "
               "resident_peak";
    if (!root->complete)
        return doubt_of_losses(root, arena);
    if (root->set && root->set->untracked_count > 0)
        return "some processes were not tracked; the report's warnings say why";
    if (root->target.from_start && root->family->members.process_count > 0)
        return "some processes were still running, so the rest of their run was not seen";
    return NULL;
}

static const struct report *find_largest(const struct process_list *olds)
{
    const struct report *largest = olds->count ? olds->items[0] : NULL;

    vec_for_each (old, olds) {
        if ((*old)->family && (!largest->family || (*old)->family->members.peak_pss_bytes >
                                                       largest->family->members.peak_pss_bytes))
            largest = *old;
    }
    return largest;
}

static int most_grown_first(const void *left, const void *right)
{
    const struct check_culprit *a = left, *b = right;

    return COMPARE(b->amount - MAX(b->baseline, 0), a->amount - MAX(a->baseline, 0))
               ?: strcmp(a->category, b->category);
}

static void explain(const struct report *family, const struct report *old, struct check_item *item,
                    struct arena *arena)
{
    int64_t point = family_peak_point(family), old_point = old ? family_peak_point(old) : -1;
    VEC(struct check_culprit) culprits = {0};

    for (size_t i = 0; point >= 0 && i < family->history->category_count; i++) {
        const struct history_category *now = &family->history->categories[i];
        const struct history_category *before =
            old_point < 0 ? NULL : history_find_category(old->history, now->name);
        struct check_culprit culprit = {.category = now->name,
                                        .amount = now->resident_bytes[point],
                                        .baseline = before ? before->resident_bytes[old_point]
                                                    : old_point < 0 ? FIGURE_UNKNOWN
                                                                    : 0};

        if (culprit.amount > MAX(culprit.baseline, 0))
            vec_push(&culprits, culprit);
    }
    vec_sort(&culprits, most_grown_first);
    item->category_count = MIN(culprits.count, MOST_CULPRITS);
    item->categories =
        arena_copy(arena, culprits.items, item->category_count * sizeof(*culprits.items));
    vec_free(&culprits);
}

static void hold_against(const struct limit *limit, const struct report *old,
                         struct check_item *item, struct arena *arena)
{
    const char *doubt = old ? doubt_of_family(old, arena) : "there is no process";

    item->baseline = old && old->family ? old->family->members.peak_pss_bytes : FIGURE_UNKNOWN;
    item->allowed = doubt ? FIGURE_UNKNOWN : limit_allowance(limit, item->baseline);
    if (doubt && !item->reason)
        item->reason = arena_printf(arena, "in the baseline, %s", doubt);
}

struct check_item judge_family(const struct limit *limit, const struct report *root,
                               const struct process_list *olds, struct arena *arena)
{
    const struct report *family = root->family, *old = limit->is_growth ? find_largest(olds) : NULL;
    int64_t margin = family ? MAX(family->members.peak_pss_margin_bytes, 0) : 0;
    struct check_item item = {
        .pid = root->target.pid,
        .program = root->target.program,
        .command = arena_printf(arena, "the family of %s", root->target.command),
        .key = limit->key->name,
        .limit = arena_strdup(arena, limit->text),
        .unit = "bytes",
        .line = limit->line,
        .actual = family && family->members.peak_pss_bytes >= 0 ? family->members.peak_pss_bytes
                                                                : FIGURE_UNKNOWN,
        .allowed = limit->amount,
        .baseline = FIGURE_UNKNOWN,
        .reason = doubt_of_family(root, arena),
        .peak_at_ms = family ? family->members.peak_pss_at_ms : FIGURE_UNKNOWN,
        .cause = FIGURE_UNKNOWN,
        .outside_malloc_bytes = FIGURE_UNKNOWN,
    };

    if (limit->is_growth)
        hold_against(limit, old, &item, arena);
    if (!item.reason && item.actual <= item.allowed && margin > item.allowed - item.actual)
        item.reason = arena_printf(arena,
                                   "up to %s more came and went between two samples; leave room "
                                   "for that, or limit each process's resident_peak",
                                   size_text(margin).text);
    item.status = item.reason ? CHECK_INCONCLUSIVE : CHECK_PASS;
    if (family && item.allowed != FIGURE_UNKNOWN && item.actual > item.allowed) {
        item.status = CHECK_FAIL;
        explain(family, old ? old->family : NULL, &item, arena);
    }
    return item;
}
