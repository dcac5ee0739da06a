/* Leaks, in two steps. Whatever follows a process through time names suspects, as plain data; a
 * report's findings then follow from those and from the report alone. */
#pragma once

#include "nmtbpf/model/report.h"

/* A site that keeps growing. What it holds is in the report. */
struct leak_suspect {
    uint64_t site_id;
    enum site_kind kind;
    bool stalled; /* it grew until lately, which counts only before an OOM kill */
    int64_t bytes_per_second, for_ms;
    int64_t margin_bytes_per_second, survivors; /* of an estimate; else 0 */

    /* In a family, one that rose until the end in so many workers, `for_ms` in each. */
    int64_t workers, worker_bytes_per_second;
    int64_t bytes; /* that they all held */

    /* An estimate is one of several for a group of sizes that grows, numbered from 1. Its weight is
     * the most of that growth that it can be behind, with 1 for all of it. */
    size_t group;
    double weight, all_weights;
    double group_error; /* of the group's rate, as a part of it */
};

/* An owner is to blame if all the others together weigh less than this. */
#define RIVALS_TOO_LIGHT 0.6

typedef VEC(struct leak_suspect) leak_suspect_list;

/* Follows the counted sites of one process through a run. Not for several threads at once. */
struct leak_detector;

struct leak_detector *leak_detector_create(void);
void leak_detector_destroy(struct leak_detector *detector);

/* Call it once a refresh. It needs no frames. A site that is left out counts as holding nothing,
 * and so does one whose live bytes have a margin. */
void leak_detector_observe(struct leak_detector *detector, int64_t at_ms, const struct site *sites,
                           size_t count);

/* The past of the sites that have changed. It never changes, so any thread may use it. */
struct site_trends;
struct turnover_rates;

struct site_trends *leak_detector_trends(const struct leak_detector *detector,
                                         const struct turnover_rates *turnover);
void site_trends_destroy(struct site_trends *trends);

/* Gives a site of the report its frames, if it has none yet. */
typedef void (*site_namer)(struct site *site, void *context);

/* Appends the sites of each cause that keeps growing. Which sites have one cause depends on their
 * names, so this is left to whoever makes a report. */
void site_trends_find_suspects(const struct site_trends *trends, struct report *report,
                               site_namer name_site, void *context, leak_suspect_list *suspects);

/* Adds a finding for each cause of suspects or, once a process that was tracked from its start has
 * exited, of what it left behind. `name_site` is called only if there are any, and is NULL if
 * every site has its frames. */
void report_add_leaks(struct report *report, const leak_suspect_list *suspects,
                      site_namer name_site, void *context);
