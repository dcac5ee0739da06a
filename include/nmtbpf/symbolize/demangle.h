/* C++ and Rust symbols, as their authors wrote them. */
#pragma once

#include <stddef.h>

#define MAX_NAME_BYTES 4096

/* One for each file. Zeroed, it is ready. */
struct demangler {
    unsigned timeouts;
    size_t length;
    char text[MAX_NAME_BYTES];
};

/* The name to show for `symbol`: cleaned, cut short if it is too long, and without the suffix of a
 * compiler's clone (".cold"). It lasts until the next call. */
const char *demangle(struct demangler *demangler, const char *symbol);
