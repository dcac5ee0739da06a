/* A report as one HTML page that needs no other file and no network. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdio.h>

/* An output_writer (file.h) for a `const struct report *`. A report that has heaps and no
 * categories gives a page of heaps alone. */
int html_write(FILE *stream, const void *report, struct error *err);
/* The same for a server: the page fetches itself again every few seconds. */
int html_write_live(FILE *stream, const void *report, struct error *err);
