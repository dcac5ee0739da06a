#include "culprits.h"

#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/peak.h"

#define MAX_CULPRITS 5
#define MAX_CALLERS 3
/* Code without names can put any number of sites under one change. */
#define MAX_COMPARED_SITES 64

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
    if (site->frame_count == 0)
        return arena_printf(arena, "(%s)", site_stackless_name(site));
    return describe_site_from(site, site_responsible_frame(site), arena);
}

const char *describe_site_from(const struct site *site, size_t first, struct arena *arena)
{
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

struct blame blame_for(struct exclusions *exclusions, const struct limit *limit,
                       const struct report_diff *diff)
{
    return (struct blame){exclusions, limit, diff,
                          is_reached_at_peak(limit, diff->after) &&
                              (!diff->before || is_reached_at_peak(limit, diff->before))};
}

bool blames(const struct blame *blame, const struct site *site)
{
    const struct limit *limit = blame->limit;

    return (site->kind == SITE_MALLOC || !limit->key->is_malloc) &&
           (!limit->category || strcmp(site->category, limit->category) == 0) &&
           !excludes_site(blame->exclusions, limit, site);
}

int64_t blame_figure(const struct blame *blame, const struct site_figures *figures)
{
    if (blame->at_peak)
        return figures->at_peak_bytes;
    return *(const int64_t *)((const char *)figures + blame->limit->key->site_offset);
}

const char *blame_figure_name(const struct blame *blame)
{
    return blame->at_peak ? "at_peak_bytes" : blame->limit->key->site_figure;
}

/* One function may allocate on several lines, which have moved. Those that have the figure of an
 * old one are taken for that, and the largest of the rest has grown. */
const struct site *blame_grown_site(const struct blame *blame, const struct site_change *change)
{
    const struct site_member *members[MAX_COMPARED_SITES], *best = NULL;
    int64_t figures[MAX_COMPARED_SITES], most = 0;
    size_t count = 0;

    for (const struct site_member *member = change->members; member && count < MAX_COMPARED_SITES;
         member = member->next) {
        struct site_figures own = site_figures_of(member->site);

        figures[count] = blame_figure(blame, &own);
        members[count++] = member;
    }
    for (size_t old = 0; old < count; old++) {
        for (size_t i = 0; !members[old]->is_after && i < count; i++) {
            if (members[i]->is_after && figures[i] == figures[old]) {
                figures[i] = 0;
                break;
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (members[i]->is_after && figures[i] > most) {
            most = figures[i];
            best = members[i];
        }
    }
    return best && best->site->frame_count ? best->site : change->site;
}

void find_culprits(const struct blame *blame, struct check_item *item, struct arena *arena)
{
    const struct limit *limit = blame->limit;
    const struct report_diff *diff = blame->diff;
    struct ranking categories = {0}, sites = {0};

    vec_for_each (change, &diff->categories) {
        /* A category's live figure includes what the runtime keeps, and so would mislead. */
        if (!limit->category && !limit->key->is_live)
            rank(&categories, change->name, NULL, limit_figure(limit, &change->before),
                 limit_figure(limit, &change->after));
    }
    vec_for_each (change, &diff->sites) {
        int64_t before = blame_figure(blame, &change->before);
        int64_t after = blame_figure(blame, &change->after);

        if (after > MAX(before, 0) && blames(blame, change->site))
            rank(&sites, change->site->category, blame_grown_site(blame, change), before, after);
    }
    item->categories = keep(&categories, diff->before, arena);
    item->category_count = categories.count;
    item->sites = keep(&sites, diff->before, arena);
    item->site_count = sites.count;
    item->site_figure = blame_figure_name(blame);
    if (blame->at_peak)
        item->peak_at_ms = diff->after->total.malloc.peak_at_ms;
}
