/* Estimated suspects are weighed by owner, since one line may leak through a thousand paths. */
#include "candidates.h"
#include "causes.h"

#include "nmtbpf/analysis/growth.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <math.h>

#define NAMED_CANDIDATES 3
#define NAMED_PERCENT 5
#define COMMON_SHARE 0.9

/* The estimated suspects that have one cause. */
struct contender {
    const struct site *site;
    const struct frame *owner;
    double weight, rate;
};

struct lineup {
    struct table sites;      /* by id */
    struct table contenders; /* by their cause and group */
    struct causes *causes;
    struct arena arena;
};

static struct lineup line_up(struct report *report, const leak_suspect_list *suspects,
                             site_namer name_site, void *context)
{
    AUTO_FREE bool *is_wanted = mem_alloc(report->sites.count + 1, sizeof(bool));
    struct lineup lineup = {0};
    struct table wanted = {0};

    vec_for_each (suspect, suspects) {
        if (suspect->group)
            table_put(&wanted, suspect->site_id, suspect);
    }
    for (size_t i = 0; wanted.count && i < report->sites.count; i++) {
        is_wanted[i] = table_get(&wanted, report->sites.items[i].id);
        if (is_wanted[i])
            table_put(&lineup.sites, report->sites.items[i].id, &report->sites.items[i]);
    }
    if (wanted.count)
        lineup.causes = causes_create(report, is_wanted, name_site, context);
    table_release(&wanted);
    return lineup;
}

static void dismiss(struct lineup *lineup)
{
    if (lineup->causes)
        causes_destroy(lineup->causes);
    table_release(&lineup->sites);
    table_release(&lineup->contenders);
    arena_release(&lineup->arena);
}

/* NULL for a suspect that is no estimate, or whose site the report lacks. */
static struct contender *contender_of(struct lineup *lineup, const struct leak_suspect *suspect,
                                      uint64_t group)
{
    const struct site *site = suspect->group ? table_get(&lineup->sites, suspect->site_id) : NULL;

    if (!site)
        return NULL;

    struct cause cause = cause_of(lineup->causes, site);
    struct contender *contender = table_get(&lineup->contenders, cause.key + group);

    if (!contender) {
        contender = arena_alloc(&lineup->arena, 1, sizeof(*contender));
        *contender = (struct contender){site, .owner = cause.owner.frame};
        table_put(&lineup->contenders, cause.key + group, contender);
    }
    return contender;
}

void suspects_sort_out(struct report *report, const leak_suspect_list *suspects,
                       site_namer name_site, void *context, leak_suspect_list *accused,
                       leak_suspect_list *candidates)
{
    struct lineup lineup = line_up(report, suspects, name_site, context);
    struct table places = {0};

    vec_for_each (suspect, suspects) {
        struct contender *contender = contender_of(&lineup, suspect, suspect->group);

        if (contender)
            contender->weight += suspect->weight;
    }
    vec_reserve(accused, accused->count + suspects->count);
    vec_for_each (suspect, suspects) {
        const struct contender *contender = contender_of(&lineup, suspect, suspect->group);
        struct leak_suspect *same = table_get(&places, suspect->site_id);

        if (!contender || suspect->all_weights - contender->weight >= RIVALS_TOO_LIGHT) {
            vec_push(candidates, *suspect);
            continue;
        }

        /* Which of a cause's sites has the bytes is no doubt about the cause. */
        struct leak_suspect blamed = *suspect;

        blamed.margin_bytes_per_second =
            llround((double)suspect->bytes_per_second *
                    hypot(suspect->all_weights - contender->weight, suspect->group_error));
        if (same) {
            /* Its blocks are of several groups. */
            same->bytes_per_second += suspect->bytes_per_second;
            same->margin_bytes_per_second += blamed.margin_bytes_per_second;
            same->survivors += suspect->survivors;
        } else {
            vec_push(accused, blamed);
            table_put(&places, suspect->site_id, vec_last(accused));
        }
    }
    table_release(&places);
    dismiss(&lineup);
}

static bool is_called_from(const struct site *site, const char *function)
{
    for (size_t i = 0; i < site->frame_count; i++) {
        if (site->frames[i]->function && strcmp(site->frames[i]->function, function) == 0)
            return true;
    }
    return false;
}

typedef VEC(struct contender) contender_list;

/* The innermost function that nearly all of them lie under, or NULL. */
static const struct frame *common_caller(const contender_list *ranked, double all)
{
    const struct site *first = ranked->items[0].site;

    for (size_t i = site_responsible_frame(first) + 1; i < first->frame_count; i++) {
        double under = 0;

        for (size_t j = 0; first->frames[i]->function && j < ranked->count; j++)
            under += is_called_from(ranked->items[j].site, first->frames[i]->function)
                         ? ranked->items[j].rate
                         : 0;
        if (under >= COMMON_SHARE * all)
            return module_is_runtime(first->frames[i]->module) ? NULL : first->frames[i];
    }
    return NULL;
}

static int fastest_first(const void *left, const void *right)
{
    const struct contender *a = left, *b = right;

    return COMPARE(b->rate, a->rate) ?: COMPARE(a->site->id, b->site->id);
}

static const char *describe_ranked(struct arena *arena, const contender_list *ranked, double all)
{
    const struct frame *caller = ranked->count > 1 ? common_caller(ranked, all) : NULL;
    const char *text = "";
    size_t named = 0;

    for (; named < MIN(ranked->count, NAMED_CANDIDATES); named++) {
        const struct frame *owner = ranked->items[named].owner;
        int percent = (int)(100 * ranked->items[named].rate / all + 0.5);

        if (percent < NAMED_PERCENT)
            break;
        text = arena_printf(arena, "%s%s%s (%d%%)", text, named ? ", " : "",
                            owner ? frame_text(owner).text : "code without a stack", percent);
    }
    if (named < ranked->count)
        text = arena_printf(arena, "%s%s%zu %sfunction%s", text, named ? " and " : "",
                            ranked->count - named, named ? "more " : "",
                            ranked->count - named == 1 ? "" : "s");
    return caller ? arena_printf(arena, "%s, called from %s", text, frame_text(caller).text) : text;
}

const char *describe_candidates(struct report *report, const leak_suspect_list *candidates)
{
    struct lineup lineup = line_up(report, candidates, NULL, NULL);
    contender_list ranked = {0};
    double all = 0;

    vec_for_each (suspect, candidates) {
        struct contender *contender = contender_of(&lineup, suspect, 0);

        if (contender)
            contender->rate += (double)suspect->bytes_per_second;
    }
    table_for_each (slot, &lineup.contenders) {
        vec_push(&ranked, *(struct contender *)slot->value);
        all += vec_last(&ranked)->rate;
    }
    vec_sort(&ranked, fastest_first);

    const char *text = all > 0 ? describe_ranked(&report->arena, &ranked, all) : NULL;

    vec_free(&ranked);
    dismiss(&lineup);
    return text;
}
