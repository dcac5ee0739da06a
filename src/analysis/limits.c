/* Holds a report against limits. A limit passes only if its figure is known, exact and whole. */
#include "culprits.h"
#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/outside_malloc.h"
#include "nmtbpf/model/processes.h"

#include <fnmatch.h>
#include <inttypes.h>

#define KEY(key_name, figure, by_site, ...)                                                        \
    {                                                                                              \
        .name = (key_name), .usage_offset = offsetof(struct usage, figure),                        \
        .site_figure = #by_site, .site_offset = offsetof(struct site_figures, by_site),            \
        __VA_ARGS__                                                                                \
    }

const struct limit_key limit_keys[] = {
    KEY("malloc_peak", malloc.peak_bytes, allocated_bytes, .is_malloc = true),
    KEY("malloc_live", malloc.live_bytes, live_bytes, .is_malloc = true, .is_live = true),
    KEY("malloc_live_count", malloc.live_count, live_count, .is_malloc = true, .is_live = true,
        .is_count = true),
    KEY("malloc_allocated", malloc.allocated_bytes, allocated_bytes, .is_malloc = true),
    KEY("malloc_allocated_count", malloc.allocated_count, allocated_count, .is_malloc = true,
        .is_count = true),
    KEY("committed_peak", peak_committed_bytes, allocated_bytes),
    KEY("resident_peak", peak_resident_bytes, allocated_bytes),
    {0},
};

struct judge {
    const struct config *config;
    struct process_list baselines;
    struct arena *arena;
};

/* A limit's figure in one process. */
struct reading {
    const struct report *process;
    int64_t value, ignored;
    bool estimated;
    const char *doubt; /* why the value may be wrong, or NULL */
};

static int64_t ignored_amount(const struct config *config, const struct limit *limit,
                              const struct report *process)
{
    int64_t sum = 0;

    if (!limit->key->is_live)
        return 0;
    vec_for_each (category, &process->categories) {
        int64_t figure = limit_figure(limit, &category->usage);

        if (figure > 0 && limit_ignores_category(config, limit, category->name))
            sum = figure_add(sum, figure);
    }
    vec_for_each (site, &process->sites) {
        int64_t figure = limit->key->is_count ? site->live_count : site->live_bytes;

        if (figure > 0 && site->kind == SITE_MALLOC &&
            (!limit->category || strcmp(site->category, limit->category) == 0) &&
            !limit_ignores_category(config, limit, site->category) &&
            limit_ignores_site(config, limit, site))
            sum = figure_add(sum, figure);
    }
    return sum;
}

static bool has_stack_rule(const struct config *config, const char *category)
{
    vec_for_each (rule, &config->rules) {
        if (rule->kind != RULE_THREAD && strcmp(rule->category, category) == 0)
            return true;
    }
    return false;
}

/* A block may belong to a rule's category by a frame that was never seen, unless a rule has already
 * claimed it by one further in. */
static const char *doubt_of_stacks(const struct judge *judge, const struct limit *limit,
                                   const struct report *process)
{
    int64_t missing = 0, truncated = 0;

    if (!limit->category || !has_stack_rule(judge->config, limit->category))
        return NULL;
    vec_for_each (site, &process->sites) {
        int64_t count = limit->key->is_live ? site->live_count : site->allocated_count;
        int64_t *sum = site->stack == STACK_TRUNCATED ? &truncated : &missing;

        if (site->stack != STACK_COMPLETE && count != 0 &&
            (site->kind == SITE_MALLOC || !limit->key->is_malloc) &&
            !has_stack_rule(judge->config, site->category))
            *sum += MIN(MAX(count, 1), INT64_MAX - *sum);
    }
    if (missing)
        return arena_printf(judge->arena,
                            "its rules could not be applied to %" PRId64 " allocations that lack a "
                            "full stack; build with unwind tables or frame pointers",
                            missing);
    if (truncated)
        return arena_printf(judge->arena,
                            "its rules could not be applied to %" PRId64
                            " allocations whose stacks "
                            "were cut; raise --depth",
                            truncated);
    return NULL;
}

static const char *doubt_of_losses(const struct judge *judge, const struct report *process)
{
    const char *causes = NULL;

    for (size_t i = 0; i < MIN(process->losses.count, 8); i++)
        causes = arena_printf(judge->arena, "%s%s%s: %" PRId64, causes ? causes : " (",
                              causes ? ", " : "", process->losses.items[i].cause,
                              process->losses.items[i].count);
    return arena_printf(judge->arena, "events were lost%s%s", causes ? causes : "",
                        causes ? ")" : "");
}

static bool is_declared(const struct config *config, const struct unseen_heap *heap)
{
    vec_for_each (pattern, &config->own_pools) {
        if (fnmatch(*pattern, heap->name, 0) == 0)
            return true;
    }
    return false;
}

static const char *doubt_of_allocators(const struct judge *judge, const struct report *process)
{
    const struct outside_malloc *outside = process->outside_malloc;
    size_t unseen = outside ? outside->unseen_heap_count : 0;

    if (!process->target.allocator)
        return "no known allocator was found, so allocations may have gone unseen";
    if (!(unseen ? outside->known_allocators_traced : process->target.allocator_traced))
        return "an allocator was not traced, so allocations may have gone unseen; the report's "
               "warnings say which";
    for (size_t i = 0; i < unseen; i++) {
        const struct unseen_heap *heap = &outside->unseen_heaps[i];

        if (!is_declared(judge->config, heap))
            return arena_printf(judge->arena,
                                "allocations may have gone unseen: %s; keep that allocator's "
                                "symbols, or limit resident_peak instead, or if it is no malloc, "
                                "write 'own_pools = %s' under [total]",
                                heap->text, heap->name);
    }
    return NULL;
}

static const char *doubt_of_run(const struct judge *judge, const struct limit *limit,
                                const struct report *process)
{
    const struct report_target *target = &process->target;
    /* The kernel measures the totals of mapped and resident memory, whoever allocates it. */
    bool needs_calls = limit->key->is_malloc || limit->category;

    if (process->estimated)
        return "the figures are estimates; track with --mode exact";
    if (!process->complete)
        return doubt_of_losses(judge, process);
    if (needs_calls && strcmp(process->mode, "maps") == 0)
        return "--mode maps does not trace the allocator; track with --mode exact";

    const char *doubt = needs_calls ? doubt_of_allocators(judge, process) : NULL;

    if (doubt)
        return doubt;
    if (target->from_start && !target->exited)
        return "the process was still running, so the rest of its run was not seen";
    return NULL;
}

static struct reading read_figure(const struct judge *judge, const struct limit *limit,
                                  const struct report *process)
{
    struct reading reading = {process, .ignored = ignored_amount(judge->config, limit, process)};
    struct usage usage = process->total;

    if (limit->category) {
        const struct category *category = report_find_category(process, limit->category);

        usage = category ? category->usage : usage_of_absent_category(process);
    }
    reading.estimated = process->estimated && (limit->key->is_malloc || limit->category);
    reading.value = figure_subtract(limit_figure(limit, &usage), reading.ignored);
    if (reading.value < 0)
        reading.value = FIGURE_UNKNOWN;
    reading.doubt = doubt_of_run(judge, limit, process);
    if (!reading.doubt && reading.value == FIGURE_UNKNOWN)
        reading.doubt = "the figure is not known";
    if (!reading.doubt)
        reading.doubt = doubt_of_stacks(judge, limit, process);
    return reading;
}

/* Of the baseline's runs of this program, those with the same command line come first, and then
 * the one that allows most. */
static struct reading read_baseline(const struct judge *judge, const struct limit *limit,
                                    const struct report *process)
{
    struct reading best = {.value = FIGURE_UNKNOWN};
    bool has_twin = false;

    vec_for_each (old, &judge->baselines) {
        has_twin |= !strcmp((*old)->target.program, process->target.program) &&
                    !strcmp((*old)->target.command, process->target.command);
    }
    vec_for_each (old, &judge->baselines) {
        if (strcmp((*old)->target.program, process->target.program) != 0 ||
            (has_twin && strcmp((*old)->target.command, process->target.command) != 0))
            continue;

        struct reading reading = read_figure(judge, limit, *old);

        if (!best.process || (reading.doubt && !best.doubt) ||
            (!best.doubt && reading.value > best.value))
            best = reading;
    }
    if (!best.process)
        best.doubt =
            arena_printf(judge->arena, "the baseline has no program named %s; save a new one",
                         process->target.program);
    else if (best.doubt)
        best.doubt = arena_printf(judge->arena, "in the baseline, %s", best.doubt);
    return best;
}

static int64_t allowance(const struct limit *limit, int64_t baseline)
{
    __int128 share = (__int128)baseline * limit->millionths / 1000000;
    __int128 allowed = baseline + MAX(share, limit->amount);

    return (int64_t)MIN(allowed, INT64_MAX);
}

static struct check_item judge_limit(const struct judge *judge, const struct limit *limit,
                                     const struct report *process)
{
    struct reading now = read_figure(judge, limit, process), old = {.value = FIGURE_UNKNOWN};
    struct check_item item = {
        .pid = process->target.pid,
        .program = process->target.program,
        .category = arena_strdup(judge->arena, limit->category),
        .key = limit->key->name,
        .limit = arena_strdup(judge->arena, limit->text),
        .unit = limit->key->is_count ? "count" : "bytes",
        .line = limit->line,
        .actual = now.value,
        .allowed = limit->amount,
        .ignored = now.ignored,
        .estimated = now.estimated,
        .peak_at_ms = FIGURE_UNKNOWN,
        .outside_malloc_bytes =
            process->outside_malloc ? process->outside_malloc->grown_bytes : FIGURE_UNKNOWN,
    };

    if (limit->is_growth) {
        old = read_baseline(judge, limit, process);
        item.allowed = old.doubt ? FIGURE_UNKNOWN : allowance(limit, old.value);
    }
    item.baseline = old.value;
    item.baseline_estimated = old.estimated;
    item.reason = now.doubt ? now.doubt : old.doubt;
    /* What was seen of a run is enough to fail it; an estimate is not. */
    if (item.allowed != FIGURE_UNKNOWN && item.actual > item.allowed && !process->estimated) {
        item.status = CHECK_FAIL;
        find_culprits(judge->config, limit, process, old.process, &item, judge->arena);
    } else {
        item.status = item.reason ? CHECK_INCONCLUSIVE : CHECK_PASS;
    }
    return item;
}

const struct check_result *config_check(const struct config *config, struct report *report,
                                        const struct report *baseline)
{
    struct judge judge = {config, report_processes(baseline), &report->arena};
    struct process_list processes = report_processes(report);
    struct check_result *result = arena_alloc(judge.arena, 1, sizeof(*result));
    VEC(struct check_item) items = {0};

    vec_for_each (process, &processes) {
        if (!config_selects(config, *process))
            continue;
        vec_for_each (limit, &config->limits)
            vec_push(&items, judge_limit(&judge, limit, *process));
    }
    result->outside_malloc_bytes = FIGURE_UNKNOWN;
    vec_for_each (item, &items) {
        result->outside_malloc_bytes =
            MAX(result->outside_malloc_bytes, item->outside_malloc_bytes);
        /* What the run as a whole lost may have been a child that the limits apply to. */
        if (item->status == CHECK_PASS && !report->complete) {
            item->status = CHECK_INCONCLUSIVE;
            item->reason = doubt_of_losses(&judge, report);
        }
        result->status = MAX(result->status, item->status);
    }
    if (items.count == 0)
        result->status = CHECK_INCONCLUSIVE;
    result->items = arena_copy(judge.arena, items.items, items.count * sizeof(*items.items));
    result->item_count = items.count;
    vec_free(&items);
    vec_free(&processes);
    vec_free(&judge.baselines);
    return result;
}
