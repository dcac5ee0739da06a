/* An object starts with a count of references and a type, behind as many headers as that type asks
 * for. What is left of a freed one in a block that is used again has no count. */
#include "objects.h"

#define HEADER_WORDS 2
#define MAX_HEADERS 2
#define DEBUG_FILL 0xfdfdfdfdfdfdfdULL
/* A program that is not position-independent has its pointers from here on. */
#define LOWEST_POINTER 0x400000
#define IMMORTAL_BIT (1U << 31)
/* A free-threaded build adds far more than this to the counts that it does not keep up. */
#define LEAST_DEFERRED (1LL << 56)
/* 3.13 adds only one, and has this among the collector's bits. */
#define DEFERRED_BIT (1ULL << 30)
#define TRACKED_BIT (1ULL << 24)

#define LIST_ITEMS 8
#define SET_MASK 16
#define SET_TABLE 24
#define SET_SMALL_TABLE 48
#define SET_SMALL_WORDS 16
#define SET_SMALL_HASHES 0xaaaaULL
#define DEQUE_ENDS 8    /* its left block, and its right one */
#define DEQUE_PLACES 24 /* of its first and its last item in those */
#define DEQUE_SPARE_COUNT 56
#define DEQUE_MOST_SPARE 16
#define DEQUE_BLOCK_ITEMS 64 /* between two links */
#define NUMPY_DATA 0
#define NUMPY_BASE 32
#define STRING_STATE 16
#define STRING_COMPACT_ASCII 24
#define STRING_COMPACT 8

#define MAX_MODULES (1 << 16)
#define MAX_GENERATORS (1 << 16)
#define MAX_SHARED_KEYS (1 << 16)

struct object {
    const struct block_view *block;
    struct python_type *type;
    uint64_t start, body; /* offsets in the block, of its head and past that */
};

static uint64_t word_at(const struct block_view *block, uint64_t offset)
{
    return offset / WORD < block->count ? block->words[offset / WORD] : 0;
}

static uint64_t field(const struct object *object, uint64_t offset)
{
    return word_at(object->block, object->body + offset);
}

static bool read_shared_count(const uint64_t *head, int64_t *count)
{
    uint32_t local = head[1] >> 32;
    int64_t shared = (int64_t)head[2] >> 2;

    /* During a collection, what the collector tracks has a count in place of its thread. */
    if (head[0] - 1 < LOWEST_POINTER && !(head[1] & TRACKED_BIT))
        return false;
    if (local == UINT32_MAX)
        *count = REFERENCES_IMMORTAL;
    else
        *count = shared >= LEAST_DEFERRED || (head[1] & DEFERRED_BIT) ? 0 : local + shared;
    return shared >= LEAST_DEFERRED || (shared == (int32_t)shared && local + shared > 0);
}

/* False if these words are no head of a live object. */
static bool read_count(const struct python *python, const uint64_t *head, int64_t *count)
{
    if (python->build.free_threaded)
        return read_shared_count(head, count);

    /* From 3.14 the top two bytes are flags. */
    uint64_t word = python->build.minor >= 14 ? head[0] << 16 >> 16 : head[0];

    *count =
        python->build.minor >= 12 && (word & IMMORTAL_BIT) ? REFERENCES_IMMORTAL : (int64_t)word;
    return word && word <= UINT32_MAX && (*count < LOWEST_POINTER || word % WORD);
}

_Static_assert(MAX_GUIDED_ARRAYS >= 2 + DEQUE_MOST_SPARE + 1, "a deque with attributes fits");

static struct guided_array *add_array(struct guided_block *out, uint64_t offset,
                                      uint64_t used_bytes)
{
    out->arrays[out->array_count] = (struct guided_array){offset, .to = used_bytes};
    return &out->arrays[out->array_count++];
}

static uint64_t count_shared_keys(struct python *python, uint64_t address)
{
    uintptr_t known = (uintptr_t)table_get(&python->shared_keys, address);
    struct python_keys keys;

    if (known)
        return known - 1;
    if (python->shared_keys.count == MAX_SHARED_KEYS || !python_read_keys(python, address, &keys))
        return UINT32_MAX;
    table_put(&python->shared_keys, address, (void *)(uintptr_t)(keys.count + 1));
    return keys.count;
}

static void describe_dict(struct python *python, const struct object *dict,
                          struct guided_block *out)
{
    add_array(out, dict->body + DICT_KEYS, UINT64_MAX);
    if (!field(dict, DICT_VALUES))
        return;
    out->type = &dict->type->split;
    add_array(out, dict->body + DICT_VALUES,
              python_values_head(python) +
                  count_shared_keys(python, field(dict, DICT_KEYS)) * WORD);
}

/* One that has outgrown its own small table leaves that as it was. */
static void describe_set(const struct object *set, struct guided_block *out)
{
    uint64_t small = set->body + SET_SMALL_TABLE;

    if (field(set, SET_TABLE) == set->block->address + small) {
        out->ignored |= SET_SMALL_HASHES << small / WORD;
        return;
    }
    out->ignored |= ((1ULL << SET_SMALL_WORDS) - 1) << small / WORD;
    add_array(out, set->body + SET_TABLE, (field(set, SET_MASK) + 1) * 2 * WORD)->has_pairs = true;
}

/* It never clears a place. From 3.11 it keeps some empty blocks. */
static void describe_deque(const struct python *python, const struct object *deque,
                           struct guided_block *out)
{
    uint64_t ends = deque->body + DEQUE_ENDS;
    uint64_t from = (field(deque, DEQUE_PLACES) + 1) * WORD;
    uint64_t to = (field(deque, DEQUE_PLACES + WORD) + 2) * WORD;

    if (field(deque, DEQUE_ENDS) == field(deque, DEQUE_ENDS + WORD)) {
        add_array(out, ends, to)->from = from;
    } else {
        add_array(out, ends + WORD, to);
        *add_array(out, ends, 0) =
            (struct guided_array){ends, from, (DEQUE_BLOCK_ITEMS + 2) * WORD, .is_chained = true};
    }
    for (uint64_t i = 0; python->build.minor >= 11 && i < DEQUE_MOST_SPARE; i++) {
        uint64_t spare = deque->body + DEQUE_SPARE_COUNT + (i + 1) * WORD;

        if (i < field(deque, DEQUE_SPARE_COUNT))
            add_array(out, spare, 0);
        else
            out->ignored |= 1ULL << spare / WORD;
    }
}

static void describe_string(const struct python *python, const struct object *string,
                            struct guided_block *out)
{
    const struct cpython_layout *layout = &python->build.layout;
    uint64_t state = field(string, STRING_STATE) >> layout->string_state_shift;

    if (state & STRING_COMPACT)
        out->end = string->start + ((state & STRING_COMPACT_ASCII) == STRING_COMPACT_ASCII
                                        ? layout->ascii_text
                                        : layout->other_text);
}

/* 3.11 has a pointer to the values; 3.12 tags the dictionary's; later they follow the object. */
static void describe_values(const struct python *python, const struct object *object,
                            struct guided_block *out)
{
    const struct python_type *type = object->type;
    uint64_t dict = object->start + type->dict_offset, used = type->shared_key_count * WORD;

    if (type->has_inline_values) {
        uint64_t at = object->start + python_inline_offset(python, type);
        uint64_t head = word_at(object->block, at);
        uint8_t capacity = head, is_valid = head >> 24;

        out->end = is_valid ? at + WORD + (uint64_t)capacity * WORD : at;
    } else if (python->build.minor == 11) {
        add_array(out, dict - WORD, used);
    } else if (python->build.minor == 12 && word_at(object->block, dict) % 2) {
        add_array(out, dict, used + WORD);
    }
}

static uint64_t end_of(const struct object *object)
{
    const struct python_type *type = object->type;
    uint64_t end = object->start + type->basic_bytes;

    if (type->family == FAMILY_TUPLE && type->is_exact)
        return end + MIN(field(object, CPYTHON_SIZE), object->block->usable) * WORD;
    if (type->family == FAMILY_NUMBER || type->family == FAMILY_INT)
        return type->is_exact ? object->body : type->dict_offset < 0 ? UINT64_MAX : end;
    return type->item_bytes && type->item_bytes % WORD == 0 ? UINT64_MAX : end;
}

static void note(address_list *list, size_t most, const struct object *object)
{
    if (list->count < most)
        vec_push(list, object->block->address + object->start);
}

static void describe_object(struct python *python, const struct object *object,
                            struct guided_block *out)
{
    enum family family = object->type->family;

    out->type = &object->type->guided;
    out->ignored = object->type->ignored;
    out->end = end_of(object);
    if (family == FAMILY_STR)
        describe_string(python, object, out);
    else if (family == FAMILY_DICT)
        describe_dict(python, object, out);
    else if (family == FAMILY_LIST)
        add_array(out, object->body + LIST_ITEMS, field(object, CPYTHON_SIZE) * WORD);
    else if (family == FAMILY_SET)
        describe_set(object, out);
    else if (family == FAMILY_DEQUE)
        describe_deque(python, object, out);
    else if (family == FAMILY_NUMPY_ARRAY && field(object, NUMPY_BASE))
        out->ignored |= 1ULL << (object->body + NUMPY_DATA) / WORD;
    else if (family == FAMILY_MODULE)
        note(&python->modules, MAX_MODULES, object);
    else if (family == FAMILY_GENERATOR)
        note(&python->generators, MAX_GENERATORS, object);
    if (object->type->has_managed_dict)
        describe_values(python, object, out);
}

/* The rest of its block may have anything in it, and the hash of an `id` is an object's address. */
static bool describe_keys(const struct python *python, const struct block_view *block,
                          struct guided_block *out)
{
    const uint64_t *words = block->words + python->debug_bytes / WORD;
    struct python_keys keys;

    if (block->count < python->debug_bytes / WORD + 5 || words[0] - 1 >= UINT32_MAX ||
        !python_parse_keys(python, words, &keys))
        return false;

    uint64_t bytes = python->debug_bytes + keys.entries + keys.capacity * keys.entry_bytes;

    out->end = python->debug_bytes + keys.entries + keys.count * keys.entry_bytes;
    out->numbers_from = python->debug_bytes + keys.entries;
    out->numbers_apart = keys.entry_bytes == 3 * WORD ? keys.entry_bytes : 0;
    return bytes <= block->usable && block->usable <= 2 * bytes;
}

/* Only these are kept in numbers, and still point to what they held. */
static bool describe_husk(struct python *python, const struct block_view *block,
                          struct guided_block *out)
{
    uint64_t start = python->debug_bytes + (python->build.free_threaded ? 0 : HEADER_WORDS * WORD);
    uint64_t body = start + python->build.layout.object_bytes;
    /* The collector's first link, or else the shared count. */
    uint64_t zero = python->build.free_threaded ? body - 2 * WORD : python->debug_bytes;
    const struct python_type *type =
        word_at(block, zero) ? NULL : python_type_at(python, word_at(block, body - WORD), block);

    if (!type || !type->is_exact || !type->guided.is_collected ||
        start + type->basic_bytes > block->usable ||
        (python->build.minor < 14 && !python->build.free_threaded && word_at(block, start)))
        return false;
    out->type = &python->husk;
    out->end = UINT64_MAX;
    return true;
}

/* A large block passes through two allocators, each of which adds its header. */
static uint32_t count_debug_bytes(const struct block_view *block)
{
    uint32_t bytes = 0;

    while (bytes < MAX_HEADERS * HEADER_WORDS * WORD &&
           word_at(block, bytes + WORD) >> 8 == DEBUG_FILL)
        bytes += HEADER_WORDS * WORD;
    return bytes;
}

bool python_describe(void *self, const struct block_view *block, struct guided_block *out)
{
    struct python *python = self;
    size_t head_words = python->build.layout.object_bytes / WORD;

    if (!python->is_known)
        return false;
    python->debug_bytes = count_debug_bytes(block);
    /* Their indices and a hash may look like an object's head, while no head looks like theirs. */
    if (describe_keys(python, block, out))
        return true;
    out->numbers_apart = 0;
    for (size_t lead = 0; lead <= MAX_HEADERS * HEADER_WORDS; lead += HEADER_WORDS) {
        size_t at = python->debug_bytes / WORD + lead;
        struct python_type *type =
            at + head_words <= block->count &&
                    read_count(python, &block->words[at], &out->references)
                ? python_type_at(python, block->words[at + head_words - 1], block)
                : NULL;

        if (type && type->lead_bytes == lead * WORD) {
            describe_object(
                python, &(struct object){block, type, at * WORD, (at + head_words) * WORD}, out);
            return true;
        }
    }
    return describe_husk(python, block, out);
}
