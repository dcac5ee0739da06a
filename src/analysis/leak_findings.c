/* Sites are one leak if they have one kind, one category and one owner, whichever paths lead to it
 * and whichever tier of a JIT ran it. So no two findings in a category begin alike. */
#include "nmtbpf/analysis/leaks.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <inttypes.h>

/* Smaller leaks than these are summed in one more finding. */
#define MAX_FINDINGS 50

/* One site, or several with one owner. */
struct leak {
    const struct site *site; /* the largest */
    struct site_owner owner;
    size_t site_count;
    int64_t bytes, margin_bytes, live_bytes, live_count, mean_age_ms;
    struct leak_suspect growth; /* zeroed if it does not grow */
};

typedef VEC(struct leak) leak_list;

static bool has_exited(const struct report *report)
{
    return report->target.from_start && report->target.exited;
}

static int largest_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    int order = COMPARE(b->bytes, a->bytes);

    return order ? order : COMPARE(a->site->id, b->site->id);
}

static struct leak leak_of(const struct report *report, const struct site *site,
                           const struct leak_suspect *suspect)
{
    /* Runtimes reserve gigabytes once, which cost nothing until they are touched. */
    bool by_resident = !suspect && site->kind == SITE_MMAP && site->resident_bytes >= 0;

    return (struct leak){
        .site = site,
        .owner = site_owner(site, report->target.program),
        .site_count = 1,
        .bytes = by_resident ? site->resident_bytes : site->live_bytes,
        .margin_bytes = MAX(site->live_margin_bytes, 0),
        .live_bytes = site->live_bytes,
        .live_count = MAX(site->live_count, 0),
        .mean_age_ms = site->mean_age_ms,
        .growth = suspect ? *suspect : (struct leak_suspect){0},
    };
}

static leak_list list_leaking_sites(struct report *report, const leak_suspect_list *suspects,
                                    site_namer name_site, void *context)
{
    struct table by_site = {0};
    leak_list leaks = {0};

    vec_for_each (suspect, suspects) {
        if (!suspect->stalled || report->target.oom_killed)
            table_put(&by_site, suspect->site_id, suspect);
    }
    vec_for_each (site, &report->sites) {
        /* Removed, since a site may be listed twice if its table changed while it was read. */
        const struct leak_suspect *suspect = table_remove(&by_site, site->id);
        bool is_left = has_exited(report) && !site_is_estimated(report, site);

        if (site->live_bytes <= 0 || (!suspect && !is_left))
            continue;
        if (name_site)
            name_site(site, context);

        struct leak leak = leak_of(report, site, suspect);

        if (leak.bytes && !(is_left && site_is_left_by_runtime(site)))
            vec_push(&leaks, leak);
    }
    table_release(&by_site);
    return leaks;
}

static void join(struct leak *leak, const struct leak *other)
{
    if (leak->mean_age_ms >= 0 && other->mean_age_ms >= 0 && other->live_count > 0)
        leak->mean_age_ms += (other->mean_age_ms - leak->mean_age_ms) * other->live_count /
                             (leak->live_count + other->live_count);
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

static void join_by_owner(leak_list *leaks)
{
    struct table by_owner = {0};
    size_t kept = 0;

    vec_sort(leaks, largest_first);
    vec_for_each (leak, leaks) {
        uint64_t key = hash_text(leak->site->kind, leak->site->category);

        key = hash_function(hash_function(key, leak->owner.frame), leak->owner.client);

        struct leak *same = table_get(&by_owner, key);

        if (same) {
            join(same, leak);
        } else {
            leaks->items[kept] = *leak;
            table_put(&by_owner, key, &leaks->items[kept++]);
        }
    }
    leaks->count = kept;
    vec_sort(leaks, largest_first);
    table_release(&by_owner);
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
                            duration_text(leak->mean_age_ms).text);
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

    vec_push(
        &report->findings,
        (struct finding){
            .kind = FINDING_LEAK,
            .bytes = leak->bytes,
            .margin_bytes = leak->margin_bytes,
            .site = leak->site - report->sites.items,
            .bytes_per_second = growth->for_ms ? growth->bytes_per_second : FIGURE_UNKNOWN,
            .margin_bytes_per_second = growth->margin_bytes_per_second,
            .age_ms = leak->mean_age_ms < 0 && growth->for_ms ? growth->for_ms : leak->mean_age_ms,
            .text = arena_printf(arena, "%s %s", describe_owner(arena, leak->owner), facts),
        });
}

static void add_remainder(struct report *report, const struct leak *leaks, size_t count)
{
    bool at_exit = has_exited(report);
    struct leak sum = {.mean_age_ms = FIGURE_UNKNOWN};

    for (size_t i = 0; i < count; i++)
        join(&sum, &leaks[i]);
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = sum.bytes,
                 .margin_bytes = sum.margin_bytes,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = FIGURE_UNKNOWN,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(&report->arena, "%zu smaller sites %s %s %s", sum.site_count,
                                      at_exit ? "left" : "hold", size_text(sum.bytes).text,
                                      at_exit ? "at exit" : "and keep rising"),
             });
}

void report_add_leaks(struct report *report, const leak_suspect_list *suspects,
                      site_namer name_site, void *context)
{
    leak_list leaks = list_leaking_sites(report, suspects, name_site, context);

    join_by_owner(&leaks);

    size_t listed = leaks.count > MAX_FINDINGS + 1 ? MAX_FINDINGS : leaks.count;

    for (size_t i = 0; i < listed; i++)
        add_finding(report, &leaks.items[i]);
    if (listed < leaks.count)
        add_remainder(report, leaks.items + listed, leaks.count - listed);
    vec_free(&leaks);
}
