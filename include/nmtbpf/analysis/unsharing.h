/* Pages that a fork left shared, and that a process has since copied by writing to them. Its Rss
 * does not show that. */
#pragma once

#include "nmtbpf/model/report.h"

/* Of its private anonymous mappings. */
struct sharing_sample {
    int64_t at_ms, resident_bytes, private_bytes;
    int64_t faulted_bytes; /* a page for each minor fault so far */
};

/* Zeroed, it has seen nothing. */
struct unsharing {
    bool has_sample;
    struct sharing_sample last;
    int64_t copied_bytes;
    int64_t spare_faulted_bytes; /* faults are read after the pages, and so may be a sample ahead */
    int64_t notable_ms;          /* when it became enough for a finding */
    int64_t since_ms, until_ms;  /* when that began, and when it last rose by much */
};

void unsharing_observe(struct unsharing *watch, struct sharing_sample sample);
void unsharing_report(const struct unsharing *watch, struct report *report);
