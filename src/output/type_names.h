/* Names of types, for where they have to fit a line. Saved reports keep them whole. */
#pragma once

#include <stddef.h>

/* Leaves out template arguments, the least telling first, until the name has at most `most` bytes.
 * One that cannot fit keeps its outermost first arguments. For the caller to free. */
char *type_name_shorten(const char *name, size_t most);
