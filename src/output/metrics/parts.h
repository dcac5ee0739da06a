/* What the series of a process and of a family have in common. */
#pragma once

#include "exposition.h"

#define OTHERS "(other)"
#define MS 1000
#define PPM 1000000

/* `metrics` is the file's own table. The arguments after the value are labels: {"name", value}. */
#define ADD(to, metric, value, ...)                                                                \
    exposition_add(to, &metrics[metric], value, (struct labels){.items = {__VA_ARGS__}})

/* On the series itself, so that no graph shows an estimate unmarked or joins it to counts. */
static inline struct label estimate_label(bool estimated)
{
    return (struct label){"estimated", estimated ? "true" : "false"};
}

/* findings.c. `metrics` has these five in a row: the findings, and a leak's bytes, their margin,
 * its rate and that one's margin. */
void add_findings(struct exposition *to, const struct metric *metrics, const struct report *report);

/* family.c. The report has a family. */
void write_family_metrics(FILE *out, const struct report *report);
