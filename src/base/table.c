/* Open addressing with linear probing, at most half full. */
#include "nmtbpf/base/table.h"

#include "nmtbpf/base/util.h"

static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 32)) * 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 29)) * 0xbf58476d1ce4e5b9;
    return value ^ (value >> 32);
}

static size_t home(const struct table *table, uint64_t key)
{
    return mix(key) & (table->capacity - 1);
}

/* The key's slot, or the empty one where it would go. */
static struct table_slot *find(const struct table *table, uint64_t key)
{
    size_t i = home(table, key);

    while (table->slots[i].value && table->slots[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->slots[i];
}

static void grow(struct table *table)
{
    struct table larger = {.count = table->count, .capacity = MAX(table->capacity * 2, 16)};

    larger.slots = mem_alloc(larger.capacity, sizeof(*larger.slots));
    table_for_each (slot, table)
        *find(&larger, slot->key) = *slot;
    free(table->slots);
    *table = larger;
}

void *table_get(const struct table *table, uint64_t key)
{
    return table->count ? find(table, key)->value : NULL;
}

void table_prefetch(const struct table *table, uint64_t key)
{
    if (table->count)
        __builtin_prefetch(&table->slots[home(table, key)]);
}

void table_put(struct table *table, uint64_t key, void *value)
{
    if (table->count * 2 >= table->capacity)
        grow(table);

    struct table_slot *slot = find(table, key);

    table->count += !slot->value;
    *slot = (struct table_slot){key, value};
}

void *table_remove(struct table *table, uint64_t key)
{
    if (!table->count)
        return NULL;

    size_t mask = table->capacity - 1;
    size_t hole = find(table, key) - table->slots;
    void *value = table->slots[hole].value;

    if (!value)
        return NULL;
    /* Pull back each later entry that probed past the hole, so that no tombstone is needed. */
    for (size_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
        if (((i - home(table, table->slots[i].key)) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].value = NULL;
    table->count--;
    return value;
}

struct table_slot *table_next(const struct table *table, const struct table_slot *slot)
{
    for (size_t i = slot ? slot - table->slots + 1 : 0; i < table->capacity; i++) {
        if (table->slots[i].value)
            return &table->slots[i];
    }
    return NULL;
}

void table_release(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size)
{
    uint64_t hash = mix(seed + 1) + size, word;
    const unsigned char *at = data;

    for (; size >= sizeof(word); size -= sizeof(word), at += sizeof(word)) {
        memcpy(&word, at, sizeof(word));
        hash = mix(hash ^ word);
    }
    if (!size)
        return hash;
    for (word = 0; size > 0; size--)
        word = word << 8 | at[size - 1];
    return mix(hash ^ word);
}

uint64_t hash_text(uint64_t seed, const char *text)
{
    return hash_bytes(seed, text, text ? strlen(text) + 1 : 0);
}

const char *pool_intern(struct string_pool *pool, const char *text)
{
    if (!text)
        return NULL;
    /* Strings whose hashes collide take consecutive keys. */
    for (uint64_t key = hash_text(0, text);; key++) {
        char *known = table_get(&pool->index, key);

        if (!known) {
            known = arena_strdup(&pool->arena, text);
            table_put(&pool->index, key, known);
        }
        if (strcmp(known, text) == 0)
            return known;
    }
}

void pool_release(struct string_pool *pool)
{
    table_release(&pool->index);
    arena_release(&pool->arena);
}
