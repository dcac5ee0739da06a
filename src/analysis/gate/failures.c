/* Each exceeded limit has a few suspects: the lines that grew most in that process. The lines are
 * then ranked over the whole run, and each limit goes to the first of its own. So one lost tree is
 * one cause, though many lines allocated its nodes. */
#include "failures.h"

#include "call_graph.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/site_owner.h"

#define MAX_SUSPECTS 5
#define MAX_OTHERS 3
/* A suspect has at least one part in this of the largest one's growth, */
#define LEAST_PART_OF_LARGEST 4
/* and in this of the excess. Else no line is to blame. */
#define LEAST_PART_OF_EXCESS 10

/* A line of code, over all failures. One without a site stands for growth that no line explains. */
struct line {
    const struct site *site; /* the one that grew by the largest share */
    struct lead lead;
    double best_share, shares; /* of the growth that is to be explained, added up */
    size_t accusations;
    size_t arrival;
};

/* What a line has in one process. */
struct suspect {
    struct line *line;
    int64_t amount, baseline;
    bool is_weighty;
};

struct failure {
    size_t item;
    const struct limit_key *key;
    const char *site_figure;
    bool has_baseline;
    struct suspect suspects[MAX_SUSPECTS]; /* the most grown first */
    size_t suspect_count;
    struct suspect blamed;
};

struct failures {
    const struct process_list *news, *olds;
    const struct pairing *pairing;
    struct call_graph graph; /* from the first failure on */
    struct table lines;
    VEC(struct failure) all;
    struct arena arena;
};

struct failures *failures_create(const struct process_list *news, const struct process_list *olds,
                                 const struct pairing *pairing)
{
    struct failures *failures = mem_alloc(1, sizeof(*failures));

    *failures = (struct failures){.news = news, .olds = olds, .pairing = pairing};
    return failures;
}

void failures_destroy(struct failures *failures)
{
    call_graph_release(&failures->graph);
    table_release(&failures->lines);
    vec_free(&failures->all);
    arena_release(&failures->arena);
    free(failures);
}

static struct line *find_line(struct failures *failures, uint64_t key)
{
    struct line *line = table_get(&failures->lines, key);

    if (!line) {
        line = arena_alloc(&failures->arena, 1, sizeof(*line));
        *line = (struct line){.arrival = failures->lines.count};
        table_put(&failures->lines, key, line);
    }
    return line;
}

/* A static library's line is the same in every program. */
static uint64_t hash_line(const struct frame *frame)
{
    uint64_t hash = hash_bytes(frame_hash_function(0, frame), &frame->line, sizeof(frame->line));

    if (frame->file)
        return hash_text(hash, basename(frame->file));
    return frame->function && strcmp(frame->function, "main") == 0 ? hash_text(hash, frame->module)
                                                                   : hash;
}

static int64_t growth_of(const struct suspect *suspect)
{
    return figure_subtract(suspect->amount, suspect->baseline);
}

static int most_grown_first(const void *left, const void *right)
{
    const struct suspect *a = left, *b = right;

    return COMPARE(growth_of(b), growth_of(a)) ?: COMPARE(a->line->arrival, b->line->arrival);
}

typedef VEC(struct suspect) suspect_list;

static void add_up(suspect_list *list, struct table *places, struct suspect more)
{
    size_t place = (size_t)table_get(places, (uintptr_t)more.line);

    if (!place) {
        vec_push(list, more);
        table_put(places, (uintptr_t)more.line, (void *)list->count);
        return;
    }

    struct suspect *sum = &list->items[place - 1];

    sum->amount = figure_add(sum->amount, more.amount);
    sum->baseline = figure_add(sum->baseline, more.baseline);
}

/* The process's lines that grew, the most grown first. */
static suspect_list list_suspects(struct failures *failures, const struct blame *blame,
                                  int64_t excess)
{
    suspect_list list = {0};
    struct table places = {0};

    vec_for_each (change, &blame->diff->sites) {
        struct suspect suspect = {.amount = blame_figure(blame, &change->after),
                                  .baseline = blame_figure(blame, &change->before)};

        if (growth_of(&suspect) <= 0 || !change->site->frame_count || !blames(blame, change->site))
            continue;

        const struct site *site = blame_grown_site(blame, change);
        struct lead lead = call_graph_lead(&failures->graph, site, blame->diff->before);
        double share = (double)growth_of(&suspect) / (double)excess;

        suspect.line = find_line(failures, hash_line(site->frames[lead.index]));
        if (share > suspect.line->best_share) {
            suspect.line->site = site;
            suspect.line->lead = lead;
            suspect.line->best_share = share;
        }
        add_up(&list, &places, suspect);
    }
    table_release(&places);
    vec_sort(&list, most_grown_first);
    return list;
}

void failures_add(struct failures *failures, const struct blame *blame,
                  const struct check_item *item, size_t index)
{
    int64_t excess = MAX(figure_subtract(item->actual, item->allowed), 1);
    struct failure failure = {.item = index,
                              .key = blame->limit->key,
                              .site_figure = blame_figure_name(blame),
                              .has_baseline = blame->diff->before};
    /* Without a baseline, much of a peak or a total has always been there. */
    bool is_change = failure.has_baseline || failure.key->is_live;

    if (!failures->all.count)
        call_graph_init(&failures->graph, failures->news, failures->olds, failures->pairing);

    suspect_list list = list_suspects(failures, blame, excess);

    for (size_t i = 0; i < MIN(list.count, MAX_SUSPECTS); i++) {
        struct suspect *suspect = &list.items[i];
        int64_t growth = growth_of(suspect);

        suspect->is_weighty =
            growth >= excess / LEAST_PART_OF_EXCESS &&
            (i == 0 || (is_change && growth >= growth_of(list.items) / LEAST_PART_OF_LARGEST));
        suspect->line->accusations += suspect->is_weighty;
        suspect->line->shares += (double)growth / (double)growth_of(list.items);
        failure.suspects[failure.suspect_count++] = *suspect;
    }
    vec_free(&list);
    vec_push(&failures->all, failure);
}

static int likeliest_first(const struct line *a, const struct line *b)
{
    return COMPARE(!a->site, !b->site)                            ?
               : COMPARE(b->lead.is_new_call, a->lead.is_new_call) ?
               : COMPARE(b->accusations, a->accusations)           ?
               : COMPARE(b->shares, a->shares)                     ?
                                                                   : COMPARE(a->arrival, b->arrival);
}

static void blame_one(struct failures *failures, struct failure *failure,
                      const struct check_item *item)
{
    const struct suspect *best = NULL;

    for (size_t i = 0; i < failure->suspect_count; i++) {
        const struct suspect *suspect = &failure->suspects[i];

        if (suspect->is_weighty && (!best || likeliest_first(suspect->line, best->line) < 0))
            best = suspect;
    }
    if (best) {
        failure->blamed = *best;
        return;
    }
    failure->has_baseline = item->baseline != FIGURE_UNKNOWN;
    failure->site_figure = NULL;
    failure->blamed = (struct suspect){.line = find_line(failures, hash_text(0, item->key)),
                                       .amount = item->actual,
                                       .baseline = MAX(item->baseline, 0)};
}

/* A cause is told by one figure. What is left at exit says most, and bytes more than counts. */
static int most_telling_first(const struct failure *a, const struct failure *b)
{
    return COMPARE(b->key->is_live, a->key->is_live) ?: COMPARE(a->key, b->key);
}

static int by_cause(const void *left, const void *right)
{
    const struct failure *a = left, *b = right;
    int order = likeliest_first(a->blamed.line, b->blamed.line) ?: most_telling_first(a, b);

    return order ?: COMPARE(growth_of(&b->blamed), growth_of(&a->blamed)) ?: COMPARE(a->item, b->item);
}

static void list_others(const struct failure *first, const struct failure *end,
                        struct check_cause *cause, struct arena *arena)
{
    struct check_culprit *others = arena_alloc(arena, MAX_OTHERS, sizeof(*others));
    int64_t growth = figure_subtract(cause->amount, MAX(cause->baseline, 0));
    suspect_list list = {0};
    struct table places = {0};

    for (const struct failure *failure = first; failure < end && failure->key == first->key;
         failure++) {
        for (size_t i = 0; i < failure->suspect_count; i++) {
            if (failure->suspects[i].line != first->blamed.line)
                add_up(&list, &places, failure->suspects[i]);
        }
    }
    vec_sort(&list, most_grown_first);
    cause->others = others;
    while (cause->other_count < MIN(list.count, MAX_OTHERS) &&
           growth_of(&list.items[cause->other_count]) >= growth / LEAST_PART_OF_EXCESS)
        cause->other_count++;
    for (size_t i = 0; i < cause->other_count; i++) {
        const struct line *line = list.items[i].line;

        others[i] = (struct check_culprit){
            .category = line->site->category,
            .where = describe_site_from(line->site, line->lead.index, arena),
            .amount = list.items[i].amount,
            .baseline = first->has_baseline ? list.items[i].baseline : FIGURE_UNKNOWN};
    }
    table_release(&places);
    vec_free(&list);
}

/* Each process once, by its most telling figure. */
static void list_tests(const struct failure *first, const struct failure *end,
                       const struct check_item *items, struct check_cause *cause,
                       struct arena *arena)
{
    struct check_test *tests = arena_alloc(arena, end - first, sizeof(*tests));
    struct table listed = {0};

    cause->tests = tests;
    for (const struct failure *failure = first; failure < end; failure++) {
        const struct check_item *item = &items[failure->item];
        const struct suspect *blamed = &failure->blamed;

        if (table_get(&listed, item->process))
            continue;
        table_put(&listed, item->process, tests);
        tests[cause->test_count++] = (struct check_test){
            .command = item->command,
            .pid = item->pid,
            .key = item->key,
            .unit = item->unit,
            .amount = blamed->amount,
            .baseline = failure->has_baseline ? blamed->baseline : FIGURE_UNKNOWN};
        if (failure->key == first->key) {
            cause->amount = figure_add(cause->amount, blamed->amount);
            cause->baseline = figure_add(cause->baseline, blamed->baseline);
        }
    }
    if (!first->has_baseline)
        cause->baseline = FIGURE_UNKNOWN;
    table_release(&listed);
}

static struct check_cause make_cause(const struct failure *first, const struct failure *end,
                                     const struct check_item *items, struct arena *arena)
{
    const struct line *line = first->blamed.line;
    struct check_cause cause = {.key = items[first->item].key,
                                .unit = items[first->item].unit,
                                .site_figure = first->site_figure};

    if (line->site) {
        cause.owner = line->site->frames[line->lead.index];
        cause.where = describe_site_from(line->site, line->lead.index, arena);
        cause.category = line->site->category;
        cause.is_new_call = line->lead.is_new_call;
        cause.frames = line->site->frames;
        cause.frame_count = line->site->frame_count;
    }
    list_tests(first, end, items, &cause, arena);
    list_others(first, end, &cause, arena);
    return cause;
}

const struct check_cause *failures_explain(struct failures *failures, struct check_item *items,
                                           size_t *count, struct arena *arena)
{
    const struct failure *all = failures->all.items;
    VEC(struct check_cause) causes = {0};

    vec_for_each (failure, &failures->all)
        blame_one(failures, failure, &items[failure->item]);
    vec_sort(&failures->all, by_cause);
    for (size_t first = 0, end = 0; first < failures->all.count; first = end) {
        while (end < failures->all.count && all[end].blamed.line == all[first].blamed.line)
            items[all[end++].item].cause = (int64_t)causes.count;
        vec_push(&causes, make_cause(all + first, all + end, items, arena));
    }

    const struct check_cause *kept = arena_copy(arena, causes.items, causes.count * sizeof(*kept));

    *count = causes.count;
    vec_free(&causes);
    return kept;
}
