/* Files, threads, and the memory outside Rss. */
#include "nmtbpf/model/outside_rss.h"
#include "nmtbpf/model/row_parts.h"
#include "shape.h"

#define FILE_FIELDS                                                                                \
    FIELD(struct mapped_file, category, text, .required = true),                                   \
        FIELD(struct mapped_file, resident_bytes, figure),                                         \
        FIELD(struct mapped_file, dirty_bytes, figure),                                            \
        FIELD(struct mapped_file, clean_file_bytes, figure),                                       \
        FIELD(struct mapped_file, swap_bytes, figure),                                             \
        FIELD(struct mapped_file, bss_bytes, figure),                                              \
        FIELD(struct mapped_file, mapping_count, figure)

static const struct field file_fields[] = {
    FIELD(struct mapped_file, path, text, .required = true),
    FILE_FIELDS,
};
const struct shape file_shape = SHAPE(struct mapped_file, file_fields);

static const struct field other_files_fields[] = {
    FIELD_AS("count", struct mapped_file, path_count, figure, .required = true),
    FILE_FIELDS,
};
const struct shape other_files_shape = SHAPE(struct mapped_file, other_files_fields);

static const struct field thread_fields[] = {
    FIELD(struct thread_stack, tid, figure, .required = true),
    FIELD(struct thread_stack, name, text, .required = true),
    FIELD(struct thread_stack, stack_resident_bytes, figure),
};
const struct shape thread_shape = SHAPE(struct thread_stack, thread_fields);

static const struct field thread_totals_fields[] = {
    FIELD(struct thread_totals, count, figure, .required = true),
    FIELD(struct thread_totals, stack_resident_bytes, figure),
};
const struct shape thread_totals_shape = SHAPE(struct thread_totals, thread_totals_fields);

static const struct field own_heap_fields[] = {
    FIELD(struct own_heap, category, text, .required = true),
    FIELD(struct own_heap, kind, text, .required = true),
    FIELD(struct own_heap, object_bytes, figure),
    FIELD(struct own_heap, free_bytes, figure),
    FIELD(struct own_heap, overhead_bytes, figure),
};
const struct shape own_heap_shape = SHAPE(struct own_heap, own_heap_fields);

static const struct field held_file_fields[] = {
    FIELD(struct held_file, path, text, .required = true),
    FIELD(struct held_file, count, figure),
    FIELD(struct held_file, bytes, figure),
};
static const struct shape held_file_shape = SHAPE(struct held_file, held_file_fields);

#define PART(prefix, kind, member)                                                                 \
    FIELD_AS(prefix "_" #member, struct outside_rss, parts[kind].member, figure)

static const struct field outside_fields[] = {
    FIELD(struct outside_rss, sampled_at_ms, figure),
    PART("page_table", OUTSIDE_PAGE_TABLES, bytes),
    PART("page_table", OUTSIDE_PAGE_TABLES, bytes_per_second),
    PART("socket", OUTSIDE_SOCKETS, bytes),
    PART("socket", OUTSIDE_SOCKETS, count),
    PART("socket", OUTSIDE_SOCKETS, bytes_per_second),
    PART("held_file", OUTSIDE_HELD_FILES, bytes),
    PART("held_file", OUTSIDE_HELD_FILES, count),
    PART("held_file", OUTSIDE_HELD_FILES, bytes_per_second),
    LIST(struct outside_rss, held_files, listed_count, held_file_shape),
};
const struct shape outside_rss_shape = SHAPE(struct outside_rss, outside_fields);
