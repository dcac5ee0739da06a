/* What a category opens into, beside its sites: the files that it maps, or its threads. */
#pragma once

#include "nmtbpf/model/report.h"

/* All mappings of one path in one category. Any figure may be FIGURE_UNKNOWN. */
struct mapped_file {
    const char *path; /* NULL in a sum of the files that are not listed */
    const char *category;
    int64_t path_count; /* of such a sum */
    int64_t mapping_count;
    int64_t resident_bytes, swap_bytes;
    int64_t dirty_bytes, clean_file_bytes; /* parts of the resident bytes */
    int64_t bss_bytes; /* resident beside those: an image's variables that are in no file */
};

struct thread_stack {
    int64_t tid;
    const char *name;
    int64_t stack_resident_bytes; /* unknown if no stack in the category Thread was found for it */
};

/* Of all live threads, listed or not. */
struct thread_totals {
    int64_t count, stack_resident_bytes;
};

/* The resident pages of a heap that is no malloc's, within those of a category's mappings. */
struct own_heap {
    const char *category, *kind;
    int64_t object_bytes, free_bytes, overhead_bytes;
};

/* What the file adds to its category's resident bytes. */
int64_t mapped_file_size(const struct mapped_file *file);

typedef VEC(const struct mapped_file *) mapped_file_list;

/* The category's files, the largest first, and then the sum of those that are not listed. */
mapped_file_list files_of_category(const struct report *report, const char *category);

/* The threads beyond the first `shown` of the list. The report has thread totals. */
struct thread_totals threads_after(const struct report *report, size_t shown);
/* What is resident in the mappings of the category Thread, and in no live thread's stack. */
int64_t idle_stack_bytes(const struct report *report);
