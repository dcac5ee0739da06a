/* The verdict on limits for a CI system. Both are an output_writer, and take a report. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdio.h>

/* Short enough for a comment on a pull request, however many tests fail. */
int verdict_write_markdown(FILE *out, const void *report, struct error *err);
/* A test case for each process that has limits. */
int verdict_write_junit(FILE *out, const void *report, struct error *err);
