#include "types.h"

#include "blocks.h"
#include "classes.h"
#include "nmtbpf/base/text.h"

/* Blocks may also start with pointers to any number of constants. */
#define MAX_FIRST_WORDS (1 << 18)

static const struct {
    const char *name;
    uint32_t value_offset;
} parts[SHAPES] = {
    [SHAPE_TREE_NODE] = {"std::map/set node", 32},
    [SHAPE_LIST_NODE] = {"std::list node", 16},
    [SHAPE_HASH_NODE] = {"std::unordered_map/set node", 8},
    [SHAPE_BUCKETS] = {"std::unordered_map/set buckets", 0},
    [SHAPE_STRING] = {"std::string buffer", 0},
    [SHAPE_VECTOR] = {"std::vector buffer", 0},
    [SHAPE_DEQUE_MAP] = {"std::deque map", 0},
    [SHAPE_DEQUE_CHUNK] = {"std::deque chunk", 0},
};

struct types *types_create(const struct images *images)
{
    struct types *types = mem_alloc(1, sizeof(*types));

    types->images = images;
    types->remote = images ? remote_create(images->host.target) : NULL;
    vec_push(&types->all, (struct block_type){.name = pool_intern(&types->names, "other sizes")});
    return types;
}

void types_destroy(struct types *types)
{
    if (!types)
        return;
    remote_destroy(types->remote);
    vec_free(&types->all);
    table_release(&types->by_key);
    table_release(&types->by_vtable);
    pool_release(&types->names);
    free(types);
}

/* Numbers are kept in tables as one more than they are. */
static uint16_t add_type(struct types *types, uint64_t key, struct block_type type)
{
    uintptr_t known = (uintptr_t)table_get(&types->by_key, key);

    if (known || types->all.count > UINT16_MAX)
        return known ? known - 1 : TYPE_OTHER;
    type.name = pool_intern(&types->names, type.name);
    vec_push(&types->all, type);
    table_put(&types->by_key, key, (void *)types->all.count);
    return types->all.count - 1;
}

uint16_t types_of_size(struct types *types, uint64_t bytes)
{
    bool is_exact = bytes < EXACT_SIZE_LIMIT;

    if (is_exact && types->by_words[bytes / WORD_BYTES])
        return types->by_words[bytes / WORD_BYTES];

    struct size_text name = size_text((int64_t)bytes);

    if (is_exact)
        snprintf(name.text, sizeof(name.text), "%u B", (unsigned)bytes);

    uint16_t type = add_type(types, hash_text(0, name.text),
                             (struct block_type){.name = name.text, .bytes = is_exact ? bytes : 0});

    if (is_exact)
        types->by_words[bytes / WORD_BYTES] = type;
    return type;
}

uint16_t types_of_part(struct types *types, enum shape shape, uint64_t bytes)
{
    struct block_type type = {parts[shape].name, shape, parts[shape].value_offset,
                              .bytes = shape_is_array(shape) ? 0 : MIN(bytes, EXACT_SIZE_LIMIT)};

    /* libc++ keeps the hash before the value. */
    if (shape == SHAPE_HASH_NODE && types->images && types->images->dialects == DIALECT_LLVM)
        type.value_offset += WORD_BYTES;
    return add_type(types, (uint64_t)type.bytes * SHAPES + shape, type);
}

/* A program may make any number of classes with one name. */
uint16_t types_of_guided(struct types *types, const struct guided_type *guided)
{
    const uint32_t traits[] = {guided->object_offset, guided->sure_bytes, guided->has_fields,
                               guided->is_collected, guided->is_husk};
    AUTO_FREE char *name = text_clean(mem_strdup(guided->name));

    return add_type(types, hash_text(hash_bytes(0, traits, sizeof(traits)), name),
                    (struct block_type){name, guided->is_husk ? SHAPE_UNTYPED : SHAPE_OBJECT,
                                        .guided = guided});
}

uint16_t types_of_annex(struct types *types, uint16_t owner)
{
    struct block_type type = types->all.items[owner];

    if (!type.annex) {
        type.shape = SHAPE_ANNEX;
        type.annex = add_type(types, (uint64_t)owner * SHAPES + SHAPE_ANNEX, type);
        types->all.items[owner].annex = type.annex;
    }
    return type.annex;
}

uint16_t types_of_class(struct types *types, uint64_t first_word)
{
    struct image *image =
        types->images && first_word % WORD_BYTES == 0 ? images_at(types->images, first_word) : NULL;
    uintptr_t known = image ? (uintptr_t)table_get(&types->by_vtable, first_word) : 0;

    if (!image || known || types->by_vtable.count == MAX_FIRST_WORDS)
        return known ? known - 1 : TYPE_OTHER;

    struct block_type type = {.shape = SHAPE_CLASS, .image = image};
    AUTO_FREE char *name = class_of_vtable(types->images, types->remote, &types->demangler,
                                           first_word, &type.value_offset);

    type.name = name;

    uint16_t number =
        name ? add_type(types, hash_text(type.value_offset + 1, name), type) : TYPE_OTHER;

    table_put(&types->by_vtable, first_word, (void *)(uintptr_t)(number + 1));
    return number;
}
