/* The blocks that a limit on what is left does not count: the runtime's own, those of ignored
 * categories, and those that [suppress] names. */
#pragma once

#include "nmtbpf/analysis/config.h"
#include "nmtbpf/base/table.h"

/* Zeroed but for the config, it is ready. */
struct exclusions {
    const struct config *config;
    struct table matches; /* of names that have been tried: the suppression, or else this struct */
    struct check_suppression *hidden; /* by each of the config's */
};

void exclusions_release(struct exclusions *exclusions);

bool excludes_site(struct exclusions *exclusions, const struct limit *limit,
                   const struct site *site);
/* All that the limit leaves out of its figure. */
int64_t excluded_amount(struct exclusions *exclusions, const struct limit *limit,
                        const struct report *process);

/* What it counts of sites that have lost their stacks by folding, if there are suppressions. */
int64_t untried_amount(struct exclusions *exclusions, const struct limit *limit,
                       const struct report *process);

/* Counts what the suppressions hide in one more process. */
void exclusions_count(struct exclusions *exclusions, const struct report *process, bool only_lost);
/* The counts, one for each of the config's suppressions. */
const struct check_suppression *exclusions_counted(const struct exclusions *exclusions,
                                                   struct arena *arena);
