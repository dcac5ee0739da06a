/* What has lasted bounds what each piece of code can be leaking, as for malloc's blocks. A function
 * is to blame if all that was made elsewhere cannot explain a group's growth. Several lines usually
 * build one leaked structure, so it is the innermost function beneath which they all lie. */
#include "nmtbpf/analysis/small_objects.h"

#include "leak.h"
#include "nmtbpf/analysis/holders.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/growth_summary.h"

#include <inttypes.h>
#include <math.h>

/* Code that no sample has caught may have this many samples' worth, 11 times in 12. */
#define UNSEEN_SAMPLES 2.5
#define MIN_SAMPLES 8
#define MIN_WINDOWS 2
#define MAX_UNEVENNESS 8
/* Beyond this, what it makes must mostly be freed later: it is a cache that turns over. */
#define RATE_TOLERANCE 2
/* A caller is named if this much of the blamed blocks were made beneath it. */
#define USUAL_CALLER 0.8
#define MAX_CALLERS 2
/* Of a finding of growth. It is in resident bytes, and measured over another time. */
#define EXPLAINED_SHARE 0.6
#define LEAST_SHARE 0.3
#define ADVICE                                                                                     \
    "Bound %s. It has only risen so far, as a cache that is still filling would: if it may be "    \
    "one, watch for longer."

/* One site's lasting objects in a group. Rates are in bytes a second. */
struct party {
    struct site site;
    double most_rate;            /* of all */
    double least_rate, own_rate; /* the bounds for those that it is known to have made */
    int64_t own_count;
    const char *type; /* of one of those */
};

struct hearing {
    const struct growth_group *group;
    VEC(struct party) parties;
    double unseen_rate;
};

struct verdict {
    const struct frame *owner, *through, *callers[MAX_CALLERS];
    const char *type;
    double bytes, rate;
    double margin; /* as a part of those */
    int64_t for_ms, samples;
};

typedef VEC(struct verdict) verdict_list;

/* False if the group's sizes have not been watched for long enough. */
static bool hear(const struct object_samples *samples, struct hearing *hearing)
{
    const struct growth_group *group = hearing->group;
    double unevenness = MIN(group->rise.unevenness, MAX_UNEVENNESS);
    const struct object_exposure *best = samples->exposures;
    struct table places = {0}; /* from a site's id to its place among the parties, from 1 */

    for (uint32_t index = 0; index < FINE_CLASSES; index++) {
        if (class_set_has(&group->classes, index) &&
            samples->exposures[index].windows > best->windows)
            best = &samples->exposures[index];
    }
    if (best->windows < MIN_WINDOWS * unevenness || best->least_seconds <= 0)
        return false;
    hearing->unseen_rate =
        UNSEEN_SAMPLES * unevenness * (double)group->typical_bytes / best->least_seconds;
    vec_for_each (object, &samples->objects) {
        const struct object_exposure *exposure = &samples->exposures[size_class(object->bytes)];
        uintptr_t place = (uintptr_t)table_get(&places, object->site);

        if (!class_set_has(&group->classes, size_class(object->bytes)) ||
            exposure->least_seconds <= 0)
            continue;
        if (!place) {
            vec_push(&hearing->parties, (struct party){.site.id = object->site});
            place = hearing->parties.count;
            table_put(&places, object->site, (void *)place);
        }

        struct party *party = &hearing->parties.items[place - 1];
        bool is_own = object->type[0];

        party->most_rate += object->bytes / exposure->least_seconds;
        party->own_rate += is_own * object->bytes / exposure->least_seconds;
        party->least_rate += is_own * object->bytes / exposure->most_seconds;
        party->own_count += is_own;
        party->type = is_own ? object->type : party->type;
    }
    table_release(&places);
    return true;
}

/* The sum of the parties that have the function in their stack, or with NULL of all. */
static struct party sum_beneath(const struct hearing *hearing, const struct frame *function)
{
    uint64_t wanted = frame_hash_function(0, function);
    struct party sum = {0};

    vec_for_each (party, &hearing->parties) {
        bool found = !function;

        for (size_t i = 0; !found && i < party->site.frame_count; i++)
            found = frame_is_interpreted(party->site.frames[i]) &&
                    frame_hash_function(0, party->site.frames[i]) == wanted;
        sum.most_rate += found * party->most_rate;
        sum.own_rate += found * party->own_rate;
        sum.least_rate += found * party->least_rate;
        sum.own_count += found * party->own_count;
    }
    return sum;
}

/* Everything lies beneath a script's top level, so that says nothing. */
static bool is_top_level(const struct site *site, size_t line)
{
    return site->frames[line]->function[0] == '<' &&
           site_next_line(site, line) == site->frame_count;
}

/* Fills what the leader's stack says around the blamed frame. */
static void describe_path(const struct report *report, const struct hearing *hearing,
                          const struct site *site, size_t line, struct verdict *verdict)
{
    struct site_owner first = site_owner(report, site, 0);
    double own_rate = sum_beneath(hearing, verdict->owner).own_rate;

    verdict->through = first.frame == verdict->owner ? first.within ?: first.through : first.frame;
    for (size_t i = 0; i < MAX_CALLERS; i++) {
        line = site_next_line(site, line);
        if (line == site->frame_count || is_top_level(site, line) ||
            sum_beneath(hearing, site->frames[line]).own_rate < USUAL_CALLER * own_rate)
            return;
        verdict->callers[i] = site->frames[line];
    }
}

static bool judge(const struct report *report, const struct hearing *hearing,
                  struct verdict *verdict)
{
    const struct series_rise *rise = &hearing->group->rise;
    const struct party *leader = hearing->parties.items;
    double all_rates = sum_beneath(hearing, NULL).most_rate;

    vec_for_each (party, &hearing->parties)
        leader = party->own_rate > leader->own_rate ? party : leader;

    const struct site *site = &leader->site;
    size_t first = site_responsible_frame(site);

    if (!site->frame_count || !frame_is_interpreted(site->frames[first]))
        return false;
    for (size_t line = first;
         line < site->frame_count && (line == first || !is_top_level(site, line));
         line = site_next_line(site, line)) {
        struct party blamed = sum_beneath(hearing, site->frames[line]);
        double share = blamed.most_rate / all_rates;

        if (all_rates - blamed.most_rate + hearing->unseen_rate >= RIVALS_TOO_LIGHT * rise->rate)
            continue;
        *verdict = (struct verdict){
            .owner = site->frames[line],
            .type = leader->type,
            .bytes = share * hearing->group->bytes,
            .rate = share * rise->rate,
            .margin = hypot((all_rates - blamed.most_rate + hearing->unseen_rate) / all_rates,
                            rise->margin / rise->rate),
            .for_ms = rise->span_ms,
            .samples = blamed.own_count,
        };
        describe_path(report, hearing, site, line, verdict);
        return blamed.own_count >= MIN_SAMPLES &&
               blamed.least_rate <= RATE_TOLERANCE * rise->unevenness * (rise->rate + rise->margin);
    }
    return false;
}

/* The groups come fastest first, so the first verdict on a function has its main line. */
static void add_verdict(verdict_list *verdicts, struct verdict verdict)
{
    vec_for_each (known, verdicts) {
        if (frame_hash_function(0, known->owner) != frame_hash_function(0, verdict.owner))
            continue;
        known->bytes += verdict.bytes;
        known->rate += verdict.rate;
        known->margin = MAX(known->margin, verdict.margin);
        known->samples += verdict.samples;
        return;
    }
    vec_push(verdicts, verdict);
}

static const char *describe(struct arena *arena, const struct verdict *verdict)
{
    const char *text = describe_place(arena, verdict->owner);

    if (verdict->through)
        text = arena_printf(arena, "%s, through %s", text,
                            describe_callee(arena, verdict->owner, verdict->through));
    for (size_t i = 0; i < MAX_CALLERS && verdict->callers[i]; i++)
        text = arena_printf(arena, "%s, for %s", text, describe_place(arena, verdict->callers[i]));
    return arena_printf(arena,
                        "%s%s has made about %s of small objects that stay, such as %s, rising by "
                        "%s/s (give or take %s/s) for %s so far; estimated from %" PRId64
                        " surviving samples",
                        text, verdict->through || verdict->callers[0] ? "," : "",
                        size_text(llround(verdict->bytes)).text, verdict->type,
                        size_text(llround(verdict->rate)).text,
                        size_text(llround(verdict->rate * verdict->margin)).text,
                        duration_text(verdict->for_ms).text, verdict->samples);
}

/* In bytes a second; 0 without a holder. */
static double gain_of(const struct holder_trends *holders, const char *path)
{
    for (size_t i = 0; holders && path && i < holders->rising_count; i++) {
        if (holders->rising[i].path && strcmp(holders->rising[i].path, path) == 0)
            return (double)holders->rising[i].grown_bytes * 1000 / (double)holders->span_ms;
    }
    return 0;
}

/* Also if its holder leaves too little of it for half of what the verdicts say is made. */
static bool is_explained(const struct finding *growth, const struct holder_trends *holders,
                         double rate)
{
    double all = (double)growth->bytes_per_second;

    return rate >= EXPLAINED_SHARE * all ||
           (rate >= LEAST_SHARE * all && all - gain_of(holders, growth->holder) <= rate / 2);
}

/* Removes the finding on the heap or its arenas that the verdicts explain, and returns it. */
static struct finding explain_growth(struct report *report, const char *category,
                                     const verdict_list *verdicts,
                                     const struct holder_trends *holders)
{
    double bytes = 0, rate = 0;

    vec_for_each (verdict, verdicts) {
        bytes += verdict->bytes;
        rate += verdict->rate;
    }
    if (report->growth) {
        struct report_growth growth = *report->growth;

        growth.explained_bytes = MAX(MIN(growth.explained_bytes + llround(bytes), growth.bytes), 0);
        report->growth = arena_copy(&report->arena, &growth, sizeof(growth));
    }
    vec_for_each (finding, &report->findings) {
        struct finding explained = *finding;

        if ((finding->kind == FINDING_GROWTH || finding->pool) && finding->category &&
            strcmp(finding->category, category) == 0 && is_explained(finding, holders, rate)) {
            *finding = report->findings.items[--report->findings.count];
            return explained;
        }
    }
    return (struct finding){0};
}

/* The probes cannot tell who makes the objects that Python reuses. So all that the holder gains is
 * the same leak. */
static void take_over(struct arena *arena, struct finding *leak, const struct finding *growth,
                      const struct holder_trends *holders)
{
    int64_t gain = MIN(llround(gain_of(holders, growth->holder)), growth->bytes_per_second);
    int64_t rest = gain - leak->bytes_per_second;

    if (growth->advice == unheld_advice) {
        leak->text = arena_printf(arena, "%s; no pointer to them was found", leak->text);
        leak->advice = unheld_advice;
    }
    if (!growth->holder)
        return;
    leak->holder = growth->holder;
    leak->text = arena_printf(arena, "%s; held by %s", leak->text, leak->holder);
    leak->advice = arena_printf(arena, ADVICE, leak->holder);
    if (rest <= leak->margin_bytes_per_second)
        return;
    leak->text =
        arena_printf(arena, "%s, which gains %s/s in all", leak->text, size_text(gain).text);
    leak->bytes_per_second += rest;
    leak->margin_bytes_per_second += rest;
}

static struct finding make_finding(struct arena *arena, const char *category,
                                   const struct verdict *verdict)
{
    return (struct finding){
        .kind = FINDING_LEAK,
        .bytes = llround(verdict->bytes),
        .resident_bytes = llround(verdict->bytes),
        .margin_bytes = llround(verdict->bytes * verdict->margin),
        .site = FIGURE_UNKNOWN,
        .owner = verdict->owner,
        .category = category,
        .bytes_per_second = llround(verdict->rate),
        .margin_bytes_per_second = llround(verdict->rate * verdict->margin),
        .age_ms = verdict->for_ms,
        .text = describe(arena, verdict),
        .advice = arena_printf(arena, ADVICE, "whatever keeps what is made here"),
    };
}

void report_add_small_objects(struct report *report, const struct object_evidence *evidence,
                              const struct holder_trends *holders, site_namer name_site,
                              void *context)
{
    const struct growth_figures *growth = &evidence->growth;
    verdict_list verdicts = {0};
    double all_rates = 0;

    /* An interpreter frees its objects as it ends. */
    if (!evidence->samples ||
        (report->target.exited && report->target.from_start && !report->target.oom_killed))
        return;
    for (size_t i = 0; i < growth->group_count; i++) {
        struct hearing hearing = {.group = &growth->groups[i]};
        struct verdict verdict;

        if (!hear(evidence->samples, &hearing) || !hearing.parties.count)
            continue;
        vec_for_each (party, &hearing.parties)
            name_site(&party->site, context);
        if (judge(report, &hearing, &verdict)) {
            add_verdict(&verdicts, verdict);
            all_rates += verdict.rate;
        }
        vec_free(&hearing.parties);
    }

    const char *category = evidence->samples->category;
    struct finding explained =
        verdicts.count ? explain_growth(report, category, &verdicts, holders) : (struct finding){0};

    vec_for_each (verdict, &verdicts) {
        struct finding leak = make_finding(&report->arena, category, verdict);

        /* Its holder has most of the growth, so it is that of a function which has too. */
        if (verdict->rate > USUAL_CALLER * all_rates)
            take_over(&report->arena, &leak, &explained, holders);
        vec_push(&report->findings, leak);
    }
    vec_free(&verdicts);
}
