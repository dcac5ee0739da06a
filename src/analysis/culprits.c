#include "culprits.h"

#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/peak.h"

#define MAX_CULPRITS 5
#define MAX_CALLERS 3

bool limit_ignores_category(const struct config *config, const struct limit *limit,
                            const char *category)
{
    if (!limit->key->is_live || limit->category)
        return false;
    vec_for_each (ignored, &config->ignored) {
        if (strcmp(*ignored, category) == 0)
            return true;
    }
    return false;
}

bool limit_ignores_site(const struct config *config, const struct limit *limit,
                        const struct site *site)
{
    return limit_ignores_category(config, limit, site->category) ||
           (limit->key->is_live && site_is_runtime_owned(site));
}

/* The few that grew most, in order. */
struct ranking {
    struct entry {
        struct check_culprit culprit;
        int64_t growth;
        const struct site *site;
    } entries[MAX_CULPRITS + 1];
    size_t count;
};

static void rank(struct ranking *ranking, const char *category, const struct site *site,
                 int64_t before, int64_t after)
{
    struct entry entry = {{category, NULL, after, before}, figure_subtract(after, before), site};
    size_t place = ranking->count;

    if (entry.growth <= 0)
        return;
    for (; place > 0 && ranking->entries[place - 1].growth < entry.growth; place--)
        ranking->entries[place] = ranking->entries[place - 1];
    ranking->entries[place] = entry;
    ranking->count = MIN(ranking->count + 1, MAX_CULPRITS);
}

const char *describe_site(const struct site *site, struct arena *arena)
{
    size_t first = site_responsible_frame(site);

    if (site->frame_count == 0)
        return "(no stack)";

    const struct frame *frame = site->frames[first];
    const char *text = arena_strdup(arena, frame_text(frame).text);

    if (frame->file && frame->line)
        text = arena_printf(arena, "%s (%s:%u)", text, basename(frame->file), frame->line);
    for (size_t i = first + 1; i < MIN(site->frame_count, first + 1 + MAX_CALLERS); i++) {
        if (frame->function && strcmp(frame->function, "main") == 0)
            break;
        frame = site->frames[i];
        text = arena_printf(arena, "%s < %s", text, frame_text(frame).text);
    }
    return text;
}

static const struct check_culprit *keep(const struct ranking *ranking, bool has_baseline,
                                        struct arena *arena)
{
    struct check_culprit *culprits = arena_alloc(arena, ranking->count, sizeof(*culprits));

    for (size_t i = 0; i < ranking->count; i++) {
        culprits[i] = ranking->entries[i].culprit;
        culprits[i].category = arena_strdup(arena, culprits[i].category);
        if (ranking->entries[i].site)
            culprits[i].where = describe_site(ranking->entries[i].site, arena);
        if (!has_baseline)
            culprits[i].baseline = FIGURE_UNKNOWN;
    }
    return culprits;
}

/* Whether the limited figure was reached at the total's peak. A category may have had its own at
 * another time, of which sites know nothing. */
static bool is_reached_at_peak(const struct limit *limit, const struct report *process)
{
    const struct category *category =
        limit->category ? report_find_category(process, limit->category) : NULL;
    int64_t held = 0;

    if (limit->key->usage_offset != offsetof(struct usage, malloc.peak_bytes) ||
        !report_has_peak(process))
        return false;
    vec_for_each (site, &process->sites) {
        if (category && site->kind == SITE_MALLOC && strcmp(site->category, category->name) == 0)
            held = figure_add(held, site->at_peak_bytes);
    }
    return !category || held == category->usage.malloc.peak_bytes;
}

static int64_t site_figure(const struct limit *limit, bool at_peak,
                           const struct site_figures *figures)
{
    if (at_peak)
        return figures->at_peak_bytes;
    return *(const int64_t *)((const char *)figures + limit->key->site_offset);
}

void find_culprits(const struct config *config, const struct limit *limit,
                   const struct report *process, const struct report *baseline,
                   struct check_item *item, struct arena *arena)
{
    struct ranking categories = {0}, sites = {0};
    bool at_peak =
        is_reached_at_peak(limit, process) && (!baseline || is_reached_at_peak(limit, baseline));
    struct report_diff diff;

    report_diff_init(&diff, baseline, process);
    vec_for_each (change, &diff.categories) {
        /* A category's live figure includes what the runtime keeps, and so would mislead. */
        if (!limit->category && !limit->key->is_live)
            rank(&categories, change->name, NULL, limit_figure(limit, &change->before),
                 limit_figure(limit, &change->after));
    }
    vec_for_each (change, &diff.sites) {
        const struct site *site = change->site;
        int64_t after = site_figure(limit, at_peak, &change->after);

        if (after > 0 && (site->kind == SITE_MALLOC || !limit->key->is_malloc) &&
            (!limit->category || strcmp(site->category, limit->category) == 0) &&
            !limit_ignores_site(config, limit, site))
            rank(&sites, site->category, site, site_figure(limit, at_peak, &change->before), after);
    }
    item->categories = keep(&categories, baseline, arena);
    item->category_count = categories.count;
    item->sites = keep(&sites, baseline, arena);
    item->site_count = sites.count;
    item->site_figure = at_peak ? "at_peak_bytes" : limit->key->site_figure;
    if (at_peak)
        item->peak_at_ms = process->total.malloc.peak_at_ms;
    report_diff_release(&diff);
}
