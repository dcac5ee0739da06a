/* CPython's objects, for an inspection. Offsets are those of CPython's own headers, and count from
 * the end of an object's head unless they say otherwise, so they hold for free-threaded builds too.
 *
 *   object_types.c    which words are types, and how their objects are laid out
 *   object_blocks.c   which blocks are objects
 *   object_members.c  attributes, keys, closures and defaults
 *   object_roots.c    modules and frames */
#pragma once

#include "build.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/owner/guide.h"
#include "nmtbpf/owner/object_guide.h"

#define WORD 8
#define MAX_NAME_BYTES 200

#define DICT_KEYS 16
#define DICT_VALUES 24
#define MODULE_DICT 0
#define CELL_CONTENTS 0

/* The built-in type whose layout a type's objects begin with. */
enum family {
    FAMILY_OTHER,
    FAMILY_NUMBER, /* or anything else that refers to nothing */
    FAMILY_INT,
    FAMILY_STR,
    FAMILY_TUPLE,
    FAMILY_LIST,
    FAMILY_DICT,
    FAMILY_DEQUE,
    FAMILY_SET,
    FAMILY_WEAK,
    FAMILY_MODULE,
    FAMILY_FUNCTION,
    FAMILY_CODE,
    FAMILY_CELL,
    FAMILY_FRAME,
    FAMILY_GENERATOR,
    FAMILY_MEMORY_VIEW,
    FAMILY_VIEWED_BUFFER,
    FAMILY_NUMPY_ARRAY,
};

struct python_type {
    struct guided_type guided;
    struct guided_type split; /* of a dictionary that holds an object's attributes */
    enum family family;
    bool is_exact; /* the family's own type, and no subclass */
    bool has_managed_dict, has_inline_values;
    uint32_t lead_bytes; /* of the headers before an object */
    uint64_t basic_bytes, item_bytes;
    int64_t dict_offset; /* from the object's start, or 0 */
    uint64_t ignored;    /* as in guided_block */
    uint64_t base, members, shared_keys;
    uint64_t shared_key_count;
};

/* A dictionary's table of keys. */
struct python_keys {
    uint64_t entries; /* their offset */
    uint64_t count, capacity, entry_bytes;
};

/* What a guided_link's `name` is, and how that is written. */
enum link_form {
    FORM_PREFIX, /* there is none */
    FORM_ATTRIBUTE,
    FORM_SLOT, /* a C string */
    FORM_CLOSURE,
    FORM_DEFAULT,
    FORM_KEY,
};

typedef VEC(uint64_t) address_list;

struct python {
    struct cpython_build build;
    struct remote *remote;
    uint64_t max_entries; /* that are listed of one dictionary */
    bool is_known;        /* its layout */
    struct error warning;
    struct table types;       /* by address */
    struct table shared_keys; /* by address: one more than their count */
    uint32_t debug_bytes;     /* what PYTHONMALLOC=debug puts before each block */
    struct guided_type husk;
    address_list modules, generators;
    struct string_pool names;
    struct arena arena;
    char name[4 * MAX_NAME_BYTES];
};

extern const struct heap_guide cpython_guide;

static inline uint64_t python_field(struct python *python, uint64_t object, uint64_t offset)
{
    return remote_u64(python->remote, object + python->build.layout.object_bytes + offset);
}

struct python *python_create(const struct cpython_build *build, uint64_t max_entries);
/* Leaves its `remote`. */
void python_destroy(struct python *python);

/* NULL if there is none. `near` may be NULL. */
struct python_type *python_type_at(struct python *python, uint64_t address,
                                   const struct block_view *near);
struct python_type *python_type_of(struct python *python, uint64_t object);
bool python_is(struct python *python, uint64_t object, enum family family);
/* From its first five words. False if they make no sense. */
bool python_parse_keys(const struct python *python, const uint64_t *words, struct python_keys *out);
bool python_read_keys(struct python *python, uint64_t address, struct python_keys *out);
/* Where the pointer to an object's managed dictionary is, from the object's start. */
int64_t python_managed_dict_offset(const struct python *python);
/* Where its inline values are, likewise. */
uint64_t python_inline_offset(const struct python *python, const struct python_type *type);
/* What comes before the first of a dictionary's values. */
uint64_t python_values_head(const struct python *python);

bool python_describe(void *self, const struct block_view *block, struct guided_block *out);

/* False if it is no `str`. */
bool python_text(struct python *python, uint64_t object, char text[MAX_NAME_BYTES]);
/* Adds a copy of `like` for each entry, with the key as its name. */
void python_list_dict(struct python *python, uint64_t dict, struct guided_link like,
                      guided_links *out);
/* The value of that name among the entries, or 0. */
uint64_t python_find(struct python *python, const guided_links *entries, const char *name);
/* The names of the variables of a frame that runs the code, in their order. */
address_list python_variable_names(struct python *python, uint64_t code);
/* Those of an instance, wherever it keeps them; not its slots. */
void python_list_attributes(struct python *python, uint64_t object, const struct python_type *type,
                            guided_links *out);
void python_list_members(void *self, uint64_t object, bool with_data, guided_links *out);
const char *python_name(void *self, const struct guided_link *link);

void python_list_variables(void *self, guided_links *out);
