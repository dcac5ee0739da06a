/* Names of types and functions, for where they have to fit a line. Saved reports keep them whole.
 */
#pragma once

#include <stddef.h>

/* Leaves out template arguments, the least telling first, until the name has at most `most` bytes.
 * One that cannot fit keeps its outermost first arguments. For the caller to free. */
char *type_name_shorten(const char *name, size_t most);
/* Leaves out the parameters, then template arguments, and then the outermost scopes, likewise. The
 * function's own name stays even if it is too long. */
char *function_name_shorten(const char *name, size_t most);
