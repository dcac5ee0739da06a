/* Tells exceeded limits by cause: one line of code, and all the tests that show it. */
#pragma once

#include "../culprits.h"
#include "pairing.h"

struct failures;

/* All three outlast it. */
struct failures *failures_create(const struct process_list *news, const struct process_list *olds,
                                 const struct pairing *pairing);
void failures_destroy(struct failures *failures);

/* The item will have `index` among all. */
void failures_add(struct failures *failures, const struct blame *blame,
                  const struct check_item *item, size_t index);
/* Gives each exceeded limit its cause. Returns the causes, the likeliest first. */
const struct check_cause *failures_explain(struct failures *failures, struct check_item *items,
                                           size_t *count, struct arena *arena);
