#include "findings.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/site_owner.h"

#include <inttypes.h>

#define MOST_KINDS 1024
#define MOST_REPORTED 50
#define MOST_SITES_OF_ONE 256
/* So many forked processes that leave the same are workers, which customarily end untidily. */
#define SEVERAL_WORKERS 3
#define SHORT_LIFE_MS 10000

struct joined_finding {
    struct finding sum; /* its words and its pid are those of the largest; it has no sites */
    char *text, *advice, *holder;
    int64_t largest_weight;
    bool largest_is_alive;
    struct joined_site *site;
    joined_site_list sites;
    const struct life_votes *votes; /* that may acquit it; or NULL */
    int64_t oldest_ms;
    bool has_master;      /* a process that is no fork */
    bool is_left_by_fork; /* at an exit, and not seen to rise */
};

void joined_findings_release(struct joined_findings *all)
{
    table_for_each (slot, &all->by_key) {
        struct joined_finding *joined = slot->value;

        free(joined->text);
        free(joined->advice);
        free(joined->holder);
        vec_free(&joined->sites);
        free(joined);
    }
    table_release(&all->by_key);
}

static char *copy_text(const char *text)
{
    return text ? mem_strdup(text) : NULL;
}

static void replace_text(char **place, const char *text)
{
    free(*place);
    *place = copy_text(text);
}

void joined_findings_copy(struct joined_findings *all, const struct joined_findings *ended)
{
    table_for_each (slot, &ended->by_key) {
        struct joined_finding *copy = mem_alloc(1, sizeof(*copy));

        *copy = *(const struct joined_finding *)slot->value;
        copy->text = copy_text(copy->text);
        copy->advice = copy_text(copy->advice);
        copy->holder = copy_text(copy->holder);
        vec_unshare(&copy->sites);
        table_put(&all->by_key, slot->key, copy);
    }
}

static void add_site(struct joined_finding *joined, struct joined_site *site)
{
    vec_for_each (known, &joined->sites) {
        if (*known == site)
            return;
    }
    vec_push(&joined->sites, site);
}

static void take_words(struct joined_finding *joined, struct joined_sites *sites,
                       const struct family_member *member, const struct finding *finding)
{
    joined->largest_weight = finding_weight(finding);
    joined->largest_is_alive = !member->report->target.exited;
    joined->site = finding->site >= 0 ? member->sites.items[finding->site] : NULL;
    joined->sum.pid = member->report->target.pid;
    joined->sum.owner = joined_frame(sites, finding->owner);
    joined->sum.category = joined_text(sites, finding->category);
    joined->sum.pool = finding->pool;
    joined->sum.age_ms = finding->age_ms;
    replace_text(&joined->text, finding->text);
    replace_text(&joined->advice, finding->advice);
    replace_text(&joined->holder, finding->holder);
    if (joined->site)
        add_site(joined, joined->site);
}

static void add_figures(struct finding *sum, const struct finding *finding, bool is_alive)
{
    sum->bytes = figure_add(sum->bytes, finding->bytes);
    sum->resident_bytes = figure_add(sum->resident_bytes, finding->resident_bytes);
    sum->margin_bytes += MAX(finding->margin_bytes, 0);
    if (is_alive && finding->bytes_per_second != FIGURE_UNKNOWN) {
        sum->bytes_per_second = MAX(sum->bytes_per_second, 0) + finding->bytes_per_second;
        sum->margin_bytes_per_second += MAX(finding->margin_bytes_per_second, 0);
    }
}

/* A heap's free space has gone with its process. */
static bool outlasts_process(const struct finding *finding)
{
    return finding->kind != FINDING_RETENTION && finding->kind != FINDING_FRAGMENTATION &&
           finding->kind != FINDING_BLOAT;
}

static struct joined_finding *find_joined(struct joined_findings *all, const struct report *process,
                                          const struct finding *finding)
{
    bool is_left = finding->kind == FINDING_LEAK && process->target.exited &&
                   process->target.from_start && finding->bytes_per_second == FIGURE_UNKNOWN;
    uint64_t seed = 3 * (uint64_t)finding->kind + is_left + (is_left && process->target.forked);
    uint64_t key =
        finding->owner ? frame_hash_function(seed, finding->owner)
        : finding->kind == FINDING_UNSHARED
            ? hash_text(seed, process->target.program)
            : hash_text(hash_text(hash_text(seed, process->target.program), finding->category),
                        finding->holder);
    struct joined_finding *joined = table_get(&all->by_key, key);

    /* What is left at exit must not crowd out what grows. */
    if (joined || all->by_key.count >= (is_left ? MOST_KINDS / 2 : MOST_KINDS))
        return joined;
    joined = mem_alloc(1, sizeof(*joined));
    joined->sum = (struct finding){.kind = finding->kind, .bytes_per_second = FIGURE_UNKNOWN};
    joined->is_left_by_fork = is_left && process->target.forked;
    table_put(&all->by_key, key, joined);
    return joined;
}

void joined_findings_add(struct joined_findings *all, struct joined_sites *sites,
                         const struct family_member *member, const struct table *programs)
{
    const struct report *process = member->report;
    const struct program_votes *program =
        table_get(programs, (uintptr_t)joined_text(sites, process->target.program));
    bool is_alive = !process->target.exited;
    struct table counted = {0};

    vec_for_each (finding, &process->findings) {
        struct joined_finding *joined =
            is_alive || outlasts_process(finding) ? find_joined(all, process, finding) : NULL;

        if (!joined)
            continue;
        if (!joined->text || is_alive > joined->largest_is_alive ||
            (is_alive == joined->largest_is_alive &&
             finding_weight(finding) > joined->largest_weight))
            take_words(joined, sites, member, finding);
        joined->sum.process_count += !table_get(&counted, (uintptr_t)joined);
        table_put(&counted, (uintptr_t)joined, joined);
        add_figures(&joined->sum, finding, is_alive);
        for (size_t i = 0; i < finding->site_count && joined->sites.count < MOST_SITES_OF_ONE; i++)
            add_site(joined, member->sites.items[finding->sites[i]]);
        joined->has_master |= !process->target.forked;
        joined->oldest_ms = MAX(joined->oldest_ms, process->duration_ms);
        if (finding->kind == FINDING_LEAK && joined->site)
            joined->votes = &joined->site->votes;
        else if (finding->kind == FINDING_GROWTH && !finding->category && program)
            joined->votes = &program->votes;
    }
    table_release(&counted);
}

/* `covered` has the owners of the family's own leaks. */
static bool is_news(const struct joined_finding *joined, const struct table *covered)
{
    const struct finding *sum = &joined->sum;

    if (sum->kind == FINDING_LEAK && sum->owner &&
        table_get(covered, frame_hash_function(0, sum->owner)))
        return false;
    /* One short life could not tell the cause of its growth, and the family's findings do. */
    if (sum->kind == FINDING_GROWTH && joined->votes && covered->count && !joined->has_master &&
        joined->oldest_ms <= MAX(2 * joined->votes->longest_life_ms, SHORT_LIFE_MS))
        return false;
    if (joined->is_left_by_fork && sum->process_count >= SEVERAL_WORKERS)
        return false;
    return !joined->votes || !life_votes_acquit(joined->votes, joined->oldest_ms);
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static void add_finding(struct report *family, const struct joined_finding *joined)
{
    struct arena *arena = &family->arena;
    struct finding finding = joined->sum;
    int64_t *sites = arena_alloc(arena, joined->sites.count, sizeof(*sites));

    for (size_t i = 0; i < joined->sites.count; i++)
        sites[i] = joined->sites.items[i]->index;
    qsort(sites, joined->sites.count, sizeof(*sites), by_value);
    finding.sites = sites;
    finding.site_count = joined->sites.count;
    finding.site = joined->site ? joined->site->index : FIGURE_UNKNOWN;
    finding.advice = arena_strdup(arena, joined->advice);
    finding.holder = arena_strdup(arena, joined->holder);
    finding.text = arena_printf(arena, "%s (%sprocess %" PRId64 "%s)", joined->text,
                                joined->largest_is_alive ? "" : "ended ", finding.pid,
                                finding.process_count == 1
                                    ? ""
                                    : arena_printf(arena, "; %s in %" PRId64 " processes",
                                                   size_text(MAX(finding.bytes, 0)).text,
                                                   finding.process_count));
    vec_push(&family->findings, finding);
}

static int heaviest_first(const void *left, const void *right)
{
    const struct joined_finding *a = *(const struct joined_finding *const *)left;
    const struct joined_finding *b = *(const struct joined_finding *const *)right;

    return COMPARE(finding_weight(&b->sum), finding_weight(&a->sum)) ?: strcmp(a->text, b->text);
}

void joined_findings_report(const struct joined_findings *all, struct report *family)
{
    VEC(const struct joined_finding *) news = {0};
    struct table covered = {0};

    vec_for_each (finding, &family->findings)
        table_put(&covered, frame_hash_function(0, finding->owner), family);
    table_for_each (slot, &all->by_key) {
        if (is_news(slot->value, &covered))
            vec_push(&news, slot->value);
    }
    vec_sort(&news, heaviest_first);
    for (size_t i = 0; i < MIN(news.count, MOST_REPORTED); i++)
        add_finding(family, news.items[i]);
    table_release(&covered);
    vec_free(&news);
}
