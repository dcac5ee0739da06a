#include "nmtbpf/model/site_indexes.h"

#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/model/objects.h"

static void *own_copy(struct report *report, const void *items, size_t size)
{
    return size ? arena_copy(&report->arena, items, size) : NULL;
}

static void visit_makers(struct report *report, struct object_types *types,
                         site_index_visitor visit, void *context)
{
    struct object_type *items = own_copy(report, types->items, types->count * sizeof(*items));

    for (size_t i = 0; i < types->count; i++)
        visit(context, &items[i].maker);
    types->items = items;
}

void report_visit_site_indexes(struct report *report, site_index_visitor visit, void *context)
{
    struct heap_summary *heaps =
        own_copy(report, report->heaps, report->heap_count * sizeof(*heaps));

    vec_for_each (finding, &report->findings) {
        int64_t *sites = own_copy(report, finding->sites, finding->site_count * sizeof(*sites));

        visit(context, &finding->site);
        for (size_t i = 0; i < finding->site_count; i++)
            visit(context, &sites[i]);
        finding->sites = sites;
    }
    for (size_t i = 0; i < report->heap_count; i++) {
        struct heap_pin *pins = own_copy(report, heaps[i].pins, heaps[i].pin_count * sizeof(*pins));

        for (size_t pin = 0; pin < heaps[i].pin_count; pin++)
            visit(context, &pins[pin].site);
        heaps[i].pins = pins;
    }
    report->heaps = heaps;
    if (!report->objects)
        return;

    struct object_summary *objects = own_copy(report, report->objects, sizeof(*objects));
    struct object_holder *holders =
        own_copy(report, objects->holders, objects->holder_count * sizeof(*holders));

    visit_makers(report, &objects->types, visit, context);
    visit_makers(report, &objects->unreachable.types, visit, context);
    visit_makers(report, &objects->unreachable.roots, visit, context);
    for (size_t i = 0; i < objects->holder_count; i++)
        visit_makers(report, &holders[i].types, visit, context);
    objects->holders = holders;
    report->objects = objects;
}
