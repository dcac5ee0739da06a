/* Gives each block that can be reached to one holder, and to a group of those that are reached in
 * the same way. */
#pragma once

#include "graph.h"
#include "nmtbpf/model/kinds.h"

#define NO_GROUP UINT32_MAX
/* Any element of an array. */
#define SLOT_ANY SLOTS
/* A chain of more types than this is cut in the middle. */
#define MAX_CHAIN 8

/* What DWARF says of a pointer. Zeroed, it says nothing. */
struct declared {
    struct data_names *names;
    const struct data_type *pointee, *element;
};

struct holder_name {
    const char *path; /* interned */
    enum holder_kind kind;
    const char *module;
    struct declared declared;
};

struct group {
    uint32_t holder;
    uint32_t parent; /* an earlier group, or NO_GROUP where the holder itself points to them */
    uint16_t type;
    uint16_t slot; /* of the parent's blocks */
    bool is_inside;
    uint8_t depth;            /* 1 without a parent; above MAX_CHAIN where links are left out */
    struct declared declared; /* of the holder's pointer, without a parent */
    const char *label;        /* what a runtime calls the member that leads to them, or NULL */
};

struct claims {
    VEC(struct holder_name) holders;
    VEC(struct group) groups;
    uint32_t *group_of; /* for each node whose fate is FATE_HELD */
};

struct root_namer {
    void *context;
    struct holder_name (*name)(void *context, uint32_t root);
};

struct claimer;

struct claimer *claimer_create(struct graph *graph, struct claims *claims, struct effort *effort);
void claimer_destroy(struct claimer *claimer);
/* The edges have been ranked. */
void claim_from_roots(struct claimer *claimer, struct root_namer namer);
/* Gives the holder this node and what it leads to, as far as nobody has them yet. */
void claim_for(struct claimer *claimer, struct holder_name holder, uint32_t node);
/* These take one node, and go no further. Its group says how it is reached, or only by whom. */
void claim_alone(struct claimer *claimer, struct holder_name holder, uint32_t node);
void claim_along(struct claimer *claimer, uint32_t source, uint32_t edge, bool keeps_way);

void claims_release(struct claims *claims);
