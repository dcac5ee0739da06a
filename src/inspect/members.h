/* Carries DWARF's types from a holder's variable, or from a class, along the groups. */
#pragma once

#include "claims.h"

struct members;

struct members *members_create(const struct graph *graph, const struct claims *claims,
                               const struct images *images);
void members_destroy(struct members *members);

/* Each may be NULL, and lasts as long as the members. */
struct group_names {
    const char *member;           /* of the parent's blocks, that leads to the group: ".history" */
    const char *structure;        /* that an untyped block of the group is declared to be */
    const struct data_type *type; /* of the program's object in such a block */
};

/* `block_bytes` is the mean size in the group, or 0 if that does not matter. */
struct group_names members_of_group(struct members *members, uint32_t group, uint64_t block_bytes);
