#include "nmtbpf/model/outside_rss.h"

#include "nmtbpf/model/figure.h"

const struct kind outside_kinds[OUTSIDE_KINDS] = {
    [OUTSIDE_PAGE_TABLES] = {"page_tables", "page tables"},
    [OUTSIDE_SOCKETS] = {"sockets", "socket buffers"},
    [OUTSIDE_HELD_FILES] = {"held_files", "memfds and unlinked tmpfs files"},
};

struct outside_part outside_part_of(const struct outside_rss *outside, enum outside_kind kind)
{
    struct outside_part part = outside->parts[kind];

    if (kind == OUTSIDE_PAGE_TABLES)
        part.count = FIGURE_UNKNOWN;
    return part;
}

struct held_file held_files_after(const struct outside_rss *outside, size_t shown)
{
    const struct outside_part *all = &outside->parts[OUTSIDE_HELD_FILES];
    struct held_file rest = {NULL, all->count, all->bytes};

    for (size_t i = 0; i < shown; i++) {
        rest.count = figure_subtract(rest.count, outside->held_files[i].count);
        rest.bytes = figure_subtract(rest.bytes, outside->held_files[i].bytes);
    }
    return rest;
}
