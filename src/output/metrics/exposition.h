/* Gathers samples in any order, and writes them a metric at a time, as the text format demands. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/report.h"

#define MAX_LABELS 3

struct metric {
    const char *name; /* after "nmtbpf_". One that ends in "_total" is a counter. */
    const char *help;
    int64_t divisor; /* from the report's unit to the metric's; 0 where they are the same */
};

/* It ends at the first label without a name. One without a value is left out. */
struct labels {
    struct label {
        const char *name, *value;
    } items[MAX_LABELS];
};

struct sample {
    const struct metric *metric;
    const char *labels; /* as they are written */
    int64_t value;
};

/* Zeroed, it is empty. */
struct exposition {
    VEC(struct sample) samples;
    struct table index; /* from the hash of a series to its place among the samples, plus 1 */
    struct arena arena;
    struct label subject[2]; /* these stand before every sample's own labels */
};

/* An unknown value makes no sample. Values of one series are added up, since a scraper would refuse
 * the second. */
void exposition_add(struct exposition *exposition, const struct metric *metric, int64_t value,
                    struct labels labels);
/* Metrics must be members of one array, whose order they keep. */
void exposition_write(struct exposition *exposition, FILE *out);
void exposition_release(struct exposition *exposition);
