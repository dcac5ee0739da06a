/* Joins the figures, sites and findings of a run's processes, the ended ones too, in bounded space.
 * For one thread. */
#pragma once

#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/base/series.h"

/* How one process's memory went, by the time since its tracking began. */
struct process_life {
    const struct site_trends *sites;
    const struct series *anonymous; /* resident or swapped */
    int64_t began_ms, ended_ms;     /* without the time for which it was held at either end */
};

struct family_join;

struct family_join *family_join_create(void);
void family_join_destroy(struct family_join *join);

/* A process that has not been added as ended. Zeroed, it has no report yet. */
struct family_member {
    struct report *report;
    VEC(struct joined_site *) sites; /* for each of the report's */
};

/* Holds the report, all of whose sites have their frames. */
void family_member_update(struct family_join *join, struct family_member *member,
                          struct report *report);
void family_member_release(struct family_member *member);

/* Keeps what counts of a process that has exited. */
void family_join_add_ended(struct family_join *join, const struct family_member *member,
                           const struct process_life *life);

/* Adds a living process to a family's total, categories and count. */
void family_add_usage(struct report *family, const struct report *process);
/* An empty family, whose total is 0. */
struct report *family_create(void);
/* Gives it the sites, findings and losses of those members and of the ended. */
void family_join_report(struct family_join *join, const struct family_member *const *members,
                        size_t count, struct report *family);
