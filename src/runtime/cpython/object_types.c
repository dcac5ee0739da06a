#include "objects.h"

#define TYPE_ITEM_SIZE 24
#define TYPE_WEAK_LIST_OFFSET 192
#define TYPE_MEMBERS 224
#define TYPE_BASE 240
#define TYPE_DICT_OFFSET 272
#define LEAST_TYPE_BYTES 400

#define FLAG_INLINE_VALUES (1 << 2)     /* from 3.13 */
#define FLAG_MANAGED_WEAK_LIST (1 << 3) /* from 3.12 */
#define FLAG_MANAGED_DICT (1 << 4)      /* from 3.11 */
#define FLAG_HEAP_TYPE (1 << 9)
#define FLAG_READY (1 << 12)
#define FLAG_COLLECTED (1 << 14)
#define FLAG_METATYPE (1U << 31)

#define HEADER_BYTES 16 /* of the collector's links, and of the managed pointers before them */
#define MAX_METATYPES 8
#define MAX_BASES 64
#define MAX_BASIC_BYTES (1 << 24)
#define MAX_CANDIDATES (1 << 20)
#define MAX_KEYS_LOG2 40

/* The bits are for words from the end of the head, which are numbers or own nothing. */
static const struct {
    const char *name;
    enum family family;
    uint32_t ignored;
} families[] = {
    {"float", FAMILY_NUMBER, 0x1},
    {"complex", FAMILY_NUMBER, 0x3},
    {"bytes", FAMILY_NUMBER, 0x3},
    {"int", FAMILY_INT, 0x1},
    {"str", FAMILY_STR, 0x7},
    {"tuple", FAMILY_TUPLE, 0x1},
    {"list", FAMILY_LIST, 0x5},
    {"dict", FAMILY_DICT, 0x3},
    {"frozendict", FAMILY_DICT, 0x3},
    {"collections.deque", FAMILY_DEQUE, 0x79},
    {"set", FAMILY_SET, 0x37},
    {"frozenset", FAMILY_SET, 0x37},
    /* The object, the hash, and the other references to that object. */
    {"weakref", FAMILY_WEAK, 0x1d},
    {"weakproxy", FAMILY_WEAK, 0x1d},
    {"weakcallableproxy", FAMILY_WEAK, 0x1d},
    {"weakref.ReferenceType", FAMILY_WEAK, 0x1d},
    {"weakref.ProxyType", FAMILY_WEAK, 0x1d},
    {"weakref.CallableProxyType", FAMILY_WEAK, 0x1d},
    {"module", FAMILY_MODULE, 0},
    {"function", FAMILY_FUNCTION, 0},
    {"code", FAMILY_CODE, 0},
    {"cell", FAMILY_CELL, 0},
    {"frame", FAMILY_FRAME, 0},
    {"generator", FAMILY_GENERATOR, 0},
    {"coroutine", FAMILY_GENERATOR, 0},
    {"async_generator", FAMILY_GENERATOR, 0},
    /* Each points into the memory of the object that it also refers to. */
    {"memoryview", FAMILY_MEMORY_VIEW, 0x20},
    {"managedbuffer", FAMILY_VIEWED_BUFFER, 0x4},
    {"numpy.ndarray", FAMILY_NUMPY_ARRAY, 0},
};

static uint64_t class_of(struct python *python, uint64_t object)
{
    return python_field(python, object, -WORD);
}

/* Only `type` is its own class. */
static bool is_type(struct python *python, uint64_t address)
{
    if (!(python_field(python, address, CPYTHON_TYPE_FLAGS) & FLAG_READY))
        return false;
    for (int i = 0; i < MAX_METATYPES; i++) {
        uint64_t meta = class_of(python, address);

        if (!(python_field(python, meta, CPYTHON_TYPE_FLAGS) & FLAG_METATYPE))
            return false;
        if (meta == address)
            return true;
        address = meta;
    }
    return false;
}

/* A longer name is cut. */
static bool read_name(struct python *python, uint64_t type, char name[MAX_NAME_BYTES])
{
    name[0] = '\0';
    remote_string(python->remote, python_field(python, type, CPYTHON_TYPE_NAME), name,
                  MAX_NAME_BYTES - 1);
    name[MAX_NAME_BYTES - 1] = '\0';
    return *name;
}

/* Returns its words that own nothing. A class of the program's may have any name without a dot. */
static uint64_t find_family(struct python *python, uint64_t address, struct python_type *type)
{
    char name[MAX_NAME_BYTES] = "";

    for (int depth = 0; address && depth < MAX_BASES; depth++) {
        bool is_built_in = read_name(python, address, name) &&
                           (strchr(name, '.') ||
                            !(python_field(python, address, CPYTHON_TYPE_FLAGS) & FLAG_HEAP_TYPE));

        for (size_t i = 0; is_built_in && i < ARRAY_SIZE(families); i++) {
            if (strcmp(name, families[i].name) == 0) {
                type->family = families[i].family;
                type->is_exact = !depth;
                return families[i].ignored;
            }
        }
        address = python_field(python, address, TYPE_BASE);
    }
    return 0;
}

static uint64_t bit_of(uint64_t offset)
{
    return offset / WORD < 64 ? 1ULL << offset / WORD : 0;
}

static void read_headers(const struct python *python, uint64_t flags, struct python_type *type)
{
    unsigned minor = python->build.minor;
    bool has_links = (flags & FLAG_COLLECTED) && !python->build.free_threaded;

    type->has_managed_dict = minor >= 11 && (flags & FLAG_MANAGED_DICT);
    type->has_inline_values = minor >= 13 && (flags & FLAG_INLINE_VALUES);
    if (type->has_managed_dict || (minor >= 12 && (flags & FLAG_MANAGED_WEAK_LIST)))
        type->lead_bytes = HEADER_BYTES;
    if (has_links) {
        type->ignored = 3 * bit_of(python->debug_bytes + type->lead_bytes);
        type->lead_bytes += HEADER_BYTES;
    }
}

static uint64_t shared_keys_offset(const struct python *python)
{
    unsigned minor = python->build.minor;

    return minor == 9 ? 848 : minor <= 11 ? 856 : minor <= 14 ? 864 : 872;
}

static void read_attributes(struct python *python, uint64_t address, struct python_type *type)
{
    struct python_keys keys;

    type->base = python_field(python, address, TYPE_BASE);
    type->members = python_field(python, address, TYPE_MEMBERS);
    if (!type->has_managed_dict) {
        type->dict_offset = (int64_t)python_field(python, address, TYPE_DICT_OFFSET);
        return;
    }
    type->dict_offset = python_managed_dict_offset(python);
    type->shared_keys = python_field(python, address, shared_keys_offset(python));
    if (python_read_keys(python, type->shared_keys, &keys))
        type->shared_key_count = keys.count;
}

static void fill_guided(const struct python *python, uint64_t flags, struct python_type *type)
{
    uint32_t start = python->debug_bytes + type->lead_bytes;
    bool is_container = type->family >= FAMILY_TUPLE && type->family <= FAMILY_SET;
    bool has_sure_items = type->family == FAMILY_TUPLE || type->has_inline_values;

    type->guided.object_offset = start;
    type->guided.class_offset = start + python->build.layout.object_bytes - WORD;
    type->guided.sure_bytes = has_sure_items ? UINT32_MAX : start + type->basic_bytes;
    type->guided.has_fields = (flags & FLAG_HEAP_TYPE) && !is_container;
    type->guided.is_collected = flags & FLAG_COLLECTED;
    type->split = type->guided;
    type->split.has_fields = true;
}

static struct python_type *read_type(struct python *python, uint64_t address)
{
    uint64_t flags = python_field(python, address, CPYTHON_TYPE_FLAGS);
    struct python_type type = {.basic_bytes =
                                   python_field(python, address, CPYTHON_TYPE_BASIC_SIZE),
                               .item_bytes = python_field(python, address, TYPE_ITEM_SIZE)};
    uint64_t head = python->build.layout.object_bytes;
    char name[MAX_NAME_BYTES] = "";

    if (!is_type(python, address) || !read_name(python, address, name) || type.basic_bytes < head ||
        type.basic_bytes > MAX_BASIC_BYTES || type.item_bytes > MAX_BASIC_BYTES)
        return NULL;
    read_headers(python, flags, &type);
    read_attributes(python, address, &type);

    uint64_t start = python->debug_bytes + type.lead_bytes;
    uint64_t weak_list = python_field(python, address, TYPE_WEAK_LIST_OFFSET);

    type.ignored |= find_family(python, address, &type) * bit_of(start + head);
    type.ignored |= weak_list ? bit_of(start + weak_list) : 0;
    type.ignored |= flags & FLAG_HEAP_TYPE ? 0 : bit_of(start + head - WORD);
    type.ignored |= python->build.free_threaded ? bit_of(start) : 0; /* its thread */
    type.guided.name = pool_intern(&python->names, name);
    fill_guided(python, flags, &type);
    return memcpy(arena_alloc(&python->arena, 1, sizeof(type)), &type, sizeof(type));
}

/* The table has `python` itself for what is no type. */
struct python_type *python_type_at(struct python *python, uint64_t address,
                                   const struct block_view *near)
{
    if (address % WORD || address < OWNER_PAGE_BYTES)
        return NULL;

    uint64_t key = address + python->debug_bytes / HEADER_BYTES;
    void *known = table_get(&python->types, key);

    if (known)
        return known == python ? NULL : known;
    if (python->types.count == MAX_CANDIDATES ||
        (near && !near->has_room(near->context, address, LEAST_TYPE_BYTES)))
        return NULL;

    struct python_type *type = read_type(python, address);

    /* Half of the table is kept for those that are. */
    if (type || python->types.count < MAX_CANDIDATES / 2)
        table_put(&python->types, key, type ?: (void *)python);
    return type;
}

struct python_type *python_type_of(struct python *python, uint64_t object)
{
    return object ? python_type_at(python, class_of(python, object), NULL) : NULL;
}

bool python_is(struct python *python, uint64_t object, enum family family)
{
    const struct python_type *type = python_type_of(python, object);

    return type && type->family == family;
}

static uint64_t index_width(uint64_t slots)
{
    return slots <= 1 << 7 ? 1 : slots <= 1 << 15 ? 2 : slots <= 1ULL << 31 ? 4 : 8;
}

bool python_parse_keys(const struct python *python, const uint64_t *words, struct python_keys *out)
{
    bool is_new = python->build.minor >= 11;
    uint8_t log2 = words[1], index_log2 = words[1] >> 8, kind = words[1] >> 16;
    uint64_t slots = !is_new ? words[1] : log2 <= MAX_KEYS_LOG2 ? 1ULL << log2 : 0;
    uint64_t index_bytes = slots * index_width(slots), header_words = is_new ? 4 : 5;

    if (slots < 8 || slots > 1ULL << MAX_KEYS_LOG2 || (slots & (slots - 1)) ||
        (is_new && (kind > 2 || index_log2 != __builtin_ctzll(index_bytes))))
        return false;
    *out = (struct python_keys){header_words * WORD + index_bytes, words[header_words - 1],
                                slots * 2 / 3, is_new && kind ? 2 * WORD : 3 * WORD};
    return out->count <= out->capacity && words[header_words - 2] <= out->capacity - out->count;
}

bool python_read_keys(struct python *python, uint64_t address, struct python_keys *out)
{
    uint64_t words[5];

    return remote_read(python->remote, address, words, sizeof(words)) &&
           python_parse_keys(python, words, out);
}

int64_t python_managed_dict_offset(const struct python *python)
{
    return python->build.free_threaded ? -WORD : -3 * WORD;
}

uint64_t python_inline_offset(const struct python *python, const struct python_type *type)
{
    return python->build.minor == 13 ? python->build.layout.object_bytes : type->basic_bytes;
}

uint64_t python_values_head(const struct python *python)
{
    return python->build.minor >= 13 ? WORD : 0;
}
