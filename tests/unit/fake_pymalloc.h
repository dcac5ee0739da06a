/* Python's heap in each of its shapes. */
#pragma once

#include "../../src/heap/pymalloc/pymalloc.h"
#include "fake_home.h"

#define PY_VARIANTS 16
#define PY_LISTS (HOME_DATA + 0x3000)
#define PY_ARRAY (HOME_METADATA + 0x10)
#define PY_FIRST_POOL (HOME_HEAP + 0x4000)
#define PY_LATER_ARENA (HOME_HEAP + 0x141000)

extern const struct heap_walker pymalloc_walker;

struct py_shape {
    uint64_t pool_bytes, arena_bytes;
};

/* A partly used pool, a full one, an empty one and one with large blocks, of which one is free. */
static inline void py_arena(struct fake_home *home, struct py_shape shape, uint64_t array,
                            uint32_t index, uint64_t start)
{
    uint64_t pool = align_up(start, shape.pool_bytes);
    uint32_t pools = shape.arena_bytes / shape.pool_bytes - (pool != start);

    for (uint32_t i = 0; i < 4; i++, pool += shape.pool_bytes) {
        uint32_t size = i == 3 ? 512 : 48 + 16 * i, room = (shape.pool_bytes - 48) / size;
        uint32_t carved = i ? room : 30, step = (uint32_t[]){3, 0, 1, room}[i];
        struct pool_header header = {
            .used = carved - (step ? (carved + step - 1) / step : 0),
            .free_block = step ? home_link_blocks(home, pool + 48, size, carved, step) : 0,
            .previous = PY_LISTS + size - 16 - 16,
            .arena_index = index,
            .size_class = size / 16 - 1,
            .next_offset = 48 + carved * size,
            .last_offset = shape.pool_bytes - size};

        home_write(home, pool, &header, sizeof(header));
        home->used_count += header.used;
        home->used_bytes += (int64_t)header.used * size;
    }
    home_write(home, array + index * sizeof(struct arena_entry),
               &(struct arena_entry){start, pool, pools - 3, .pools = pools},
               sizeof(struct arena_entry));
}

static inline void py_unused_entries(struct fake_home *home, uint64_t array, uint64_t count)
{
    for (uint64_t at = array; --count; at += sizeof(struct arena_entry))
        home_put(home, at + offsetof(struct arena_entry, next), at + sizeof(struct arena_entry));
}

/* A second interpreter, as 3.12 has it or as later versions do. */
static inline void py_interpreters(struct fake_home *home, struct py_shape shape, bool by_pointer)
{
    uint64_t runtime = HOME_DATA + 0x1000, main = PY_LISTS - 0xf00, other = HOME_METADATA + 0x8000;
    uint64_t lists = other + (by_pointer ? 0x4000 : 0xf00), array = HOME_METADATA + 0x2000;

    ((struct pymalloc_roots *)home->notes)->runtime = runtime;
    if (by_pointer) {
        home_write(home, runtime, "xdebugpy", 8);
        home_write(home, runtime + 40, (uint64_t[]){0x200, 0x800, 0, 0x40}, 32);
        home_put(home, main + 0x700, PY_LISTS);
        home_put(home, other + 0x700, lists);
    }
    home_write(home, runtime + (by_pointer ? 0x200 : 40), (uint64_t[]){other, main}, 16);
    home_put(home, other + (by_pointer ? 0x40 : 0), main);
    home_write(home, lists + 512, (uint64_t[]){array, 16}, 16);
    py_unused_entries(home, array, 16);
    py_arena(home, shape, array, 0, HOME_HEAP + (5 << 19));
}

/* The first entry of the array is unused, and the second arena is in its second half. */
static inline void fake_pymalloc(struct fake_home *home, unsigned variant)
{
    const struct py_shape shapes[] = {
        {4096, 256 << 10}, {4096, 1 << 20}, {16384, 1 << 20}, {16384, 256 << 10}};
    struct py_shape shape = shapes[variant % 4];
    unsigned era = variant / 4 % 4; /* up to 3.11; alone; and with an interpreter, in two ways */

    py_unused_entries(home, PY_ARRAY, 32);
    py_arena(home, shape, PY_ARRAY, 1, PY_FIRST_POOL);
    py_arena(home, shape, PY_ARRAY, 20, PY_LATER_ARENA);
    home_put(home, PY_LISTS + 2 * 16, PY_FIRST_POOL);
    home_put(home, PY_LISTS + 31 * 16ULL,
             align_up(PY_LATER_ARENA, shape.pool_bytes) + 3 * shape.pool_bytes);
    if (era)
        home_write(home, PY_LISTS + 512, (uint64_t[]){PY_ARRAY, 32}, 16);
    else
        home_put(home, HOME_DATA + 0x9000, PY_ARRAY);
    if (era > 1)
        py_interpreters(home, shape, era == 3);

    /* What is left of the array from before it grew. */
    uint64_t stale = HOME_METADATA + 0x1000;

    py_unused_entries(home, stale, 16);
    home_write(home, stale + 48, home_word(home, PY_ARRAY + 48), 48);
    home_put(home, HOME_DATA + 0x100, stale);
}
