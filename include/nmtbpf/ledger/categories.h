/* The categories of one process, from name to id and back. They are only ever added to, and every
 * function may be called from any thread. */
#pragma once

#include "nmtbpf/abi/abi.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct categories;

/* Starts with the built-in ones, and from CATEGORY_ID_FIRST_RULE those of the config's rules. */
struct categories *categories_create(const char *const *rule_names, size_t rule_count);
/* Reports point to the names. Accepts NULL. */
void categories_destroy(struct categories *categories);

/* Adds a copy of a new name. CATEGORY_ID_NONE if no id is left. */
uint16_t categories_id(struct categories *categories, const char *name);
/* The same pointer each time. An id that has not been given out is Unknown. */
const char *categories_name(const struct categories *categories, size_t id);
/* One more than the highest id. */
size_t categories_count(const struct categories *categories);

bool categories_is_rule(const struct categories *categories, size_t id);
/* Whether it was added since the start: a module's, or a runtime's. */
bool categories_is_added(const struct categories *categories, size_t id);
