#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/site_owner.h"

const struct frame *object_type_maker(const struct report *report, const struct object_type *type)
{
    if ((uint64_t)type->maker >= report->sites.count)
        return NULL;

    const struct site *site = &report->sites.items[type->maker];

    return site->frame_count ? site_owner(report, site, site_maker(site).index).frame : NULL;
}

/* Where calls are sampled, what is old is not told from what has come since. */
bool category_opens_into_objects(const struct report *report, const char *category)
{
    const char *row =
        report_find_category(report, CATEGORY_MALLOC_BEFORE_ATTACH) ? CATEGORY_MALLOC_BEFORE_ATTACH
        : report_find_category(report, CATEGORY_MALLOC_INHERITED)   ? CATEGORY_MALLOC_INHERITED
                                                                    : CATEGORY_MALLOC_UNTRACKED;

    return report->objects && report->objects->types.count && strcmp(category, row) == 0;
}
