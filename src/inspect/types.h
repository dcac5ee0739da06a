/* The types that an inspection tells apart, each with a number. */
#pragma once

#include "images.h"
#include "nmtbpf/owner/object_guide.h"
#include "nmtbpf/symbolize/demangle.h"

enum shape {
    SHAPE_UNTYPED,
    SHAPE_CLASS,
    SHAPE_OBJECT, /* of a runtime */
    SHAPE_ANNEX,  /* owned by such an object: it has that one's name, and adds only to its bytes */
    SHAPE_TREE_NODE,
    SHAPE_LIST_NODE,
    SHAPE_HASH_NODE,
    SHAPE_BUCKETS,
    SHAPE_STRING,
    SHAPE_VECTOR,
    SHAPE_DEQUE_MAP,
    SHAPE_DEQUE_CHUNK,
    SHAPES,
};

/* Whether it is a part of a standard container, which only that can hold. */
static inline bool shape_is_part(enum shape shape)
{
    return shape >= SHAPE_TREE_NODE;
}

static inline bool shape_is_array(enum shape shape)
{
    return shape >= SHAPE_BUCKETS;
}

/* Several may have one name, such as the nodes of different maps. */
struct block_type {
    const char *name; /* interned */
    enum shape shape;
    uint32_t value_offset;            /* where the program's own object starts in a block */
    struct image *image;              /* that has a class's vtable */
    uint32_t bytes;                   /* of each block, where that is what tells the type; else 0 */
    const struct guided_type *guided; /* of such an object, or of an annex's owner; or NULL */
    uint16_t annex;                   /* the type of such an object's annexes, once it has one */
};

/* glibc may give an object a chunk that is this much larger than its fellows'. */
#define SIZE_SLACK 16

/* Untyped blocks of fewer bytes are named by their exact size. */
#define EXACT_SIZE_LIMIT 10000
/* The type of whatever comes after the numbers have run out. */
#define TYPE_OTHER 0

struct types {
    VEC(struct block_type) all;
    const struct images *images;
    struct remote *remote;
    uint16_t by_words[EXACT_SIZE_LIMIT / sizeof(uint64_t)];
    struct table by_key, by_vtable;
    struct string_pool names;
    struct demangler demangler;
};

static inline bool types_are_alike(const struct types *types, uint16_t one, uint16_t other)
{
    const struct block_type *a = &types->all.items[one], *b = &types->all.items[other];

    return one == other || (a->shape == b->shape && a->bytes && b->bytes &&
                            a->bytes + SIZE_SLACK - b->bytes <= 2 * SIZE_SLACK);
}

/* `images` may be NULL, which leaves no classes. */
struct types *types_create(const struct images *images);
void types_destroy(struct types *types);

uint16_t types_of_size(struct types *types, uint64_t bytes);
uint16_t types_of_part(struct types *types, enum shape shape, uint64_t bytes);
uint16_t types_of_guided(struct types *types, const struct guided_type *guided);
uint16_t types_of_annex(struct types *types, uint16_t owner);
/* Of an object that starts with this word; TYPE_OTHER unless that points into a vtable. */
uint16_t types_of_class(struct types *types, uint64_t first_word);
