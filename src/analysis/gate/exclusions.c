#include "exclusions.h"

#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/site_figures.h"
#include "nmtbpf/symbolize/symbolize.h"

#include <fnmatch.h>

void exclusions_release(struct exclusions *exclusions)
{
    table_release(&exclusions->matches);
    free(exclusions->hidden);
}

static const struct suppression *match_name(struct exclusions *exclusions, enum rule_kind kind,
                                            const char *name)
{
    uint64_t key = hash_text(kind, name);
    void *match = name ? table_get(&exclusions->matches, key) : exclusions;

    if (match)
        return match == exclusions ? NULL : match;
    vec_for_each (entry, &exclusions->config->suppressions) {
        if (!match && entry->kind == kind &&
            (kind == RULE_FUNCTION ? function_matches(entry->pattern, name)
                                   : fnmatch(entry->pattern, name, 0) == 0))
            match = entry;
    }
    table_put(&exclusions->matches, key, match ?: exclusions);
    return match;
}

/* The innermost frame that matches decides. Every thread starts in the C library, so that counts
 * only where it made the call itself. */
static const struct suppression *find_suppression(struct exclusions *exclusions,
                                                  const struct site *site)
{
    const struct suppression *match = NULL;
    bool has_left_runtime = false;

    for (size_t i = 0; exclusions->config->suppressions.count && !match && i < site->frame_count;
         i++) {
        const struct frame *frame = site->frames[i];
        bool is_runtime = module_is_runtime(frame->module);

        has_left_runtime |= !is_runtime;
        match = match_name(exclusions, RULE_FUNCTION, frame->function);
        if (!match && !(is_runtime && has_left_runtime))
            match = match_name(exclusions, RULE_MODULE, frame->module);
    }
    return match;
}

static bool excludes_category(const struct config *config, const struct limit *limit,
                              const char *category)
{
    vec_for_each (ignored, &config->ignored) {
        if (!limit->category && strcmp(*ignored, category) == 0)
            return true;
    }
    return false;
}

bool excludes_site(struct exclusions *exclusions, const struct limit *limit,
                   const struct site *site)
{
    return limit->key->is_live &&
           (excludes_category(exclusions->config, limit, site->category) ||
            site_is_runtime_owned(site) || find_suppression(exclusions, site));
}

static int64_t left_at(const struct site *site, bool only_lost, bool as_count)
{
    if (only_lost)
        return as_count ? site->lost_count : site->lost_bytes;
    return as_count ? site->live_count : site->live_bytes;
}

int64_t excluded_amount(struct exclusions *exclusions, const struct limit *limit,
                        const struct report *process)
{
    int64_t sum = 0;

    if (!limit->key->is_live)
        return 0;
    vec_for_each (category, &process->categories) {
        int64_t figure = limit_figure(limit, &category->usage);

        if (figure > 0 && excludes_category(exclusions->config, limit, category->name))
            sum = figure_add(sum, figure);
    }
    vec_for_each (site, &process->sites) {
        int64_t figure = left_at(site, limit->key->is_lost, limit->key->is_count);

        if (figure > 0 && site->kind == SITE_MALLOC &&
            (!limit->category || strcmp(site->category, limit->category) == 0) &&
            !excludes_category(exclusions->config, limit, site->category) &&
            excludes_site(exclusions, limit, site))
            sum = figure_add(sum, figure);
    }
    return sum;
}

int64_t untried_amount(struct exclusions *exclusions, const struct limit *limit,
                       const struct report *process)
{
    int64_t sum = 0;

    if (!limit->key->is_live || !exclusions->config->suppressions.count)
        return 0;
    vec_for_each (site, &process->sites) {
        int64_t figure = left_at(site, limit->key->is_lost, limit->key->is_count);

        if (site_is_remainder(site) && figure > 0 && site->kind == SITE_MALLOC &&
            (!limit->category || strcmp(site->category, limit->category) == 0) &&
            !excludes_site(exclusions, limit, site))
            sum += MIN(figure, INT64_MAX - sum);
    }
    return sum;
}

void exclusions_count(struct exclusions *exclusions, const struct report *process, bool only_lost)
{
    const struct config *config = exclusions->config;

    if (!config->suppressions.count)
        return;

    AUTO_FREE bool *is_used = mem_alloc(config->suppressions.count, sizeof(*is_used));

    if (!exclusions->hidden)
        exclusions->hidden = mem_alloc(config->suppressions.count, sizeof(*exclusions->hidden));
    vec_for_each (site, &process->sites) {
        bool counts = site->kind == SITE_MALLOC && left_at(site, only_lost, true) > 0;
        const struct suppression *match = counts ? find_suppression(exclusions, site) : NULL;

        if (!match || site_is_runtime_owned(site))
            continue;

        size_t index = match - config->suppressions.items;
        struct check_suppression *hidden = &exclusions->hidden[index];

        hidden->bytes = figure_add(hidden->bytes, left_at(site, only_lost, false));
        hidden->count = figure_add(hidden->count, left_at(site, only_lost, true));
        hidden->process_count += !is_used[index];
        is_used[index] = true;
    }
}

const struct check_suppression *exclusions_counted(const struct exclusions *exclusions,
                                                   struct arena *arena)
{
    const struct config *config = exclusions->config;
    struct check_suppression *all = arena_alloc(arena, config->suppressions.count, sizeof(*all));

    for (size_t i = 0; i < config->suppressions.count; i++) {
        const struct suppression *entry = &config->suppressions.items[i];

        if (exclusions->hidden)
            all[i] = exclusions->hidden[i];
        all[i].key = rule_kinds[entry->kind].name;
        all[i].pattern = arena_strdup(arena, entry->pattern);
        all[i].line = entry->line;
    }
    return all;
}
