/* What changed between two reports of one program. */
#pragma once

#include "nmtbpf/analysis/object_diff.h"
#include "nmtbpf/model/site_figures.h"

/* A category that one report lacks has zeros there, or unknowns where its total has. */
struct category_change {
    const char *name;
    struct usage before, after;
};

struct site_member {
    const struct site *site;
    bool is_after;
    const struct site_member *next;
};

/* All the sites that go by the same names, added up. If a report may have folded some of them away,
 * a figure is known only where that would leave over half of its change. Sites with no such figure
 * are added to the change of the folded rows. */
struct site_change {
    const struct site *site; /* one of them, from the later report if that has any */
    struct site_figures before, after;
    const struct site_member *members;
    const struct site_figures *margin; /* the most that may have been folded away; or NULL */
    bool kept_by_runtime;
};

/* It points into both reports. */
struct report_diff {
    const struct report *before, *after;
    VEC(struct category_change) categories; /* the largest change first */
    VEC(struct site_change) sites;          /* likewise, down to those that did not change */
    struct object_diff objects;             /* zeroed unless both have been inspected */
    struct arena arena;
};

typedef VEC(struct report_diff) report_diff_list;

/* Compares one process of each run; children are left out. A NULL `before` counts as empty. */
void report_diff_init(struct report_diff *diff, const struct report *before,
                      const struct report *after);
void report_diff_release(struct report_diff *diff);
/* False if either is an inspection alone, so that only the objects can be compared. */
bool report_diff_is_tracked(const struct report_diff *diff);

/* The usage of a category that `report` does not list. */
struct usage usage_of_absent_category(const struct report *report);
/* The same for a function in every build, whatever marks a compiler adds to its copies. */
uint64_t hash_function_name(uint64_t seed, const char *name);
