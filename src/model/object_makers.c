#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/site_owner.h"

const struct frame *object_type_maker(const struct report *report, const struct object_type *type)
{
    if ((uint64_t)type->maker >= report->sites.count)
        return NULL;

    const struct site *site = &report->sites.items[type->maker];

    return site->frame_count ? site_owner(report, site, site_maker(site).index).frame : NULL;
}
