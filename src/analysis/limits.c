/* The figures that can be limited, and when one of them cannot be trusted. */
#include "gate/reading.h"
#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/outside_malloc.h"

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
    KEY("malloc_lost", malloc.lost_bytes, lost_bytes, .is_malloc = true, .is_live = true,
        .is_lost = true),
    KEY("malloc_lost_count", malloc.lost_count, lost_count, .is_malloc = true, .is_live = true,
        .is_lost = true, .is_count = true),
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
    struct arena *arena;
};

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
        int64_t count = limit->key->is_lost   ? site->lost_count
                        : limit->key->is_live ? site->live_count
                                              : site->allocated_count;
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

const char *doubt_of_losses(const struct report *process, struct arena *arena)
{
    const char *causes = NULL;

    for (size_t i = 0; i < MIN(process->losses.count, 8); i++)
        causes = arena_printf(arena, "%s%s%s: %" PRId64, causes ? causes : " (", causes ? ", " : "",
                              process->losses.items[i].cause, process->losses.items[i].count);
    return arena_printf(arena, "events were lost%s%s", causes ? causes : "", causes ? ")" : "");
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

static const char *doubt_of_exit(const struct report *process)
{
    if (!process->target.from_start)
        return "lost blocks are looked for at the exit of a launched command; for a running "
               "process, use `nmtbpf inspect`";
    if (process->target.signal != FIGURE_UNKNOWN)
        return "a signal ended the process, so its lost blocks are not known";
    if (process->total.malloc.lost_count == FIGURE_UNKNOWN)
        return "its lost blocks were not looked for: give --config with this limit while tracking, "
               "and see the report's warnings";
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
        return doubt_of_losses(process, judge->arena);
    if (needs_calls && strcmp(process->mode, "maps") == 0)
        return "--mode maps does not trace the allocator; track with --mode exact";

    const char *doubt = needs_calls ? doubt_of_allocators(judge, process) : NULL;

    if (doubt)
        return doubt;
    if (target->from_start && !target->exited)
        return "the process was still running, so the rest of its run was not seen";
    return limit->key->is_lost ? doubt_of_exit(process) : NULL;
}

struct reading read_figure(struct exclusions *exclusions, const struct limit *limit,
                           const struct report *process, struct arena *arena)
{
    const struct judge *judge = &(struct judge){exclusions->config, arena};
    struct reading reading = {process, .ignored = excluded_amount(exclusions, limit, process)};
    struct usage usage = process->total;

    if (limit->category) {
        const struct category *category = report_find_category(process, limit->category);

        usage = category ? category->usage : usage_of_absent_category(process);
    }
    reading.estimated = process->estimated && (limit->key->is_malloc || limit->category);
    reading.value = figure_subtract(limit_figure(limit, &usage), reading.ignored);
    if (reading.value < 0)
        reading.value = FIGURE_UNKNOWN;
    else
        reading.untried = MIN(untried_amount(exclusions, limit, process), reading.value);
    reading.doubt = doubt_of_run(judge, limit, process);
    if (!reading.doubt && reading.value == FIGURE_UNKNOWN)
        reading.doubt = "the figure is not known";
    if (!reading.doubt)
        reading.doubt = doubt_of_stacks(judge, limit, process);
    return reading;
}

const char *doubt_of_pointers(const struct limit *limit, const struct report *process, int64_t room,
                              struct arena *arena)
{
    const struct unreachable_objects *lost =
        process->objects ? &process->objects->unreachable : NULL;

    if (!limit->key->is_lost || !lost ||
        (limit->key->is_count ? lost->uncertain_count : lost->uncertain_bytes) <= room)
        return NULL;
    return arena_printf(arena, "%s more, in %" PRId64 " block%s, may be lost: %s",
                        size_text(lost->uncertain_bytes).text, lost->uncertain_count,
                        lost->uncertain_count == 1 ? "" : "s",
                        lost->note ?: "their pointers may be hidden");
}
