/* The columns and the order of the rows, which the screen and the plain text share. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/host.h"

enum top_column {
    TOP_PID, /* of a cgroup: how many processes it has */
    TOP_USER,
    TOP_MEMORY,
    TOP_GROWTH,
    TOP_TIME,
    TOP_ROOM,
    TOP_HELD,
    TOP_LIMIT,
    TOP_SWAP,
    TOP_PEAK,
    TOP_KILLS,
    TOP_NAME,
    TOP_COLUMNS,
};

struct top_column_look {
    const char *titles[2]; /* among processes, and among cgroups; NULL where it is absent */
    int width;             /* with the space before it */
    int needs_width[2];    /* of the screen, unless the rows are sorted by it */
    bool is_text;
    bool ascends; /* unless the order is reversed */
};

extern const struct top_column_look top_columns[TOP_COLUMNS];

/* One word, for every column but the name. `among` is the kind of the list. */
struct size_text top_cell(const struct host_entry *entry, enum top_column column,
                          enum host_entry_kind among);
/* The command line, or whatever stands in for it. For the caller to free. */
char *top_name(const struct host_entry *entry);
/* Its growth and its limit in words, for the caller to free. */
char *top_outlook_text(const struct host_entry *entry);

struct top_order {
    enum host_entry_kind kind; /* a tree of cgroups also has their processes */
    enum top_column sort;
    bool reversed, as_tree;
    const char *filter;         /* may be NULL */
    const struct table *folded; /* by id; may be NULL */
};

#define TOP_DRAWN_DEPTH 16

struct top_row {
    const struct host_entry *entry;
    int depth;
    uint32_t lines; /* bit N: its ancestor at depth N, or it itself, has a sibling further down */
    bool matches;   /* and is not there only for a descendant that does */
    bool has_children, is_folded;
};

struct top_rows {
    VEC(struct top_row) list;
};

/* Replaces the rows. In a tree, a branch ranks as the first of its members would. */
void top_arrange(const struct host_snapshot *snapshot, const struct top_order *order,
                 struct top_rows *rows);
