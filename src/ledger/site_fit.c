/* Sites are counted in the kernel under their maker's category, and read later than the scan. */
#include "nmtbpf/ledger/ledger.h"

struct category_sites {
    int64_t resident, limit;
};

static void follow_mappings(const struct mapping_list *mappings,
                            const struct categories *categories, struct report *report)
{
    struct table largest = {0}; /* from a site's key to its largest mapping */

    vec_for_each (mapping, &mappings->mappings) {
        const struct mapping *other = mapping->site ? table_get(&largest, mapping->site) : mapping;

        if (!other || other->end - other->start < mapping->end - mapping->start)
            table_put(&largest, mapping->site, mapping);
    }
    vec_for_each (site, &report->sites) {
        const struct mapping *mapping =
            site->kind == SITE_MMAP ? table_get(&largest, site->id) : NULL;

        /* The allocator's mappings are not a category of the report. */
        if (mapping && mapping->category != CATEGORY_ID_ALLOCATOR)
            site->category = categories_name(categories, mapping->category);
    }
    table_release(&largest);
}

void sites_fit_categories(const struct mapping_list *mappings, const struct categories *categories,
                          struct report *report)
{
    AUTO_FREE struct category_sites *sums = mem_alloc(report->categories.count + 1, sizeof(*sums));
    struct table by_name = {0}; /* sites and categories share their names' addresses */
    bool exceeded = false;

    follow_mappings(mappings, categories, report);
    for (size_t i = 0; i < report->categories.count; i++) {
        sums[i].limit = report->categories.items[i].usage.resident_bytes;
        if (sums[i].limit != FIGURE_UNKNOWN)
            table_put(&by_name, (uintptr_t)report->categories.items[i].name, &sums[i]);
    }
    vec_for_each (site, &report->sites) {
        struct category_sites *sum = table_get(&by_name, (uintptr_t)site->category);

        if (sum && site->resident_bytes > 0) {
            sum->resident += site->resident_bytes;
            exceeded |= sum->resident > sum->limit;
        }
    }
    for (size_t i = 0; exceeded && i < report->sites.count; i++) {
        struct site *site = &report->sites.items[i];
        const struct category_sites *sum = table_get(&by_name, (uintptr_t)site->category);

        if (!sum || sum->resident <= sum->limit || site->resident_bytes <= 0)
            continue;

        /* Any of them may be the one that is wrong. */
        int64_t doubt = MIN(sum->resident - sum->limit, site->resident_bytes);

        site->resident_bytes =
            (int64_t)((__int128)site->resident_bytes * sum->limit / sum->resident);
        site->resident_margin_bytes =
            notable_margin(site->resident_margin_bytes + doubt, site->resident_bytes);
    }
    table_release(&by_name);
}
