/* Sites are one leak if they have one cause, whichever paths lead to it and whichever tier of a JIT
 * ran it. So no two findings begin alike. */
#include "leak.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"

/* Smaller leaks than these are summed in one more finding. */
#define MAX_FINDINGS 50
#define FILTER_SIZE (1 << 16)
/* Among so many paths, some are by chance not taken for a while. */
#define MANY_PATHS 8
/* Two lines often leak equally, or one twice the other: between those, the lead does not flicker.
 */
#define LEADING_LINE_PERCENT 70

struct member {
    const struct site *site;
    const struct leak_suspect *suspect; /* or NULL */
    struct cause cause;
};

struct group {
    VEC(struct member) members;
    struct leak leak;
};

struct search {
    struct report *report;
    struct causes *causes;
    struct table groups; /* by their cause's key */
    struct table lines;  /* the set of hash_line of what grows */
    struct arena arena;
};

static bool has_exited(const struct report *report)
{
    return report->target.from_start && report->target.exited;
}

static bool is_left(const struct report *report, const struct site *site)
{
    return has_exited(report) && !site_is_estimated(report, site);
}

static int64_t bytes_of(const struct site *site, const struct leak_suspect *suspect)
{
    /* Runtimes reserve gigabytes once, which cost nothing until they are touched. */
    bool by_resident = !suspect && site->kind == SITE_MMAP && site->resident_bytes >= 0;

    if (suspect && suspect->workers)
        return suspect->bytes;
    return by_resident ? site->resident_bytes : site->live_bytes;
}

static struct leak leak_of(const struct member *member)
{
    const struct site *site = member->site;
    struct leak leak = {
        .site = site,
        .site_id = site->id,
        .site_bytes = bytes_of(site, member->suspect),
        .site_count = 1,
        .bytes = bytes_of(site, member->suspect),
        .margin_bytes = MAX(site->live_margin_bytes, 0),
        .live_bytes = site->live_bytes,
        .resident_bytes =
            member->suspect && member->suspect->workers ? FIGURE_UNKNOWN : site->resident_bytes,
        .allocated_count = MAX(site->allocated_count, 0),
        .live_count = MAX(site->live_count, 0),
        .mean_age_ms = (double)site->mean_age_ms,
        .growth = member->suspect ? *member->suspect : (struct leak_suspect){0},
    };

    leak.live_counts[site->kind] = leak.live_count;
    return leak;
}

/* Of two that are as large, the one with the lower id comes first. */
static bool outranks(int64_t bytes, uint64_t id, int64_t other_bytes, uint64_t other_id)
{
    return bytes != other_bytes ? bytes > other_bytes : id < other_id;
}

static void join(struct leak *leak, const struct leak *other)
{
    if (outranks(other->site_bytes, other->site_id, leak->site_bytes, leak->site_id)) {
        leak->site = other->site;
        leak->site_id = other->site_id;
        leak->site_bytes = other->site_bytes;
    }
    if (leak->mean_age_ms >= 0 && other->mean_age_ms >= 0 && other->live_count > 0)
        leak->mean_age_ms += (other->mean_age_ms - leak->mean_age_ms) * (double)other->live_count /
                             (double)(leak->live_count + other->live_count);
    leak->site_count += other->site_count;
    leak->bytes += other->bytes;
    leak->margin_bytes += other->margin_bytes;
    leak->live_bytes += other->live_bytes;
    leak->resident_bytes = figure_add(leak->resident_bytes, other->resident_bytes);
    leak->allocated_count += other->allocated_count;
    leak->live_count += other->live_count;
    for (size_t kind = 0; kind < ARRAY_SIZE(leak->live_counts); kind++)
        leak->live_counts[kind] += other->live_counts[kind];
    leak->growth.bytes_per_second += other->growth.bytes_per_second;
    leak->growth.margin_bytes_per_second += other->growth.margin_bytes_per_second;
    leak->growth.workers = MAX(leak->growth.workers, other->growth.workers);
    leak->growth.worker_bytes_per_second += other->growth.worker_bytes_per_second;
    leak->growth.survivors += other->growth.survivors;
    leak->growth.for_ms = MAX(leak->growth.for_ms, other->growth.for_ms);
}

static uint32_t line_of(const struct member *member)
{
    return member->cause.owner.frame ? member->cause.owner.frame->line : 0;
}

static uint64_t hash_line(const struct member *member)
{
    return member->cause.key + 2 * (uint64_t)line_of(member) + member->site->kind;
}

static void add_member(struct search *search, struct member member)
{
    struct group *group = table_get(&search->groups, member.cause.key);

    if (!group) {
        group = arena_alloc(&search->arena, 1, sizeof(*group));
        group->leak = leak_of(&member);
        group->leak.cause = member.cause;
        table_put(&search->groups, member.cause.key, group);
    } else {
        struct leak other = leak_of(&member);

        join(&group->leak, &other);
    }
    vec_push(&group->members, member);
    if (member.suspect)
        table_put(&search->lines, hash_line(&member), group);
}

/* Takes the group of that key, and gives its sites to `cause`. */
static void move_members(struct search *search, uint64_t key, struct cause cause)
{
    struct group *group = table_remove(&search->groups, key);

    vec_for_each (member, &group->members)
        add_member(search, (struct member){member->site, member->suspect, cause});
    vec_free(&group->members);
}

typedef VEC(struct leak) leak_list;

static leak_list list_pool_creators(const struct search *search)
{
    leak_list creators = {0};

    table_for_each (slot, &search->groups) {
        const struct group *group = slot->value;

        if (group->leak.cause.kind == CAUSE_NEW_POOLS && creators.count < MAX_FINDINGS)
            vec_push(&creators, group->leak);
    }
    return creators;
}

/* Functions that lose as many pools as each other, for one caller, build one object for it. */
static void join_pool_creators(struct search *search)
{
    leak_list creators = list_pool_creators(search);

    vec_for_each (one, &creators) {
        const struct frame *caller = one->cause.owner.caller;
        uint64_t key = frame_hash_function(0, caller);
        bool has_twin = false;

        vec_for_each (other, &creators)
            has_twin |= other != one && frame_hash_function(0, other->cause.owner.caller) == key &&
                        llabs(other->live_count - one->live_count) <= one->live_count / 50;
        if (caller && has_twin)
            move_members(search, one->cause.key,
                         (struct cause){key, CAUSE_NEW_POOLS, .owner.frame = caller});
    }
    vec_free(&creators);
}

/* Chunks that are needed beneath a function which loses whole pools belong to those. */
static struct cause cause_of_chunks(const struct search *search, const struct member *member)
{
    for (size_t i = 0; i < member->site->frame_count; i++) {
        const struct group *group =
            table_get(&search->groups, frame_hash_function(0, member->site->frames[i]));

        if (group && group->leak.cause.kind == CAUSE_NEW_POOLS &&
            group->leak.live_count >= MANY_PATHS)
            return group->leak.cause;
    }
    return member->cause;
}

/* A site that has stopped growing is still part of a leak if a JIT has moved its line to another
 * tier, or if it is one of many paths. */
static void add_if_resting(struct search *search, const struct site *site)
{
    if (site->live_bytes <= 0 || site->live_count < site->allocated_count / 2 ||
        site_is_estimated(search->report, site) || !causes_cover(search->causes, site))
        return;

    struct member member = {site, NULL, cause_of(search->causes, site)};
    const struct group *group = table_get(&search->lines, hash_line(&member));
    const struct frame *owner = member.cause.owner.frame;

    if (group && owner && group == table_get(&search->groups, member.cause.key) &&
        (!owner->module || member.cause.kind == CAUSE_POOL ||
         (group->leak.site_count >= MANY_PATHS && site->live_bytes <= group->leak.site_bytes)))
        add_member(search, member);
}

/* For each site of the report, its suspect or NULL. */
static const struct leak_suspect **match_suspects(struct search *search,
                                                  const leak_suspect_list *suspects)
{
    const struct report *report = search->report;
    const struct leak_suspect **matched =
        arena_alloc(&search->arena, report->sites.count + 1, sizeof(*matched));
    /* Few sites are suspects, and ids come in runs: this stays in the cache, unlike the table. */
    bool *may_be_suspect = arena_alloc(&search->arena, FILTER_SIZE, sizeof(bool));
    struct table by_site = {0};

    vec_for_each (suspect, suspects) {
        may_be_suspect[suspect->site_id % FILTER_SIZE] = true;
        if (!suspect->stalled || report->target.oom_killed)
            table_put(&by_site, suspect->site_id, suspect);
    }
    /* Removed, since a site may be listed twice if its table changed while it was read. */
    vec_for_each (site, &report->sites) {
        if (may_be_suspect[site->id % FILTER_SIZE])
            matched[site - report->sites.items] = table_remove(&by_site, site->id);
    }
    table_release(&by_site);
    return matched;
}

static void find_leaks(struct search *search, const leak_suspect_list *suspects,
                       site_namer name_site, void *context)
{
    struct report *report = search->report;
    const struct site *sites = report->sites.items;
    const struct leak_suspect **matched = match_suspects(search, suspects);
    bool *wanted = arena_alloc(&search->arena, report->sites.count + 1, sizeof(bool));
    VEC(struct member) chunks = {0};

    for (size_t i = 0; i < report->sites.count; i++)
        wanted[i] =
            (matched[i] || is_left(report, &sites[i])) && bytes_of(&sites[i], matched[i]) > 0;
    search->causes = causes_create(report, wanted, name_site, context);
    for (size_t i = 0; i < report->sites.count; i++) {
        if (!wanted[i] || (is_left(report, &sites[i]) && site_is_left_by_runtime(&sites[i])))
            continue;

        struct member member = {&sites[i], matched[i], cause_of(search->causes, &sites[i])};

        if (member.cause.kind == CAUSE_POOL)
            vec_push(&chunks, member);
        else
            add_member(search, member);
    }
    join_pool_creators(search);
    vec_for_each (chunk, &chunks)
        add_member(search,
                   (struct member){chunk->site, chunk->suspect, cause_of_chunks(search, chunk)});
    for (size_t i = 0; search->groups.count && !has_exited(report) && i < report->sites.count;
         i++) {
        if (!wanted[i] && !sites[i].process_count)
            add_if_resting(search, &sites[i]);
    }
    vec_free(&chunks);
}

static int by_line_and_id(const void *left, const void *right)
{
    const struct member *a = left, *b = right;

    /* Unknown lines come last. */
    return COMPARE(line_of(a) - 1, line_of(b) - 1) ?: COMPARE(a->site->id, b->site->id);
}

/* Adds up the members from `*next` that have its line, and moves past them. */
static int64_t take_line(const struct group *group, const struct member **next)
{
    uint32_t line = line_of(*next);
    int64_t bytes = 0;

    for (; *next <= vec_last(&group->members) && line_of(*next) == line; ++*next)
        bytes += bytes_of((*next)->site, (*next)->suspect);
    return bytes;
}

static uint64_t hash_caller(const struct cause *cause)
{
    return frame_hash_function(0, cause->owner.client ?: cause->owner.caller);
}

/* The text leads with the oldest site of the first line that has nearly the most bytes. */
static void choose_lead(struct group *group)
{
    struct leak *leak = &group->leak;
    const struct member *next, *lead;
    int64_t most = 0;

    vec_sort(&group->members, by_line_and_id);
    for (next = group->members.items; next <= vec_last(&group->members);) {
        int64_t bytes = take_line(group, &next);

        most = MAX(most, bytes);
    }
    next = group->members.items;
    do
        lead = next;
    while (take_line(group, &next) < most / 100 * LEADING_LINE_PERCENT);
    /* One line of a script makes many calls, and the text names the one that matters. */
    for (const struct member *other = lead; other < next; other++) {
        if (line_of(lead) && frame_is_interpreted(lead->cause.owner.frame) &&
            other->site->live_bytes / 100 * LEADING_LINE_PERCENT > lead->site->live_bytes)
            lead = other;
    }
    leak->cause = lead->cause;
    leak->has_one_caller = true;
    vec_for_each (member, &group->members) {
        leak->has_other_lines |= line_of(member) && line_of(member) != line_of(lead);
        leak->has_one_caller &= hash_caller(&member->cause) == hash_caller(&lead->cause);
    }
}

/* The largest leaks in order, and the sum of the others. Sorting them all would take longer. */
struct ranking {
    struct group *largest[MAX_FINDINGS + 2];
    size_t count;
    struct group others;
};

static int64_t weight_of(const struct leak *leak)
{
    return leak->resident_bytes == FIGURE_UNKNOWN ? leak->bytes : leak->resident_bytes;
}

static bool is_larger(const struct leak *leak, const struct leak *other)
{
    if (weight_of(leak) != weight_of(other))
        return weight_of(leak) > weight_of(other);
    return outranks(leak->bytes, leak->site_id, other->bytes, other->site_id);
}

static void rank(struct ranking *ranking, struct group *group)
{
    struct group **largest = ranking->largest;
    size_t place = ranking->count++;

    for (; place && is_larger(&group->leak, &largest[place - 1]->leak); place--)
        largest[place] = largest[place - 1];
    largest[place] = group;
    /* A sum of one leak would say less than its own finding. */
    while (ranking->count > MAX_FINDINGS + !ranking->others.leak.site_count)
        join(&ranking->others.leak, &largest[--ranking->count]->leak);
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static void add_finding(struct report *report, struct group *group)
{
    const struct leak *leak = &group->leak;
    const struct leak_suspect *growth = &leak->growth;
    int64_t *sites = arena_alloc(&report->arena, leak->site_count, sizeof(*sites));

    choose_lead(group);
    for (size_t i = 0; i < leak->site_count; i++)
        sites[i] = group->members.items[i].site - report->sites.items;
    qsort(sites, leak->site_count, sizeof(*sites), by_value);
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = leak->bytes,
                 .resident_bytes = leak->resident_bytes,
                 .margin_bytes = leak->margin_bytes,
                 .owner = leak->cause.owner.frame,
                 .category = leak->site->category,
                 .pool = leak->cause.kind == CAUSE_POOL,
                 .site = leak->site - report->sites.items,
                 .sites = sites,
                 .site_count = leak->site_count,
                 .bytes_per_second = growth->for_ms ? growth->bytes_per_second : FIGURE_UNKNOWN,
                 .margin_bytes_per_second = growth->margin_bytes_per_second,
                 .age_ms = leak->mean_age_ms < 0 && growth->for_ms ? growth->for_ms
                                                                   : (int64_t)leak->mean_age_ms,
                 .process_count = growth->workers,
                 .text = leak_text(report, leak, has_exited(report)),
                 .advice = leak_advice(report, leak, has_exited(report)),
             });
}

static void add_remainder(struct report *report, const struct leak *sum)
{
    bool at_exit = has_exited(report);

    vec_push(
        &report->findings,
        (struct finding){
            .kind = FINDING_LEAK,
            .bytes = sum->bytes,
            .resident_bytes = sum->resident_bytes,
            .margin_bytes = sum->margin_bytes,
            .site = FIGURE_UNKNOWN,
            .bytes_per_second = sum->growth.for_ms ? sum->growth.bytes_per_second : FIGURE_UNKNOWN,
            .margin_bytes_per_second = sum->growth.margin_bytes_per_second,
            .age_ms = FIGURE_UNKNOWN,
            .text = arena_printf(&report->arena, "%zu smaller sites %s %s %s", sum->site_count,
                                 at_exit ? "left" : "hold", size_text(sum->bytes).text,
                                 at_exit ? "at exit" : "and keep rising"),
            .advice = "Look for a caller that they share: --detail --top all lists them.",
        });
}

void report_add_leaks(struct report *report, const leak_suspect_list *suspects,
                      site_namer name_site, void *context)
{
    struct search search = {.report = report};
    struct ranking ranking = {.others.leak.mean_age_ms = FIGURE_UNKNOWN};

    if (!suspects->count && !has_exited(report))
        return;
    find_leaks(&search, suspects, name_site, context);
    table_for_each (slot, &search.groups)
        rank(&ranking, slot->value);
    for (size_t i = 0; i < ranking.count; i++)
        add_finding(report, ranking.largest[i]);
    if (ranking.others.leak.site_count)
        add_remainder(report, &ranking.others.leak);
    table_for_each (slot, &search.groups)
        vec_free(&((struct group *)slot->value)->members);
    table_release(&search.groups);
    table_release(&search.lines);
    causes_destroy(search.causes);
    arena_release(&search.arena);
}
