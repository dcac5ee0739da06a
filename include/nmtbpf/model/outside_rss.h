/* Memory that the kernel keeps for a process, and that its Rss leaves out. */
#pragma once

#include "nmtbpf/model/report.h"

enum outside_kind {
    OUTSIDE_PAGE_TABLES,
    OUTSIDE_SOCKETS,
    OUTSIDE_HELD_FILES, /* memfds and unlinked files in tmpfs */
    OUTSIDE_KINDS,
};

/* Their words name them in a list. */
extern const struct kind outside_kinds[OUTSIDE_KINDS];

/* Any figure may be FIGURE_UNKNOWN. */
struct outside_part {
    int64_t bytes;
    int64_t count;            /* of sockets or files; page tables have none */
    int64_t bytes_per_second; /* its recent growth; may be negative */
};

/* The held files of one name. */
struct held_file {
    const char *path;
    int64_t count, bytes;
};

struct outside_rss {
    int64_t sampled_at_ms;
    struct outside_part parts[OUTSIDE_KINDS];
    const struct held_file *held_files; /* the largest, and those first */
    size_t listed_count;
};

/* With no count for page tables, whether it was measured or read from a file. */
struct outside_part outside_part_of(const struct outside_rss *outside, enum outside_kind kind);
/* The held files beyond the first `shown` of the list, with no path. */
struct held_file held_files_after(const struct outside_rss *outside, size_t shown);
