/* Sites that a diff takes for one lose their stacks together or not at all, so a diff knows every
 * figure that a folded report lists to be whole. Within such a group, small sites whose stacks have
 * the same names become one, which no diff or suppression can tell from them. */
#include "nmtbpf/analysis/small_sites.h"

#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/model/site_indexes.h"

#include <math.h>

#define SITE_ROOM 2     /* a site's own figures, in frames */
#define LEAST_ROOM 2000 /* for each process, however many there are */
#define LEAST_SHARE 1e-12
#define KEPT_SHARE 0.01
#define BISECTIONS 20

struct candidate {
    double share, group_share; /* the highest of any figure; infinite if it must stay */
    const struct site_change *group;
    uint64_t names;         /* a hash of its stack without lines; 0 if it is alone in its group */
    bool is_least_of_names; /* so that it is folded if any of those is */
    int64_t place;          /* among the folded report's sites */
};

struct folder {
    const struct report *whole;
    struct report *folded;
    struct candidate *candidates; /* one for each site */
    struct table rows;     /* by a hash of what their sites have in common: a place, plus 1 */
    struct table lineless; /* frames, by the address of the original */
};

static void *own_copy(struct folder *folder, const void *items, size_t size)
{
    return size ? arena_copy(&folder->folded->arena, items, size) : NULL;
}

static void keep_site(void *context, int64_t *site)
{
    struct folder *folder = context;

    if ((uint64_t)*site < folder->whole->sites.count)
        folder->candidates[*site].share = INFINITY;
}

static void follow_site(void *context, int64_t *site)
{
    struct folder *folder = context;

    if ((uint64_t)*site < folder->whole->sites.count)
        *site = folder->candidates[*site].place;
}

static double share_of(const struct site_figures *figures, const double *totals)
{
    double share = 0;

    for (size_t i = 0; i < SITE_FIGURE_COUNT; i++)
        share = MAX(share, (double)figure_magnitude(figures->all[i]) / MAX(totals[i], 1));
    return share;
}

static uint64_t hash_names(const struct site_change *group, const struct site *site)
{
    uint64_t hash = hash_bytes(site->stack, &group, sizeof(void *));

    for (size_t i = 0; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];
        uint64_t place[] = {frame->inlined, frame->function ? 0 : frame->offset};

        hash = hash_text(hash_text(hash_text(hash, frame->function), frame->module), frame->file);
        hash = hash_bytes(hash, place, sizeof(place));
    }
    return hash;
}

static void weigh_group(struct folder *folder, const struct site_change *group,
                        const double *totals, struct table *least)
{
    const struct site *sites = folder->whole->sites.items;
    bool must_stay = !group->site->frame_count || group->site->kind == SITE_OTHER;
    double group_share = share_of(&group->after, totals);

    for (const struct site_member *member = group->members; member; member = member->next) {
        struct candidate *each = &folder->candidates[member->site - sites];
        struct site_figures figures = site_figures_of(member->site);

        each->group = group;
        each->share = must_stay ? INFINITY : MAX(each->share, share_of(&figures, totals));
        group_share = MAX(group_share, each->share);
        if (!group->members->next)
            break;
        each->names = hash_names(group, member->site);

        const struct candidate *other = table_get(least, each->names);

        if (!other || each->share < other->share)
            table_put(least, each->names, each);
    }
    for (const struct site_member *member = group->members; member; member = member->next) {
        struct candidate *each = &folder->candidates[member->site - sites];

        each->group_share = group_share;
        each->is_least_of_names = each->names && table_get(least, each->names) == each;
    }
}

static void weigh(struct folder *folder, const struct report_diff *groups)
{
    double totals[SITE_OTHER + 1][SITE_FIGURE_COUNT] = {0};
    struct table least = {0};

    vec_for_each (site, &folder->whole->sites) {
        struct site_figures figures = site_figures_of(site);

        for (size_t i = 0; i < SITE_FIGURE_COUNT; i++)
            totals[site->kind][i] += (double)figure_magnitude(figures.all[i]);
    }
    report_visit_site_indexes(folder->folded, keep_site, folder);
    vec_for_each (group, &groups->sites)
        weigh_group(folder, group, totals[group->site->kind], &least);
    table_release(&least);
}

/* The lowest share that a site can be asked to have, for all that stay to fit. Those that must stay
 * take none of the room, or a finding with thousands would crowd out what held the peak. */
static double find_threshold(const struct folder *folder, size_t room)
{
    double low = LEAST_SHARE, high = KEPT_SHARE;

    for (int step = 0; step < BISECTIONS; step++) {
        double middle = sqrt(low * high);
        size_t needed = 0;

        for (size_t i = 0; i < folder->whole->sites.count; i++) {
            const struct candidate *each = &folder->candidates[i];
            bool is_row = each->is_least_of_names && each->group_share >= middle;

            if (each->share >= middle ? isfinite(each->share)
                                      : is_row && isfinite(each->group_share))
                needed += SITE_ROOM + folder->whole->sites.items[i].frame_count;
        }
        *(needed > room ? &low : &high) = middle;
    }
    return high;
}

static const struct frame *without_line(struct folder *folder, const struct frame *frame)
{
    struct frame *copy = table_get(&folder->lineless, (uintptr_t)frame);

    if (!copy) {
        copy = own_copy(folder, frame, sizeof(*frame));
        copy->line = 0;
        copy->offset = copy->function ? 0 : copy->offset;
        table_put(&folder->lineless, (uintptr_t)frame, copy);
        table_put(&folder->lineless, (uintptr_t)copy, copy);
    }
    return copy;
}

static void add_figures(struct site *row, const struct site *site)
{
    double own = (double)MAX(row->live_count, 0), more = (double)MAX(site->live_count, 0);

    if (more > 0 && (own == 0 || site->mean_age_ms < 0))
        row->mean_age_ms = site->mean_age_ms;
    else if (more > 0 && row->mean_age_ms >= 0)
        row->mean_age_ms +=
            (int64_t)((double)(site->mean_age_ms - row->mean_age_ms) * (more / (own + more)));
#define ADD(member) (row->member = figure_add(row->member, site->member))
    ADD(live_bytes), ADD(live_count), ADD(allocated_bytes), ADD(allocated_count);
    ADD(resident_bytes), ADD(at_peak_bytes), ADD(lost_bytes), ADD(lost_count);
    ADD(live_margin_bytes), ADD(resident_margin_bytes), ADD(ended_bytes), ADD(ended_count);
    row->process_count = MAX(row->process_count, site->process_count);
}

/* Adds the site to the row of that key. The first site of a row with frames stays as it is. */
static void add_to_row(struct folder *folder, uint64_t key, const struct site *site,
                       const struct site_change *lost_group)
{
    struct report *report = folder->folded;
    size_t place = (size_t)table_get(&folder->rows, key);

    if (!place) {
        vec_push(&report->sites, *site);
        table_put(&folder->rows, key, (void *)report->sites.count);
    }

    struct site *row = place ? &report->sites.items[place - 1] : vec_last(&report->sites);

    if (!place && !lost_group)
        return;
    if (!row->folded) {
        struct folded_sites first = {.count = 1, .kept_by_runtime = site_is_runtime_owned(site)};

        row->folded = own_copy(folder, &first, sizeof(first));
        row->frame_count = lost_group ? 0 : row->frame_count;
        row->frames = own_copy(folder, row->frames, row->frame_count * sizeof(*row->frames));
    }

    struct folded_sites *folded = (struct folded_sites *)row->folded;
    const struct frame **frames = (const struct frame **)row->frames;

    for (size_t i = 0; lost_group && i < SITE_FIGURE_COUNT; i++)
        folded->most.all[i] = MAX(folded->most.all[i], lost_group->after.all[i]);
    if (!place)
        return;
    for (size_t i = 0; i < MIN(row->frame_count, site->frame_count); i++) {
        if (frames[i]->line != site->frames[i]->line ||
            frames[i]->offset != site->frames[i]->offset)
            frames[i] = without_line(folder, frames[i]);
    }
    folded->count++;
    add_figures(row, site);
}

static void fold_sites(struct folder *folder, double threshold)
{
    struct report *report = folder->folded;

    report->sites.count = 0;
    vec_for_each (site, &folder->whole->sites) {
        struct candidate *each = &folder->candidates[site - folder->whole->sites.items];

        if (each->group_share < threshold) {
            uint64_t traits = site->stack << 3 | site->kind << 1 | each->group->kept_by_runtime;

            add_to_row(folder, hash_text(traits, site->category), site, each->group);
        } else if (each->share < threshold && each->names) {
            add_to_row(folder, each->names, site, NULL);
        } else {
            each->place = (int64_t)report->sites.count;
            vec_push(&report->sites, *site);
        }
    }
    report_visit_site_indexes(folder->folded, follow_site, folder);
}

static void say_so(struct report *told, const struct report *folded, const char *whose)
{
    int64_t sites = 0, rows = 0;

    vec_for_each (site, &folded->sites) {
        rows += site->folded != NULL;
        sites = figure_add(sites, site->folded ? site->folded->count : 0);
    }
    if (rows)
        report_warn(
            told,
            "%lld small sites%s are folded into %lld row%s that keep%s their totals; a plain "
            "--json file lists every site at the end of a run",
            (long long)sites, whose, (long long)rows, rows == 1 ? "" : "s", rows == 1 ? "s" : "");
}

static size_t room_needed(const struct report *process)
{
    size_t room = 0;

    vec_for_each (site, &process->sites)
        room += SITE_ROOM + site->frame_count;
    return room;
}

/* True if `copy`, which has the sites of `whole`, no longer does. */
static bool fold_process(struct report *copy, const struct report *whole, size_t room)
{
    if (room_needed(whole) <= room || report_is_folded(whole))
        return false;

    AUTO_FREE struct candidate *candidates = mem_alloc(whole->sites.count, sizeof(*candidates));
    struct folder folder = {.whole = whole, .folded = copy, .candidates = candidates};
    struct report_diff groups;

    report_diff_init(&groups, NULL, whole);
    weigh(&folder, &groups);
    fold_sites(&folder, find_threshold(&folder, room));
    report_diff_release(&groups);
    table_release(&folder.rows);
    table_release(&folder.lineless);
    return true;
}

/* The room for each process. What the small ones leave goes to the large. */
static size_t room_of_each(const struct report *report, size_t room)
{
    struct process_list processes = report_processes(report);
    AUTO_FREE size_t *needs = mem_alloc(processes.count, sizeof(*needs));
    size_t low = LEAST_ROOM, high = MAX(room, low);

    for (size_t i = 0; i < processes.count; i++)
        needs[i] = room_needed(processes.items[i]);
    while (low < high) {
        size_t middle = high - (high - low) / 2, taken = 0;

        for (size_t i = 0; i < processes.count; i++)
            taken += MIN(needs[i], middle);
        if (taken > room)
            high = middle - 1;
        else
            low = middle;
    }
    vec_free(&processes);
    return low;
}

static struct report *fold_tree(const struct report *report, size_t each, size_t room)
{
    struct report *copy = report_copy(report, NULL);

    memset(&copy->children, 0, sizeof(copy->children));
    vec_for_each (child, &report->children)
        vec_push(&copy->children, fold_tree(*child, each, each));
    if (fold_process(copy, report, each))
        say_so(copy, copy, "");
    if (report->family) {
        copy->family = report_copy(report->family, NULL);
        if (fold_process(copy->family, report->family, room))
            say_so(copy, copy->family, " of the whole family");
    }
    if (report->baseline)
        copy->baseline = report_fold(report->baseline, room);
    return copy;
}

struct report *report_fold(const struct report *report, size_t room)
{
    room /= 1 + (report->family != NULL) + (report->baseline != NULL);
    return fold_tree(report, room_of_each(report, room), MAX(room, LEAST_ROOM));
}
