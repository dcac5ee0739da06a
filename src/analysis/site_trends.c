/* From the sites' past to suspects. A cause is judged by the sum of its sites, each of which may be
 * too small or too erratic to show anything. */
#include "site_trends.h"

#include "causes.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"
#include "site_growth.h"

#include <math.h>

/* A site whose blocks have been replaced more often than this is churn, not a table. */
#define MAX_TABLE_TURNS 8
/* Of blocks with random lifetimes, one in twenty lives three times the mean. */
#define LIVES_TO_STAND_OUT 3
/* In their first minutes, HotSpot and V8 were seen to take up to 5 MB, or 3%, in one place. */
#define UPKEEP_BYTES (16 << 20)
#define UPKEEP_PERCENT 5

struct member {
    const struct site *site;
    const struct site_trend *trend;
    double gain; /* since the start of the judged span */
    bool leaks_alone;
};

/* The sites of one cause and kind. */
struct group {
    VEC(struct member) members;
    double live[TREND_POINTS], resident[TREND_POINTS];
    struct leak_suspect whole; /* its rate is 0 unless the sum keeps growing */
    int64_t rate_alone;        /* of the members that are suspects by themselves */
    const struct frame *owner;
    bool is_cleared;
};

typedef VEC(struct group *) group_list;

static bool is_suspect(const struct site_trend *trend)
{
    return trend->alone.bytes_per_second && !trend->alone.stalled;
}

static double gain_of(const struct site_trends *trends, const struct site_trend *trend)
{
    return (double)trend->points.live[trends->count - 1] -
           trend->points.live[trend_start(trends->count)];
}

/* Names are dear, and most processes have nothing that could be growing. */
static bool may_have_suspects(const struct site_trends *trends)
{
    double gains = 0;

    vec_for_each (trend, &trends->sites) {
        if (trend->alone.bytes_per_second)
            return true;
        gains += MAX(gain_of(trends, trend), 0);
    }
    return gains >= MIN_GROWTH_BYTES;
}

/* `sign` is -1 to ask whether the sum keeps falling. */
static struct leak_suspect judge_sum(const struct site_trends *trends, const double *bytes,
                                     int sign, bool churns)
{
    struct site_growth growth = {0};
    double base = sign < 0 ? bytes[0] : 0;
    size_t first = 0;

    for (size_t i = 1; sign < 0 && i < trends->count; i++)
        base = MAX(base, bytes[i]);
    while (sign > 0 && first + 1 < trends->count && bytes[first] <= 0)
        first++;
    for (size_t i = first; i < trends->count; i++) {
        struct site_sample sample = {trends->at_ms[i], (int64_t)(base + sign * bytes[i]), 0};

        if (churns && i > first)
            sample.allocated_bytes = INT64_MAX;
        if (i == first)
            site_growth_start(&growth, sample);
        else
            site_growth_add(&growth, sample);
    }
    return (struct leak_suspect){.bytes_per_second = site_growth_rate(&growth),
                                 .for_ms = growth.last.at_ms - growth.first.at_ms};
}

static int64_t freed_by(const struct site *site)
{
    return MAX(site->allocated_bytes - site->live_bytes, 0);
}

/* How long the blocks live of the members that are no suspects, by Little's law; 0 if they stay. */
static double others_life_ms(const struct site_trends *trends, const struct group *group)
{
    double live[TREND_POINTS] = {0}, peak = 0, freed = 0;

    vec_for_each (member, &group->members) {
        if (is_suspect(member->trend))
            continue;
        freed += (double)freed_by(member->site);
        for (size_t i = 0; i < trends->count; i++) {
            live[i] += member->trend->points.live[i];
            peak = MAX(peak, live[i]);
        }
    }
    return freed > 0 ? peak / freed * (double)(trends->at_ms[trends->count - 1] - trends->at_ms[0])
                     : 0;
}

/* Among the sites of a table whose entries turn over, some rise for a while: by chance, or because
 * a JIT has moved the code to another tier. One that leaks keeps its blocks for much longer. */
static bool stands_out(const struct member *member, double others_life_ms)
{
    const struct site *site = member->site;
    double for_ms = (double)member->trend->alone.for_ms;
    double life_ms =
        for_ms * (double)site->live_bytes / (double)MAX(freed_by(site), site->live_bytes);

    return life_ms > LIVES_TO_STAND_OUT * others_life_ms;
}

/* The last point at which it had leapt in size for being full, as an array or a pool does. 0 if it
 * never has, or if it shrinks too. */
static size_t last_outgrown(const struct site_trends *trends, const struct group *group)
{
    const double *live = group->live;
    size_t leap = 0;

    for (size_t i = 1; i < trends->count; i++) {
        /* The point before may have caught an array while it was being copied. */
        if (live[i] < live[i - 1] && (leap != i - 1 || !leap || live[i] <= live[i - 2]))
            return 0;
        if (live[i - 1] > 0 && MIN(live[i], live[trends->count - 1]) > live[i - 1] * LEAP_FACTOR &&
            group->resident[i - 1] > live[i - 1] / 2)
            leap = i;
    }
    return leap;
}

/* Between its rare leaps it lies level, but its pages fill all the while. */
static struct leak_suspect judge_filling(const struct site_trends *trends, struct group *group)
{
    /* A new block counts as wholly resident until the next scan. */
    for (size_t i = trends->count - 1; i > 0; i--)
        group->resident[i - 1] = MIN(group->resident[i - 1], group->resident[i]);
    return judge_sum(trends, group->resident, 1, false);
}

static void judge_group(const struct site_trends *trends, struct group *group)
{
    double life_ms = others_life_ms(trends, group);
    int64_t freed = 0, live = 0;

    vec_for_each (member, &group->members) {
        member->leaks_alone = is_suspect(member->trend) && stands_out(member, life_ms);
        group->rate_alone += member->leaks_alone ? member->trend->alone.bytes_per_second : 0;
        freed += freed_by(member->site);
        live += member->site->live_bytes;
    }
    if (group->members.count > 1)
        group->whole = judge_sum(trends, group->live, 1, freed > live / 4);

    size_t leap = last_outgrown(trends, group);
    bool is_found = group->whole.bytes_per_second || group->rate_alone;

    if (leap > (is_found ? trends->count / 2 : 0)) {
        struct leak_suspect filling = judge_filling(trends, group);

        group->whole = filling.bytes_per_second ? filling : group->whole;
    }
    group->whole.kind = group->members.items[0].site->kind;
}

/* Churn through the same function gains and loses by chance, and is no part of its leak. */
static double leaked_by(const struct member *member, bool with_churn)
{
    bool keeps = member->site->live_bytes >= member->site->allocated_bytes / MAX_TABLE_TURNS;

    return with_churn || keeps || member->leaks_alone ? MAX(member->gain, 0) : 0;
}

static double sum_leaked(const struct group *group, bool with_churn)
{
    double sum = 0;

    vec_for_each (member, &group->members)
        sum += leaked_by(member, with_churn);
    return sum;
}

/* Shares the group's rate among its sites, by what each has gained. */
static void add_whole(const struct group *group, leak_suspect_list *suspects)
{
    bool with_churn = sum_leaked(group, false) < sum_leaked(group, true) / 4;
    double all = sum_leaked(group, with_churn), so_far = 0;
    int64_t shared = 0;

    vec_for_each (member, &group->members) {
        struct leak_suspect suspect = group->whole;

        if (leaked_by(member, with_churn) <= 0)
            continue;
        so_far += leaked_by(member, with_churn);
        suspect.site_id = member->site->id;
        suspect.bytes_per_second =
            llround((double)group->whole.bytes_per_second * so_far / all) - shared;
        shared += suspect.bytes_per_second;
        vec_push(suspects, suspect);
    }
}

static void add_group(const struct group *group, leak_suspect_list *suspects)
{
    if (group->whole.bytes_per_second) {
        add_whole(group, suspects);
        return;
    }
    vec_for_each (member, &group->members) {
        struct leak_suspect suspect = member->trend->alone;

        if (suspect.bytes_per_second && (suspect.stalled || member->leaks_alone))
            vec_push(suspects, suspect);
    }
}

/* A virtual machine's compilers, tables and heaps grow for as long as it warms up. Its heaps say
 * nothing of who fills them, and the rest is worth a finding only once it is large. */
static bool is_runtimes_upkeep(const struct report *report, const struct group *group)
{
    int64_t notable = MIN(report->total.resident_bytes / 100 * UPKEEP_PERCENT, UPKEEP_BYTES);
    int64_t resident = 0;
    bool is_own = true, is_heap = true;

    vec_for_each (member, &group->members) {
        resident += MAX(member->site->resident_bytes, 0);
        is_own &= site_is_machine_structure(member->site);
        is_heap &= site_is_runtime_heap(member->site);
    }
    is_own |= group->owner && frame_is_interpreter(group->owner);
    return is_heap || (is_own && resident < notable);
}

static struct rising_cause describe_rise(const struct holder_trends *holders, struct group *group)
{
    struct rising_cause cause = {.bytes_per_second =
                                     group->whole.bytes_per_second ?: group->rate_alone,
                                 .smallest_bytes = INT64_MAX / 4,
                                 .is_turnover = &group->is_cleared};

    vec_for_each (member, &group->members) {
        const struct site *site = member->site;

        if (site->live_count <= 0 || !(group->whole.bytes_per_second || member->leaks_alone))
            continue;
        cause.bytes += site->live_bytes;
        if (site->mean_age_ms > 0)
            cause.renewed_per_second += site->live_bytes / site->mean_age_ms * 500;
        if (holders) {
            struct site_holding holding = holder_trends_of_site(holders, site->id);

            cause.holding.bytes += holding.bytes;
            cause.holding.grown_bytes += holding.grown_bytes;
        }
        cause.smallest_bytes = MIN(cause.smallest_bytes, site->live_bytes / site->live_count);
        cause.largest_bytes = MAX(cause.largest_bytes, site->live_bytes / site->live_count);
    }
    return cause;
}

static void clear_turnover(const struct site_trends *trends, const group_list *groups)
{
    rising_cause_list rising = {0};
    double falling = 0;

    vec_for_each (each, groups) {
        struct group *group = *each;

        if (group->whole.kind != SITE_MALLOC)
            continue;
        if (group->whole.bytes_per_second || group->rate_alone)
            vec_push(&rising, describe_rise(trends->turnover.holders, group));
        else
            falling += (double)judge_sum(trends, group->live, -1, false).bytes_per_second;
    }
    turnover_judge(&trends->turnover, falling, &rising);
    vec_free(&rising);
}

static void add_member(const struct site_trends *trends, struct group *group,
                       const struct site *site, const struct site_trend *trend)
{
    vec_push(&group->members, (struct member){site, trend, .gain = gain_of(trends, trend)});
    for (size_t i = 0; i < trends->count; i++) {
        group->live[i] += trend->points.live[i];
        group->resident[i] += trend->points.resident[i];
    }
}

static group_list group_by_cause(const struct site_trends *trends, struct report *report,
                                 site_namer name_site, void *context)
{
    AUTO_FREE const struct site_trend **of_site =
        mem_alloc(report->sites.count + 1, sizeof(void *));
    AUTO_FREE bool *wanted = mem_alloc(report->sites.count + 1, sizeof(bool));
    struct table by_id = {0}, by_cause = {0};
    group_list groups = {0};

    vec_for_each (trend, &trends->sites)
        table_put(&by_id, trend->alone.site_id, trend);
    for (size_t i = 0; i < report->sites.count; i++) {
        of_site[i] = table_remove(&by_id, report->sites.items[i].id);
        wanted[i] = of_site[i];
    }

    struct causes *causes = causes_create(report, wanted, name_site, context);

    for (size_t i = 0; i < report->sites.count; i++) {
        const struct site *site = &report->sites.items[i];

        if (!wanted[i])
            continue;

        struct cause cause = cause_of(causes, site);
        uint64_t key = cause.key + site->kind;

        if (!table_get(&by_cause, key)) {
            vec_push(&groups, mem_alloc(1, sizeof(struct group)));
            (*vec_last(&groups))->owner = cause.owner.frame;
            table_put(&by_cause, key, *vec_last(&groups));
        }
        add_member(trends, table_get(&by_cause, key), site, of_site[i]);
    }
    causes_destroy(causes);
    table_release(&by_id);
    table_release(&by_cause);
    return groups;
}

void site_trends_find_suspects(const struct site_trends *trends, struct report *report,
                               site_namer name_site, void *context, leak_suspect_list *suspects)
{
    if (!may_have_suspects(trends))
        return;

    group_list groups = group_by_cause(trends, report, name_site, context);

    vec_for_each (group, &groups)
        judge_group(trends, *group);
    clear_turnover(trends, &groups);
    vec_for_each (group, &groups) {
        if (!(*group)->is_cleared && !is_runtimes_upkeep(report, *group))
            add_group(*group, suspects);
        vec_free(&(*group)->members);
        free(*group);
    }
    vec_free(&groups);
}

void site_trends_destroy(struct site_trends *trends)
{
    vec_free(&trends->sites);
    free(trends);
}
