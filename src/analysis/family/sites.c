#include "sites.h"

#include "../site_trends.h"
#include "nmtbpf/base/shared.h"
#include "nmtbpf/model/figure.h"

/* Further stacks are summed in one site for each category, with no frames. */
#define MOST_SITES 50000
#define MOST_MODULES 4096

struct joined_sites {
    struct shared shared;
    joined_site_list list;
    struct table by_key, frames, modules;
    struct string_pool strings; /* its arena has all the rest too */
    uint64_t visits;
};

static void destroy(void *self)
{
    struct joined_sites *all = self;

    vec_free(&all->list);
    table_release(&all->by_key);
    table_release(&all->frames);
    table_release(&all->modules);
    pool_release(&all->strings);
    free(all);
}

struct joined_sites *joined_sites_create(void)
{
    struct joined_sites *all = mem_alloc(1, sizeof(*all));

    all->shared = SHARED(destroy);
    return all;
}

const char *joined_text(struct joined_sites *all, const char *text)
{
    return pool_intern(&all->strings, text);
}

/* Named code outside any file lies at another address in each process. */
static uint64_t hash_frame(const struct frame *frame)
{
    const uint64_t place[] = {frame->function && !frame->module ? 0 : frame->offset, frame->line};
    uint64_t names = hash_text(hash_text(0, frame->module), frame->function);

    return hash_bytes(place[0] ? names : hash_text(names, frame->file), place, sizeof(place));
}

const struct frame *joined_frame(struct joined_sites *all, const struct frame *frame)
{
    if (!frame)
        return NULL;

    uint64_t key = hash_frame(frame);
    struct frame *copy = table_get(&all->frames, key);

    if (!copy) {
        copy = arena_copy(&all->strings.arena, frame, sizeof(*frame));
        copy->function = joined_text(all, frame->function);
        copy->module = joined_text(all, frame->module);
        copy->file = joined_text(all, frame->file);
        table_put(&all->frames, key, copy);
    }
    return copy;
}

/* `hashes` has that of each frame that was met, by its address. */
static uint64_t hash_site(const struct site *site, struct table *hashes)
{
    uint64_t key = hash_text(site->kind * STACK_STATES + site->stack, site->category);

    for (size_t i = 0; i < site->frame_count; i++) {
        uint64_t hash = (uintptr_t)table_get(hashes, (uintptr_t)site->frames[i]);

        if (!hash) {
            hash = hash_frame(site->frames[i]) | 1;
            table_put(hashes, (uintptr_t)site->frames[i], (void *)(uintptr_t)hash);
        }
        key = hash_bytes(key, &hash, sizeof(hash));
    }
    return key;
}

static struct joined_site *find_site(struct joined_sites *all, const struct site *site,
                                     const char *program, struct table *hashes)
{
    uint64_t key = hash_site(site, hashes);
    struct joined_site *joined = table_get(&all->by_key, key);
    struct site stackless = {
        .category = site->category, .kind = site->kind, .stack = STACK_DROPPED};

    if (!joined && all->list.count >= MOST_SITES) {
        site = &stackless;
        joined = table_get(&all->by_key, key = hash_site(site, hashes));
    }
    if (joined)
        return joined;

    const struct frame **frames =
        arena_alloc(&all->strings.arena, site->frame_count, sizeof(*frames));

    for (size_t i = 0; i < site->frame_count; i++)
        frames[i] = joined_frame(all, site->frames[i]);
    joined = arena_alloc(&all->strings.arena, 1, sizeof(*joined));
    joined->program = joined_text(all, program);
    joined->ended = (struct site){
        .id = all->list.count + 1,
        .category = joined_text(all, site->category),
        .kind = site->kind,
        .stack = site->stack,
        .at_peak_bytes = FIGURE_UNKNOWN,
        .lost_bytes = FIGURE_UNKNOWN,
        .lost_count = FIGURE_UNKNOWN,
        .mean_age_ms = FIGURE_UNKNOWN,
        .frames = frames,
        .frame_count = site->frame_count,
    };
    table_put(&all->by_key, key, joined);
    vec_push(&all->list, joined);
    return joined;
}

void joined_sites_match(struct joined_sites *all, struct family_member *member)
{
    const struct report *process = member->report;
    struct table hashes = {0};

    member->sites.count = 0;
    vec_for_each (site, &process->sites)
        vec_push(&member->sites, find_site(all, site, process->target.program, &hashes));
    table_release(&hashes);
    vec_for_each (module, &process->modules) {
        uint64_t key = hash_text(0, module->name);

        if (all->modules.count >= MOST_MODULES || table_get(&all->modules, key))
            continue;

        struct report_module copy = {joined_text(all, module->name), joined_text(all, module->path),
                                     joined_text(all, module->build_id)};

        table_put(&all->modules, key, arena_copy(&all->strings.arena, &copy, sizeof(copy)));
    }
}

static void add_counts(struct joined_sites *all, struct joined_site *joined, struct site *sum,
                       const struct site *site)
{
    if (site->live_count > 0 && site->mean_age_ms >= 0 && sum->live_count >= 0) {
        double old = (double)MAX(sum->mean_age_ms, 0);
        double share = (double)site->live_count / (double)(sum->live_count + site->live_count);

        sum->mean_age_ms = (int64_t)(old + ((double)site->mean_age_ms - old) * share);
    }
    sum->live_bytes = figure_add(sum->live_bytes, site->live_bytes);
    sum->live_count = figure_add(sum->live_count, site->live_count);
    sum->live_margin_bytes = figure_add(sum->live_margin_bytes, site->live_margin_bytes);
    sum->allocated_bytes = figure_add(sum->allocated_bytes, site->allocated_bytes);
    sum->allocated_count = figure_add(sum->allocated_count, site->allocated_count);
    if (site->lost_bytes >= 0) {
        sum->lost_bytes = MAX(sum->lost_bytes, 0) + site->lost_bytes;
        sum->lost_count = MAX(sum->lost_count, 0) + site->lost_count;
    }
    sum->process_count += joined->visit != all->visits;
    joined->visit = all->visits;
}

/* A site with no trend has lain level. */
static void vote(struct joined_site *joined, const struct site *site,
                 const struct process_life *life, const struct site_trend *trend)
{
    struct life_curve curve = {.count = life->sites->count,
                               .mean_age_ms =
                                   site->live_count > 2 ? site->mean_age_ms : FIGURE_UNKNOWN};

    for (size_t i = 0; i < curve.count; i++)
        curve.points[i] = (struct series_point){
            life->sites->at_ms[i], trend ? (int64_t)trend->points.live[i] : site->live_bytes};
    life_vote(&joined->votes, life, &curve);
}

void joined_sites_add_ended(struct joined_sites *all, const struct family_member *member,
                            const struct process_life *life)
{
    const struct report *process = member->report;
    struct table by_id = {0};

    all->visits++;
    vec_for_each (trend, &life->sites->sites)
        table_put(&by_id, trend->alone.site_id, trend);
    for (size_t i = 0; i < process->sites.count; i++) {
        const struct site *site = &process->sites.items[i];
        struct joined_site *joined = member->sites.items[i];

        /* Two stacks of one process may have the same names, and it has one vote. */
        if (joined->visit != all->visits && site->frame_count && site->live_bytes >= 0 &&
            !site_is_estimated(process, site))
            vote(joined, site, life, table_get(&by_id, site->id));
        add_counts(all, joined, &joined->ended, site);
        joined->ended.ended_bytes = joined->ended.live_bytes;
        joined->ended.ended_count = joined->ended.live_count;
    }
    table_release(&by_id);
}

static struct site *listed(struct joined_site *joined, struct report *family)
{
    if (joined->index < 0) {
        joined->index = (int64_t)family->sites.count;
        vec_push(&family->sites, joined->ended);
    }
    return &family->sites.items[joined->index];
}

const joined_site_list *joined_sites_report(struct joined_sites *all,
                                            const struct family_member *const *members,
                                            size_t count, struct report *family)
{
    family->storage = shared_retain(all);
    vec_for_each (joined, &all->list) {
        (*joined)->index = -1;
        if ((*joined)->ended.process_count)
            listed(*joined, family);
    }
    array_for_each (member, members, count) {
        all->visits++;
        for (size_t i = 0; i < (*member)->sites.count; i++) {
            const struct site *site = &(*member)->report->sites.items[i];
            struct joined_site *joined = (*member)->sites.items[i];
            struct site *sum = listed(joined, family);

            add_counts(all, joined, sum, site);
            sum->resident_bytes = figure_add(sum->resident_bytes, MAX(site->resident_bytes, 0));
            sum->resident_margin_bytes += MAX(site->resident_margin_bytes, 0);
        }
    }
    table_for_each (slot, &all->modules)
        vec_push(&family->modules, *(const struct report_module *)slot->value);
    return &all->list;
}
