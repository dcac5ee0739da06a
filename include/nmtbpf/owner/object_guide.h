/* How a runtime whose objects are blocks of a walked heap tells an inspection what they are, which
 * of their words own something, and what the program calls them. */
#pragma once

#include "nmtbpf/base/vec.h"

/* It lasts as long as the guide. Offsets are from the start of a block. */
struct guided_type {
    const char *name;       /* not cleaned */
    uint32_t object_offset; /* where a reference to the object points */
    uint32_t class_offset;  /* its word keeps the class alive, but is a poor name for that */
    uint32_t sure_bytes;    /* later words may be left over from earlier use */
    bool has_fields;        /* a word means the same in all objects, as no element of a list does */
    bool is_collected;      /* a ring of these is freed in time, once nothing else refers to it */
    bool is_husk;           /* it has been freed, and is only kept to be used again */
    uint16_t number;        /* the inspection's own, and 0 at first */
};

/* A block of references that an object owns. */
struct guided_array {
    uint32_t offset;   /* of the word that points to it */
    uint64_t from, to; /* the part in use, from where that points */
    bool has_pairs;    /* every second word is a number */
    bool is_chained;   /* its last word leads to a full one, and so on, up to an earlier array */
};

#define REFERENCES_IMMORTAL (-1)
#define MAX_GUIDED_ARRAYS 20

struct guided_block {
    uint64_t address;                     /* the inspection's own */
    struct guided_type *type;             /* NULL if it is no object */
    uint64_t ignored;                     /* a bit for each of the first words: it owns nothing */
    uint64_t end;                         /* nor does any from this offset on */
    uint64_t numbers_from, numbers_apart; /* nor these, unless the second is 0 */
    int64_t references;                   /* as the runtime has counted them; 0 if it does not */
    struct guided_array arrays[MAX_GUIDED_ARRAYS];
    size_t array_count;
};

struct block_view {
    uint64_t address, usable;
    const uint64_t *words; /* its first */
    size_t count;
    /* Whether an object of so many bytes could start there. It saves most reads of false leads. */
    bool (*has_room)(const void *context, uint64_t address, uint64_t bytes);
    const void *context;
};

/* A variable, or a member of an object. */
struct guided_link {
    uint64_t object;
    /* Of a variable: the holder of those that are too small for a name of their own; or NULL. */
    const char *scope;
    uint64_t within; /* an object whose holder, if it has one by then, is also this one's; or 0 */
    /* Variables take what they reach turn by turn. A reserved one has its own object before all. */
    uint8_t turn;
    bool is_reserved;
    bool is_joined; /* to the one before it, so that neither goes first */
    bool is_data;   /* its name is the target's data, such as a key */

    /* The guide's own, from which it makes a name if that is asked for. */
    uint8_t form;
    uint64_t name;
    const char *prefix;
};

typedef VEC(struct guided_link) guided_links;

#define GUIDED_TURNS 8

/* `self` is the heap_guide's. Names are not cleaned. */
struct object_guide {
    const char *garbage_holder, *immortal_holder;
    const char *lost_hint; /* why an object that is counted as referred to can be out of reach */

    /* False if the block is nothing of the runtime's. */
    bool (*describe)(void *self, const struct block_view *block, struct guided_block *out);
    /* After each block has been described. Of two names for one object, the better comes first. */
    void (*list_variables)(void *self, guided_links *out);
    void (*list_members)(void *self, uint64_t object, bool with_data, guided_links *out);
    /* "app.cache" for a variable, ".entries" for a member, or NULL. It lasts until the next call.
     */
    const char *(*name)(void *self, const struct guided_link *link);
    /* What could not be told, or NULL. */
    const char *(*warning)(void *self);
};
