/* Findings that follow from the votes of ended workers. */
#pragma once

#include "sites.h"

/* On the anonymous memory of one program's workers. */
struct program_votes {
    const char *program;
    struct life_votes votes;
};

void program_vote(struct program_votes *program, const struct process_life *life);

/* A leak for each cause that keeps rising, and growth for each program whose leaks do not explain
 * its rise. `programs` has struct program_votes. The family has its sites, and no findings yet. */
void report_add_recycled(struct report *family, const joined_site_list *sites,
                         const struct table *programs);
