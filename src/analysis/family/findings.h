/* The findings of single processes, joined by their kind and their owner. */
#pragma once

#include "recycled.h"

/* Zeroed, it is empty. */
struct joined_findings {
    struct table by_key;
};

void joined_findings_release(struct joined_findings *all);
/* A table of struct program_votes is by the address of the program's joined_text. */
void joined_findings_add(struct joined_findings *all, struct joined_sites *sites,
                         const struct family_member *member, const struct table *programs);
/* Adds those of `ended`, with copies of their own. */
void joined_findings_copy(struct joined_findings *all, const struct joined_findings *ended);
/* Leaves out what the family's findings already cover, and what ended workers have acquitted. */
void joined_findings_report(const struct joined_findings *all, struct report *family);
