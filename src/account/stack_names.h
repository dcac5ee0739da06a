/* The frames of one process's sites. Naming is the slow part, so it happens once for each site, and
 * only when something will show the names. For any thread to call. */
#pragma once

#include "nmtbpf/account/account.h"

/* It holds the subject. */
struct stack_source *stack_names_create(const struct subject *subject);
/* Takes names from a perf map that the target writes. */
void stack_names_read_perf_map(struct stack_source *source);
/* Takes out of the kernel the stacks that have yet to be named, before it forgets the process.
 * Given an image, it names them too. */
void stack_names_rescue(struct stack_source *source, const struct image *image);
