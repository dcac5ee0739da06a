/* Joins what was counted at each site to what is mapped and resident. */
#include "sites.h"

/* A site's part of the mapping table. */
struct mapped_share {
    int64_t bytes, count;
    double age_ms_sum;
    int64_t last_made_ns;
};

struct mapped_shares {
    struct table by_site;
    struct arena arena;
};

static void sum_mappings(const struct observation *observation, struct mapped_shares *shares)
{
    vec_for_each (mapping, &observation->scan->mappings.mappings) {
        if (!mapping->site)
            continue;

        struct mapped_share *share = table_get(&shares->by_site, mapping->site);

        if (!share) {
            share = arena_alloc(&shares->arena, 1, sizeof(*share));
            table_put(&shares->by_site, mapping->site, share);
        }
        share->bytes += (int64_t)(mapping->end - mapping->start);
        /* The pieces of one call's mapping count as one. */
        if (share->last_made_ns != mapping->made_ns) {
            share->last_made_ns = mapping->made_ns;
            share->count++;
            share->age_ms_sum +=
                MAX((double)observation->now_ms - (double)mapping->made_ns / 1e6, 0);
        }
    }
}

static void fill_resident(const struct residency *residency, uint16_t id, struct site *site)
{
    static const struct site_residency nothing;

    site->resident_bytes = site->resident_margin_bytes = FIGURE_UNKNOWN;
    if (!residency)
        return;

    const struct category_residency *category = &residency->categories[id];
    const struct site_residency *measured = table_get(&residency->sites, site->id) ?: &nothing;
    int64_t small =
        site->kind == SITE_MALLOC ? MAX(site->live_bytes - measured->large_bytes, 0) : 0;
    double present = MAX((double)small - (double)measured->absent * category->absent_scale, 0);

    site->resident_bytes =
        MIN((int64_t)(present * category->small_share) + measured->resident, site->live_bytes);
    site->resident_margin_bytes =
        notable_margin(MIN(category->margin, small), site->resident_bytes);
}

void sites_fill(const struct observation *observation, const struct categories *categories,
                struct report *report)
{
    struct mapped_shares shares = {0};

    sum_mappings(observation, &shares);
    vec_reserve(&report->sites, observation->allocations->sites.count);
    vec_for_each (counted, &observation->allocations->sites) {
        const struct mapped_share *share =
            counted->kind == SITE_MMAP ? table_get(&shares.by_site, counted->id) : NULL;
        struct site site = {
            .id = counted->id,
            .category = categories_name(categories, counted->category),
            .kind = counted->kind,
            .stack = counted->stack,
            .live_bytes = share ? share->bytes : counted->live_bytes,
            .live_count = share ? share->count : counted->live_count,
            .live_margin_bytes = counted->margin_bytes,
            .allocated_bytes = counted->allocated_bytes,
            .allocated_count = counted->allocated_count,
            .at_peak_bytes = counted->at_peak_bytes,
            .lost_bytes = FIGURE_UNKNOWN,
            .lost_count = FIGURE_UNKNOWN,
            .mean_age_ms =
                share ? (int64_t)(share->age_ms_sum / (double)share->count) : counted->mean_age_ms,
        };

        fill_resident(observation->scan->residency, counted->category, &site);
        vec_push(&report->sites, site);
    }
    sites_fit_categories(&observation->scan->mappings, categories, report);
    table_release(&shares.by_site);
    arena_release(&shares.arena);
}
