/* The sites of all processes, joined by their stacks. Each keeps a copy of its frames, so that no
 * process's report need outlast it. */
#pragma once

#include "lives.h"
#include "nmtbpf/analysis/family.h"
#include "nmtbpf/base/table.h"

struct joined_site {
    struct site ended; /* with what the ended processes had */
    const char *program;
    struct life_votes votes;
    uint64_t visit; /* of the process that was last added to it */
    int64_t index;  /* in the family's report that was last made; -1 if it is not listed */
};

/* A `struct shared`, which a family's report holds. */
struct joined_sites;

struct joined_sites *joined_sites_create(void);
/* Both last as long as `all`, and accept NULL. */
const char *joined_text(struct joined_sites *all, const char *text);
const struct frame *joined_frame(struct joined_sites *all, const struct frame *frame);

void joined_sites_match(struct joined_sites *all, struct family_member *member);
void joined_sites_add_ended(struct joined_sites *all, const struct family_member *member,
                            const struct process_life *life);

typedef VEC(struct joined_site *) joined_site_list;

/* Fills the family's sites and modules, and each joined site's index. Returns all of those. */
const joined_site_list *joined_sites_report(struct joined_sites *all,
                                            const struct family_member *const *members,
                                            size_t count, struct report *family);
