/* A report in Prometheus's text format. docs/prometheus.md lists the metrics. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdio.h>

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The most label values of each kind, whatever the target does. */
#define METRICS_MAX_PROCESSES 16
#define METRICS_MAX_CATEGORIES 48 /* of one process; the others are added up */
#define METRICS_MAX_LEAKS 5       /* likewise */
#define METRICS_MAX_DETAILS 16    /* causes of loss, and kinds of JIT code */

/* An output_writer (file.h) for a `const struct report *`, its family and its running children. */
int metrics_write(FILE *out, const void *report, struct error *err);
