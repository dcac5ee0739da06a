#include "nmtbpf/analysis/object_verdicts.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <inttypes.h>

/* Most programs drop a few kilobytes while they start, and never again. */
#define LEAST_LOST_BYTES (64 << 10)
#define NOTABLE_LOST_PERCENT 1
#define ALWAYS_NOTABLE_LOST_BYTES (1 << 20)

struct resolver {
    struct report *report;
    struct table sites; /* those of malloc, by id */
    site_namer name_site;
    void *context;
};

/* A site has another index in every report, so each gets its own copy of the types. */
static void resolve_makers(struct resolver *resolver, struct object_types *types)
{
    struct report *report = resolver->report;
    struct object_type *items =
        arena_copy(&report->arena, types->items, types->count * sizeof(*items));

    for (size_t i = 0; i < types->count; i++) {
        struct site *site =
            items[i].maker_id ? table_get(&resolver->sites, items[i].maker_id) : NULL;

        items[i].maker = site ? site - report->sites.items : FIGURE_UNKNOWN;
        if (site)
            resolver->name_site(site, resolver->context);
    }
    types->items = items;
}

static bool is_notable(const struct object_summary *objects)
{
    int64_t bytes = objects->unreachable.bytes;

    return bytes >= ALWAYS_NOTABLE_LOST_BYTES ||
           (bytes >= LEAST_LOST_BYTES && bytes >= objects->bytes / 100 * NOTABLE_LOST_PERCENT);
}

/* " 1.9 MB of it starts at blocks of Order, likely made by load (inferred).", or "". */
static const char *blame(struct report *report, const struct object_type *type, bool is_root)
{
    if (!type)
        return "";

    const struct frame *maker = object_type_maker(report, type);

    return arena_printf(&report->arena, " %s of it %s blocks of %s%s%s%s.",
                        size_text(type->bytes).text, is_root ? "starts at" : "is", type->name,
                        maker ? ", likely made by " : "", maker ? frame_text(maker).text : "",
                        maker ? " (inferred)" : "");
}

/* What an exited process has lost is a part of what it has left. */
static bool is_told_as_left(const struct report *report, int64_t site)
{
    vec_for_each (finding, &report->findings) {
        for (size_t i = 0; finding->kind == FINDING_LEAK && i < finding->site_count; i++) {
            if (finding->sites[i] == site)
                return report->target.exited;
        }
    }
    return false;
}

static void judge_lost(struct report *report, const struct unreachable_objects *lost)
{
    bool has_roots = lost->roots.count && lost->root_count != lost->count;
    const struct object_types *types = has_roots ? &lost->roots : &lost->types;
    const struct object_type *worst = types->count && !types->items->is_rest ? types->items : NULL;
    const struct frame *owner = worst ? object_type_maker(report, worst) : NULL;

    if (worst && is_told_as_left(report, worst->maker))
        return;
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_UNREACHABLE,
                 .bytes = lost->bytes,
                 .resident_bytes = FIGURE_UNKNOWN,
                 .site = owner ? worst->maker : FIGURE_UNKNOWN,
                 .sites = owner ? &worst->maker : NULL,
                 .site_count = owner != NULL,
                 .owner = owner,
                 .bytes_per_second = FIGURE_UNKNOWN,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(
                     &report->arena, "%s in %" PRId64 " block%s is lost: no pointer leads there.%s",
                     size_text(lost->bytes).text, lost->count, lost->count == 1 ? "" : "s",
                     blame(report, worst, has_roots)),
                 .advice = owner ? "Free those blocks before their last pointer is overwritten."
                                 : "If more are being lost, `nmtbpf -p PID` names the code that "
                                   "makes them.",
             });
}

void report_add_objects(struct report *report, const struct object_summary *objects,
                        int64_t inspected_at_ms, site_namer name_site, void *context)
{
    struct resolver resolver = {.report = report, .name_site = name_site, .context = context};
    struct object_summary *copy = arena_copy(&report->arena, objects, sizeof(*objects));
    struct object_holder *holders =
        arena_copy(&report->arena, objects->holders, objects->holder_count * sizeof(*holders));

    /* A sample that was freed unseen passes for whatever has its address now. So an estimated site
     * counts only if it is known to hold something. */
    vec_for_each (site, &report->sites) {
        if (site->kind == SITE_MALLOC &&
            (!report->estimated || site->live_bytes > site->live_margin_bytes))
            table_put(&resolver.sites, site->id, site);
    }
    for (size_t i = 0; i < copy->holder_count; i++)
        resolve_makers(&resolver, &holders[i].types);
    resolve_makers(&resolver, &copy->types);
    resolve_makers(&resolver, &copy->unreachable.types);
    resolve_makers(&resolver, &copy->unreachable.roots);
    table_release(&resolver.sites);
    copy->holders = holders;
    copy->inspected_at_ms = inspected_at_ms;
    report->objects = copy;
    if (is_notable(copy))
        judge_lost(report, &copy->unreachable);
}
