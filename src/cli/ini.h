/* INI syntax, as editors and people write it. inih does not serve here: it cuts section names at 49
 * bytes without a word, takes a ';' inside quotes for a comment, and gives no line numbers. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdbool.h>
#include <stddef.h>

struct ini {
    char *rest;
    int line; /* of the last entry or error */
};

/* A section's header, or a key with its value. Each is trimmed and clean. */
struct ini_entry {
    char *section; /* NULL for a key */
    char *key, *value;
};

/* `text` has a NUL after its `size` bytes. It is changed, and entries point into it. */
int ini_open(struct ini *ini, char *text, size_t size, struct error *err);
/* Returns 1, or 0 at the end, or a negative errno value. */
int ini_next(struct ini *ini, struct ini_entry *entry, struct error *err);

/* Cuts the next item off a list with commas, and takes its quotes off. NULL after the last. Commas
 * inside brackets, as in a C++ signature, do not separate. */
char *ini_next_item(char **list);
/* Takes off spaces and quotes, in place. */
char *ini_unquote(char *text);
