/* Hash tables: from 64-bit keys to pointers, and of interned strings. Zeroed, each is empty. */
#pragma once

#include "nmtbpf/base/arena.h"

#include <stdint.h>

struct table_slot {
    uint64_t key;
    void *value; /* NULL in an empty slot */
};

struct table {
    struct table_slot *slots;
    size_t count, capacity;
};

void *table_get(const struct table *table, uint64_t key);
/* Starts to fetch what table_get will read. */
void table_prefetch(const struct table *table, uint64_t key);
/* Adds or replaces. `value` is not NULL. */
void table_put(struct table *table, uint64_t key, void *value);
/* Returns the value that the key had, or NULL. */
void *table_remove(struct table *table, uint64_t key);
void table_release(struct table *table);

/* The used slot after `slot`, or the first one if that is NULL. */
struct table_slot *table_next(const struct table *table, const struct table_slot *slot);

/* The table must not change during the loop. */
#define table_for_each(slot, table)                                                                \
    for (struct table_slot * (slot) = table_next(table, NULL); slot;                               \
         (slot) = table_next(table, slot))

/* Chains through `seed`, so that several fields make one hash. */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);
/* NULL hashes unlike any string. */
uint64_t hash_text(uint64_t seed, const char *text);

struct string_pool {
    struct table index;
    struct arena arena;
};

/* Equal strings give the same pointer, which lasts as long as the pool. NULL stays NULL. */
const char *pool_intern(struct string_pool *pool, const char *text);
void pool_release(struct string_pool *pool);
