/* Says which categories and sites are behind an exceeded limit. */
#pragma once

#include "gate/exclusions.h"
#include "nmtbpf/analysis/diff.h"

/* How one limit reads the sites of a process, and of its baseline if the diff has one. */
struct blame {
    struct exclusions *exclusions;
    const struct limit *limit;
    const struct report_diff *diff;
    bool at_peak;
};

struct blame blame_for(struct exclusions *exclusions, const struct limit *limit,
                       const struct report_diff *diff);
/* Whether the site counts towards the limit. */
bool blames(const struct blame *blame, const struct site *site);
/* The figure of a site that says most about the limit, and its name. */
int64_t blame_figure(const struct blame *blame, const struct site_figures *figures);
const char *blame_figure_name(const struct blame *blame);
/* Of the sites that go by the change's names, the one that has grown. */
const struct site *blame_grown_site(const struct blame *blame, const struct site_change *change);

/* Fills in the item's categories and sites: those that grew most, or else the largest. */
void find_culprits(const struct blame *blame, struct check_item *item, struct arena *arena);

/* "parse_header (parser.c:12) < load < main": from the responsible frame, or from the one given. */
const char *describe_site(const struct site *site, struct arena *arena);
const char *describe_site_from(const struct site *site, size_t first, struct arena *arena);
