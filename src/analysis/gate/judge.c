/* Holds a report against limits. A limit passes only if its figure is known, exact and whole. */
#include "../culprits.h"
#include "failures.h"
#include "family_limit.h"
#include "limit_index.h"
#include "remarks.h"
#include "yardstick.h"

#include "nmtbpf/model/outside_malloc.h"

#define FOLDED_DOUBT "it depends on whether [suppress] hides small sites that are folded; save the "

struct judge {
    const struct config *config;
    struct arena *arena;
    struct exclusions exclusions;
    struct yardsticks yardsticks;
    struct limit_index limits;
    struct failures *failures;
    bool is_one_to_one; /* a process and its baseline, which the user has paired */
    VEC(struct check_item) items;
    int64_t processes; /* that have been judged */
    /* Of the process at hand, which may exceed several limits: with nothing, and with an old one.
     */
    struct report_diff diffs[2];
};

static bool outgrows(const struct limit *limit, int64_t value, const struct reading *old)
{
    return !old->doubt && value > limit_allowance(limit, old->value);
}

static void hold_against(struct judge *judge, const struct limit *limit,
                         const struct yardstick *yardstick, struct check_item *item)
{
    const struct reading *old = &yardstick->old;
    const struct peers *peers = yardstick->peers;
    bool is_guess = peers->is_guess || yardstick->is_further ||
                    (yardstick->least < old->value &&
                     item->actual > limit_allowance(limit, MAX(yardstick->least, 0)));

    item->pairing = is_guess && !judge->is_one_to_one ? PAIRING_GUESS : PAIRING_OWN;
    item->baseline = old->value;
    item->baseline_estimated = old->estimated;
    item->baseline_command = arena_strdup(judge->arena, old->process->target.command);
    if (old->doubt) {
        item->reason = arena_printf(judge->arena, "in the baseline, %s", old->doubt);
        return;
    }
    if (peers->may_be_new && outgrows(limit, item->actual, old)) {
        struct reading largest = yardstick_largest(&judge->yardsticks, limit, peers->program);

        if (!outgrows(limit, item->actual, &largest)) {
            item->reason =
                "it is over the limit only if it is a test of the baseline under another "
                "name; 'new_programs = pass' under [total] takes it for a new one";
            return;
        }
    }
    item->allowed = limit_allowance(limit, old->value);
    if (item->actual <= item->allowed &&
        item->actual > limit_allowance(limit, old->value - old->untried))
        item->reason = FOLDED_DOUBT "baseline as plain JSON, which has them all";
}

static void set_allowance_for_growth(struct judge *judge, const struct limit *limit,
                                     const struct yardstick *yardstick, struct check_item *item)
{
    bool is_new = yardstick->is_further ||
                  (yardstick->peers->may_be_new && outgrows(limit, item->actual, &yardstick->old));

    item->allowed = FIGURE_UNKNOWN;
    item->pairing = PAIRING_NEW;
    if (is_new && judge->config->new_programs_pass)
        return;
    if (yardstick->peers)
        hold_against(judge, limit, yardstick, item);
    else
        item->reason = arena_printf(judge->arena,
                                    "the baseline has no program named %s; save a new one, or "
                                    "write 'new_programs = pass' under [total]",
                                    item->program);
}

static const struct report_diff *compare(struct judge *judge, const struct report *old,
                                         const struct report *process)
{
    struct report_diff *diff = &judge->diffs[old != NULL];

    if (diff->after != process || diff->before != old) {
        report_diff_release(diff);
        report_diff_init(diff, old, process);
    }
    return diff;
}

/* A baseline tells what has changed, even for a limit that does not need one. */
static void explain(struct judge *judge, const struct limit *limit, const struct report *process,
                    struct check_item *item)
{
    struct yardstick yardstick = yardstick_of(&judge->yardsticks, limit, process);
    const struct reading *old = &yardstick.old;
    bool has_grown =
        limit->is_growth || (!yardstick.is_further && !old->doubt && old->value <= item->allowed);
    struct blame blame = blame_for(&judge->exclusions, limit,
                                   compare(judge, limit->is_growth ? old->process : NULL, process));

    find_culprits(&blame, item, judge->arena);
    if (has_grown && !limit->is_growth)
        blame = blame_for(&judge->exclusions, limit, compare(judge, old->process, process));
    failures_add(judge->failures, &blame, item, judge->items.count);
}

static void judge_limit(struct judge *judge, const struct limit *limit,
                        const struct report *process)
{
    struct reading now = read_figure(&judge->exclusions, limit, process, judge->arena);
    struct check_item item = {
        .process = judge->processes,
        .pid = process->target.pid,
        .program = process->target.program,
        .command = process->target.command,
        .category = arena_strdup(judge->arena, limit->category),
        .program_glob = arena_strdup(judge->arena, limit->program),
        .key = limit->key->name,
        .limit = arena_strdup(judge->arena, limit->text),
        .unit = limit->key->is_count ? "count" : "bytes",
        .line = limit->line,
        .actual = now.value,
        .allowed = limit->amount,
        .baseline = FIGURE_UNKNOWN,
        .ignored = now.ignored,
        .estimated = now.estimated,
        .peak_at_ms = FIGURE_UNKNOWN,
        .cause = FIGURE_UNKNOWN,
        .outside_malloc_bytes =
            process->outside_malloc ? process->outside_malloc->grown_bytes : FIGURE_UNKNOWN,
    };

    if (limit->is_growth) {
        struct yardstick yardstick = yardstick_of(&judge->yardsticks, limit, process);

        set_allowance_for_growth(judge, limit, &yardstick, &item);
    }
    item.reason = now.doubt ?: item.reason;
    if (!item.reason && item.actual <= item.allowed)
        item.reason = doubt_of_pointers(limit, process, item.allowed - item.actual, judge->arena);

    bool exceeds = item.allowed != FIGURE_UNKNOWN && item.actual > item.allowed;

    if (exceeds && item.actual - now.untried <= item.allowed) {
        item.reason = item.reason ?: FOLDED_DOUBT "run as plain JSON, which has them all";
        exceeds = false;
    }
    item.status = item.reason ? CHECK_INCONCLUSIVE : CHECK_PASS;
    /* What was seen of a run is enough to fail it; an estimate is not. */
    if (exceeds && !process->estimated) {
        item.status = CHECK_FAIL;
        explain(judge, limit, process, &item);
    }
    vec_push(&judge->items, item);
}

static void judge_process(struct judge *judge, const struct report *process)
{
    const struct limit_list *limits = limit_index_find(&judge->limits, process);
    const struct limit_key *widest = NULL; /* of those that leave blocks out */

    vec_for_each (limit, limits) {
        judge_limit(judge, *limit, process);
        if ((*limit)->key->is_live && (!widest || widest->is_lost))
            widest = (*limit)->key;
    }
    if (widest)
        exclusions_count(&judge->exclusions, process, widest->is_lost);
    judge->processes += limits->count > 0;
}

/* Each shard has a family of its own. */
static void judge_families(struct judge *judge, const struct process_list *news,
                           const struct process_list *olds)
{
    vec_for_each (limit, &judge->config->limits) {
        vec_for_each (root, news) {
            if (limit->key != &family_limit_key || (root != news->items && !(*root)->family))
                continue;
            vec_push(&judge->items, judge_family(limit, *root, olds, judge->arena));
            vec_last(&judge->items)->process = judge->processes++;
        }
    }
}

static int64_t count_gone(struct judge *judge)
{
    int64_t count = 0;

    vec_for_each (old, &judge->yardsticks.pairing.gone)
        count += limit_index_find(&judge->limits, *old)->count > 0;
    vec_for_each (group, &judge->yardsticks.pairing.groups) {
        const struct peers *peers = *group;

        if (!peers->olds_are_taken && peers->olds.count > peers->news.count &&
            limit_index_find(&judge->limits, peers->olds.items[0])->count)
            count += (int64_t)(peers->olds.count - peers->news.count);
    }
    return count;
}

static void conclude(struct judge *judge, const struct report *report, struct check_result *result)
{
    const char *losses = report->complete ? NULL : doubt_of_losses(report, judge->arena);

    result->outside_malloc_bytes = FIGURE_UNKNOWN;
    result->status = judge->items.count ? CHECK_PASS : CHECK_INCONCLUSIVE;
    vec_for_each (item, &judge->items) {
        result->outside_malloc_bytes =
            MAX(result->outside_malloc_bytes, item->outside_malloc_bytes);
        /* What the run as a whole lost may have been a child that the limits apply to. */
        if (item->status == CHECK_PASS && losses) {
            item->status = CHECK_INCONCLUSIVE;
            item->reason = losses;
        }
        result->status = MAX(result->status, item->status);
    }
    result->causes =
        failures_explain(judge->failures, judge->items.items, &result->cause_count, judge->arena);
    result->item_count = judge->items.count;
    result->items = arena_copy(judge->arena, judge->items.items,
                               judge->items.count * sizeof(*judge->items.items));
    result->suppressions = exclusions_counted(&judge->exclusions, judge->arena);
    result->suppression_count = judge->config->suppressions.count;
}

const struct check_result *config_check(const struct config *config, struct report *report,
                                        const struct report *baseline)
{
    struct process_list news = report_processes(report), olds = report_processes(baseline);
    struct check_result *result = arena_alloc(&report->arena, 1, sizeof(*result));
    struct judge judge = {
        .config = config,
        .arena = &report->arena,
        .exclusions = {.config = config},
        .yardsticks = {.exclusions = &judge.exclusions, .arena = &report->arena},
        .limits = {.config = config},
        .is_one_to_one = news.count == 1 && olds.count == 1,
    };

    pairing_init(&judge.yardsticks.pairing, &news, &olds);
    judge.failures = failures_create(&news, &olds, &judge.yardsticks.pairing);
    vec_for_each (process, &news)
        judge_process(&judge, *process);
    judge_families(&judge, &news, &olds);
    conclude(&judge, report, result);
    result->gone_count = baseline ? count_gone(&judge) : FIGURE_UNKNOWN;
    add_remarks(config, &news, &olds, result, judge.arena);

    for (size_t i = 0; i < ARRAY_SIZE(judge.diffs); i++)
        report_diff_release(&judge.diffs[i]);
    failures_destroy(judge.failures);
    limit_index_release(&judge.limits);
    yardsticks_release(&judge.yardsticks);
    exclusions_release(&judge.exclusions);
    vec_free(&judge.items);
    vec_free(&news);
    vec_free(&olds);
    return result;
}
