/* The malloc sites of a report and of its children, in other tools' formats. Each is an
 * output_writer (file.h) for a `const struct report *`. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdio.h>

/* A gzipped pprof profile with the four sample types of Go's heap profile. */
int pprof_write(FILE *out, const void *report, struct error *err);
/* The same for a scraper, which adds up profiles that have one time: so theirs is the present. They
 * differ only in the sample type that is shown first, as Go's heap and allocs do. */
int pprof_serve_heap(FILE *out, const void *report, struct error *err);
int pprof_serve_allocs(FILE *out, const void *report, struct error *err);

/* A line for each site that holds memory: "main;load;parse BYTES". */
int folded_write(FILE *out, const void *report, struct error *err);
