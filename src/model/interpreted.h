/* Stacks that have an interpreter's frames in them: whose they are, among a script's own lines, its
 * libraries and their extensions. */
#pragma once

#include "nmtbpf/model/site_owner.h"

/* As site_responsible_frame, but where that is a script's line, the code that called the allocator.
 */
size_t site_asking_frame(const struct site *site);

/* The index of the application's line, or else of the best there is; the count of frames if none is
 * interpreted. */
size_t site_interpreted_lead(const struct site *site);
/* Whether a library was being loaded, with no line of the application's beneath that. */
bool site_loads_library(const struct site *site);
/* Whether the interpreter was setting itself up or ending, with no script running. */
bool site_is_interpreters_own(const struct site *site);
/* The pool that the site's blocks or mappings are for, if it is an interpreter's or an extension's;
 * else NULL. */
const struct frame *site_interpreters_pool(const struct site *site);
/* `lead` is from site_interpreted_lead. */
struct site_owner site_interpreted_owner(const struct site *site, size_t lead);
