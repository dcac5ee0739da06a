/* Says which categories and sites are behind an exceeded limit. */
#pragma once

#include "nmtbpf/analysis/config.h"

/* Whether `limit` leaves a category's, or a site's, blocks out of its figure. */
bool limit_ignores_category(const struct config *config, const struct limit *limit,
                            const char *category);
bool limit_ignores_site(const struct config *config, const struct limit *limit,
                        const struct site *site);

static inline int64_t limit_figure(const struct limit *limit, const struct usage *usage)
{
    return *(const int64_t *)((const char *)usage + limit->key->usage_offset);
}

/* Fills in the item's categories and sites: those that grew most over `baseline`, or the largest
 * if that is NULL. */
void find_culprits(const struct config *config, const struct limit *limit,
                   const struct report *process, const struct report *baseline,
                   struct check_item *item, struct arena *arena);

/* "parse_header (parser.c:12) < load < main" */
const char *describe_site(const struct site *site, struct arena *arena);
