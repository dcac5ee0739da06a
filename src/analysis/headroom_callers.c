#include "nmtbpf/analysis/headroom_callers.h"

#include "culprits.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/headroom.h"

#include <inttypes.h>

struct namer {
    void (*name)(struct site *site, void *context);
    void *context;
    struct arena *arena;
};

static const char *where_is(const struct namer *namer, uint64_t site_id)
{
    struct site site = {.id = site_id};

    if (site_id)
        namer->name(&site, namer->context);
    return site.frame_count ? describe_site(&site, namer->arena) : NULL;
}

static const char *source_text(const struct namer *namer, const struct mapping_source *source)
{
    if (!source)
        return "";

    const char *where = where_is(namer, source->site_id);

    return arena_printf(namer->arena, "; %" PRId64 " of them %s %s", source->count,
                        !where                 ? "lie in"
                        : source->by_splitting ? "were split off by"
                                               : "lie in what was mapped by",
                        where ?: source->category);
}

static void warn_of_mappings(const struct namer *namer, const struct headroom *mappings,
                             struct report *report)
{
    const char *outlook = "";

    if (mappings->time_to_limit_ms > 0)
        outlook = arena_printf(namer->arena, ", and at this rate all in %s",
                               duration_text(mappings->time_to_limit_ms).text);
    report_warn(report,
                "the process has %" PRId64 " of the %" PRId64 " mappings that vm.max_map_count "
                "allows%s; at the limit, mmap and malloc fail however much memory is free%s",
                mappings->used, mappings->limit, outlook,
                source_text(namer, report->mapping_source));
}

void report_add_headroom_callers(struct report *report,
                                 void (*name)(struct site *site, void *context), void *context)
{
    const struct namer namer = {name, context, &report->arena};

    for (size_t i = 0; i < report->headroom_count; i++) {
        const struct headroom *headroom = &report->headroom[i];

        if (strcmp(headroom->kind, HEADROOM_MAPPINGS) == 0 && headroom_is_near(headroom))
            warn_of_mappings(&namer, headroom, report);
    }
    if (report->failed_allocations) {
        struct failed_allocations failed = *report->failed_allocations;

        failed.last_where = where_is(&namer, failed.last_site_id);
        report->failed_allocations = arena_copy(&report->arena, &failed, sizeof(failed));
    }
}
