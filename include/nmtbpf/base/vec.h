/* A growable array of any type. Zeroed, it is empty. */
#pragma once

#include "nmtbpf/base/util.h"

#define VEC(type)                                                                                  \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

/* Returns `items`, moved if need be, with room for `needed` elements. */
__attribute__((returns_nonnull)) void *vec_grow(void *items, size_t *capacity, size_t needed,
                                                size_t item_size);

#define vec_reserve(vec, needed)                                                                   \
    ((vec)->items = vec_grow((vec)->items, &(vec)->capacity, needed, sizeof(*(vec)->items)))

/* Variadic so that a compound literal needs no extra parentheses. */
#define vec_push(vec, ...)                                                                         \
    do {                                                                                           \
        __typeof__(*(vec)->items) pushed_ = (__VA_ARGS__);                                         \
        vec_reserve(vec, (vec)->count + 1);                                                        \
        (vec)->items[(vec)->count++] = pushed_;                                                    \
    } while (0)

#define vec_last(vec) (&(vec)->items[(vec)->count - 1])

/* Declares `item` as a pointer to each element in turn. An empty array may be null. */
#define array_for_each(item, items, count)                                                         \
    for (__typeof__(*(items)) *(item) = (items); (count) && (item) < (items) + (count); (item)++)
#define vec_for_each(item, vec) array_for_each (item, (vec)->items, (vec)->count)

#define vec_sort(vec, compare)                                                                     \
    do {                                                                                           \
        if ((vec)->count > 1)                                                                      \
            qsort((vec)->items, (vec)->count, sizeof(*(vec)->items), compare);                     \
    } while (0)

/* After the struct has been copied: gives the copy items of its own. */
#define vec_unshare(vec)                                                                           \
    do {                                                                                           \
        const void *shared_ = (vec)->items;                                                        \
        (vec)->capacity = (vec)->count;                                                            \
        (vec)->items = NULL;                                                                       \
        if ((vec)->count)                                                                          \
            (vec)->items = memcpy(mem_resize(NULL, (vec)->count, sizeof(*(vec)->items)), shared_,  \
                                  (vec)->count * sizeof(*(vec)->items));                           \
    } while (0)

#define vec_free(vec)                                                                              \
    do {                                                                                           \
        free((vec)->items);                                                                        \
        (vec)->items = NULL;                                                                       \
        (vec)->count = (vec)->capacity = 0;                                                        \
    } while (0)

/* A stream that appends to `text`, which is whole and ends in a NUL after fclose. open_memstream
 * would drop what it has no memory for, and say nothing. */
typedef VEC(char) mem_text;
__attribute__((returns_nonnull)) FILE *mem_text_open(mem_text *text);
