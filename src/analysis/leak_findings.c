/* Sites are one leak if they have one kind, one category and one owner, whichever paths lead to it
 * and whichever tier of a JIT ran it. So no two findings in a category begin alike. */
#include "nmtbpf/analysis/leaks.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <inttypes.h>

/* Smaller leaks than these are summed in one more finding. */
#define MAX_FINDINGS 50
#define FILTER_SIZE (1 << 16)

/* One site, or several with one owner. */
struct leak {
    const struct site *site; /* the largest */
    uint64_t site_id;        /* here, so that ranking need not fetch the site */
    int64_t site_bytes;      /* its share of `bytes` */
    struct site_owner owner;
    size_t site_count;
    int64_t bytes, margin_bytes, live_bytes, live_count;
    double mean_age_ms;         /* or thousands of small sites would each be rounded away */
    struct leak_suspect growth; /* zeroed if it does not grow */
};

static bool has_exited(const struct report *report)
{
    return report->target.from_start && report->target.exited;
}

static struct leak leak_of(const struct report *report, const struct site *site,
                           const struct leak_suspect *suspect)
{
    /* Runtimes reserve gigabytes once, which cost nothing until they are touched. */
    bool by_resident = !suspect && site->kind == SITE_MMAP && site->resident_bytes >= 0;
    int64_t bytes = by_resident ? site->resident_bytes : site->live_bytes;

    return (struct leak){
        .site = site,
        .site_id = site->id,
        .site_bytes = bytes,
        .owner = site_owner(site, report->target.program),
        .site_count = 1,
        .bytes = bytes,
        .margin_bytes = MAX(site->live_margin_bytes, 0),
        .live_bytes = site->live_bytes,
        .live_count = MAX(site->live_count, 0),
        .mean_age_ms = (double)site->mean_age_ms,
        .growth = suspect ? *suspect : (struct leak_suspect){0},
    };
}

static void join(struct leak *leak, const struct leak *other)
{
    if (leak->mean_age_ms >= 0 && other->mean_age_ms >= 0 && other->live_count > 0)
        leak->mean_age_ms += (other->mean_age_ms - leak->mean_age_ms) * (double)other->live_count /
                             (double)(leak->live_count + other->live_count);
    leak->site_count += other->site_count;
    leak->bytes += other->bytes;
    leak->margin_bytes += other->margin_bytes;
    leak->live_bytes += other->live_bytes;
    leak->live_count += other->live_count;
    leak->growth.bytes_per_second += other->growth.bytes_per_second;
    leak->growth.margin_bytes_per_second += other->growth.margin_bytes_per_second;
    leak->growth.survivors += other->growth.survivors;
    leak->growth.for_ms = MAX(leak->growth.for_ms, other->growth.for_ms);
}

static uint64_t hash_function(uint64_t seed, const struct frame *frame)
{
    return hash_text(seed, !frame            ? NULL
                           : frame->function ? frame->function
                                             : frame_text(frame).text);
}

/* Of two that are as large, the one with the lower id comes first. */
static bool outranks(int64_t bytes, uint64_t id, int64_t other_bytes, uint64_t other_id)
{
    return bytes != other_bytes ? bytes > other_bytes : id < other_id;
}

/* `by_owner` holds the leaks so far, which live in `arena`. */
static void join_to_owner(struct table *by_owner, struct arena *arena, struct leak leak)
{
    uint64_t key = hash_text(leak.site->kind, leak.site->category);

    key = hash_function(hash_function(key, leak.owner.frame), leak.owner.client);

    struct leak *same = table_get(by_owner, key);

    if (!same) {
        table_put(by_owner, key, arena_copy(arena, &leak, sizeof(leak)));
    } else if (outranks(leak.site_bytes, leak.site_id, same->site_bytes, same->site_id)) {
        join(&leak, same);
        *same = leak;
    } else {
        join(same, &leak);
    }
}

static struct table find_leaks(struct report *report, struct arena *arena,
                               const leak_suspect_list *suspects, site_namer name_site,
                               void *context)
{
    struct table by_site = {0}, by_owner = {0};
    /* Few sites are suspects, and ids come in runs: this stays in the cache, unlike the table. */
    bool *may_be_suspect = arena_alloc(arena, FILTER_SIZE, sizeof(bool));

    vec_for_each (suspect, suspects) {
        may_be_suspect[suspect->site_id % FILTER_SIZE] = true;
        if (!suspect->stalled || report->target.oom_killed)
            table_put(&by_site, suspect->site_id, suspect);
    }
    vec_for_each (site, &report->sites) {
        /* Removed, since a site may be listed twice if its table changed while it was read. */
        const struct leak_suspect *suspect =
            may_be_suspect[site->id % FILTER_SIZE] ? table_remove(&by_site, site->id) : NULL;
        bool is_left = has_exited(report) && !site_is_estimated(report, site);

        if ((!suspect && !is_left) || site->live_bytes <= 0)
            continue;
        if (name_site)
            name_site(site, context);

        struct leak leak = leak_of(report, site, suspect);

        if (leak.bytes && !(is_left && site_is_left_by_runtime(site)))
            join_to_owner(&by_owner, arena, leak);
    }
    table_release(&by_site);
    return by_owner;
}

/* The largest leaks in order, and the sum of the others. Sorting them all would take longer. */
struct ranking {
    const struct leak *largest[MAX_FINDINGS + 2];
    size_t count;
    struct leak others;
};

static void rank(struct ranking *ranking, const struct leak *leak)
{
    const struct leak **largest = ranking->largest;
    size_t place = ranking->count++;

    for (; place && outranks(leak->bytes, leak->site_id, largest[place - 1]->bytes,
                             largest[place - 1]->site_id);
         place--)
        largest[place] = largest[place - 1];
    largest[place] = leak;
    /* A sum of one leak would say less than its own finding. */
    while (ranking->count > MAX_FINDINGS + !ranking->others.site_count)
        join(&ranking->others, largest[--ranking->count]);
}

/* "parse_line", or "deflateInit2_, for compress_reply," */
static const char *describe_owner(struct arena *arena, struct site_owner owner)
{
    if (!owner.frame)
        return "Code without a stack";
    if (!owner.client)
        return arena_strdup(arena, frame_text(owner.frame).text);
    return arena_printf(arena, "%s, for %s,", frame_text(owner.frame).text,
                        frame_text(owner.client).text);
}

static const char *describe_estimate(struct arena *arena, const struct leak *leak)
{
    const struct leak_suspect *growth = &leak->growth;

    return arena_printf(arena,
                        "holds about %s, rising by %s/s (give or take %s/s) for %s; estimated from "
                        "%" PRId64 " surviving samples",
                        size_text(leak->bytes).text, size_text(growth->bytes_per_second).text,
                        size_text(growth->margin_bytes_per_second).text,
                        duration_text(growth->for_ms).text, growth->survivors);
}

static const char *describe_count(struct arena *arena, const struct leak *leak, bool at_exit)
{
    const char *text =
        arena_printf(arena, "%s %s", at_exit ? "left" : "holds", size_text(leak->live_bytes).text);

    if (leak->live_count > 0)
        text = arena_printf(arena, "%s in %" PRId64 " %s%s", text, leak->live_count,
                            site_kinds[leak->site->kind].words, leak->live_count == 1 ? "" : "s");
    if (leak->site_count > 1)
        text = arena_printf(arena, "%s from %zu sites", text, leak->site_count);
    if (leak->bytes != leak->live_bytes)
        text = arena_printf(arena, "%s (%s resident)", text, size_text(leak->bytes).text);
    if (at_exit)
        text = arena_printf(arena, "%s at exit", text);
    if (leak->mean_age_ms >= 0)
        text = arena_printf(arena, "%s, %s old on average", text,
                            duration_text((int64_t)leak->mean_age_ms).text);
    if (leak->growth.for_ms)
        text = arena_printf(arena, "%s, rising by %s/s after %s", text,
                            size_text(leak->growth.bytes_per_second).text,
                            duration_text(leak->growth.for_ms).text);
    return text;
}

static void add_finding(struct report *report, const struct leak *leak)
{
    struct arena *arena = &report->arena;
    const struct leak_suspect *growth = &leak->growth;
    const char *facts = growth->survivors ? describe_estimate(arena, leak)
                                          : describe_count(arena, leak, has_exited(report));

    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = leak->bytes,
                 .resident_bytes = FIGURE_UNKNOWN,
                 .owner = leak->owner.frame,
                 .category = leak->site->category,
                 .margin_bytes = leak->margin_bytes,
                 .site = leak->site - report->sites.items,
                 .bytes_per_second = growth->for_ms ? growth->bytes_per_second : FIGURE_UNKNOWN,
                 .margin_bytes_per_second = growth->margin_bytes_per_second,
                 .age_ms = leak->mean_age_ms < 0 && growth->for_ms ? growth->for_ms
                                                                   : (int64_t)leak->mean_age_ms,
                 .text = arena_printf(arena, "%s %s", describe_owner(arena, leak->owner), facts),
             });
}

static void add_remainder(struct report *report, const struct leak *sum)
{
    bool at_exit = has_exited(report);

    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = sum->bytes,
                 .resident_bytes = FIGURE_UNKNOWN,
                 .margin_bytes = sum->margin_bytes,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = FIGURE_UNKNOWN,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(&report->arena, "%zu smaller sites %s %s %s", sum->site_count,
                                      at_exit ? "left" : "hold", size_text(sum->bytes).text,
                                      at_exit ? "at exit" : "and keep rising"),
             });
}

void report_add_leaks(struct report *report, const leak_suspect_list *suspects,
                      site_namer name_site, void *context)
{
    struct arena arena = {0};
    struct table leaks = find_leaks(report, &arena, suspects, name_site, context);
    struct ranking ranking = {.others.mean_age_ms = FIGURE_UNKNOWN};

    table_for_each (slot, &leaks)
        rank(&ranking, slot->value);
    for (size_t i = 0; i < ranking.count; i++)
        add_finding(report, ranking.largest[i]);
    if (ranking.others.site_count)
        add_remainder(report, &ranking.others);
    table_release(&leaks);
    arena_release(&arena);
}
