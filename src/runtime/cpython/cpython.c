/* CPython serves small objects from arenas that it maps itself, and lists those in one array. An
 * arena is cut into pools, each of which has the arena's index in its header. */
#include "nmtbpf/base/table.h"
#include "nmtbpf/runtime/runtime.h"

#define POOLS_PER_ARENA 64
#define SMALL_POOL_BYTES 4096 /* up to 3.9 */
#define POOL_BYTES 16384
#define POOL_INDEX_OFFSET 32
/* The array's length is not at hand, so this many unused entries end it. */
#define MAX_UNUSED_RUN 65536

enum arena_word {
    ARENA_ADDRESS, /* 0 in an unused entry */
    ARENA_NEXT_POOL,
    ARENA_POOL_COUNTS, /* the free ones, and in the upper half all */
    ARENA_WORDS = 6,
};

#define ENTRY_BYTES (ARENA_WORDS * sizeof(uint64_t))

/* An arena that does not start on a pool's boundary loses one. */
static bool is_arena(const struct inquiry *inquiry, const uint64_t *entry, uint64_t pool_bytes)
{
    uint64_t start = entry[ARENA_ADDRESS], size = POOLS_PER_ARENA * pool_bytes;
    uint64_t pools = entry[ARENA_POOL_COUNTS] >> 32;

    return pools == POOLS_PER_ARENA - (uint64_t)(start % pool_bytes != 0) &&
           (uint32_t)entry[ARENA_POOL_COUNTS] <= pools && start % OWNER_PAGE_BYTES == 0 &&
           entry[ARENA_NEXT_POOL] % pool_bytes == 0 && entry[ARENA_NEXT_POOL] - start <= size &&
           inquiry_is_anonymous(inquiry, start, size);
}

/* The size of the pools, if `entry` is of an arena whose first pool agrees with it; else 0. */
static uint64_t read_first_pool(struct inquiry *inquiry, const uint64_t *entry, uint32_t *index)
{
    for (uint64_t bytes = SMALL_POOL_BYTES; bytes <= POOL_BYTES; bytes *= 4) {
        /* The index and the size class; then the offsets of the next block and of the last. */
        uint64_t words[2], pool = align_up(entry[ARENA_ADDRESS], bytes);

        if (!is_arena(inquiry, entry, bytes) ||
            !inquiry_read(inquiry, pool + POOL_INDEX_OFFSET, words, ARRAY_SIZE(words)))
            continue;

        uint64_t grains = (words[0] >> 32) + 1, block = bytes - (words[1] >> 32);

        *index = (uint32_t)words[0];
        if (block == grains * 16 || block == grains * 8)
            return bytes;
    }
    return 0;
}

static void add_arenas(struct inquiry *inquiry, uint64_t array, uint64_t pool_bytes)
{
    uint64_t entry[ARENA_WORDS];

    for (size_t unused = 0;
         unused < MAX_UNUSED_RUN && inquiry_read(inquiry, array, entry, ARENA_WORDS);
         array += ENTRY_BYTES) {
        uint64_t start = entry[ARENA_ADDRESS];

        unused = start ? 0 : unused + 1;
        if (start && !is_arena(inquiry, entry, pool_bytes))
            return;
        if (start)
            inquiry_add(inquiry, (struct claim){.start = start,
                                                .end = start + POOLS_PER_ARENA * pool_bytes,
                                                .category = inquiry->module->name});
    }
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(((const struct slot *)left)->value, ((const struct slot *)right)->value);
}

/* Several variables point into the array, and any entry leads to its start. */
static void find_arenas(struct inquiry *inquiry)
{
    struct slots roots = inquiry_roots(inquiry);
    struct table arrays = {0};

    vec_sort(&roots.slots, by_value);
    vec_for_each (root, &roots.slots) {
        uint64_t entry[ARENA_WORDS];
        uint32_t index = 0;
        uint64_t pool_bytes = inquiry_read(inquiry, root->value, entry, ARENA_WORDS)
                                  ? read_first_pool(inquiry, entry, &index)
                                  : 0;
        uint64_t array = root->value - index * ENTRY_BYTES;

        if (pool_bytes && !table_get(&arrays, array)) {
            table_put(&arrays, array, root);
            add_arenas(inquiry, array, pool_bytes);
        }
    }
    table_release(&arrays);
    vec_free(&roots.slots);
}

static bool holds_cpython(const struct loaded_code *module)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(module->file, "PyObject_Malloc", &symbol);
}

static const struct memory_owner owner = {
    .lives_in = holds_cpython,
    .claim = find_arenas,
    .pace = ASK_UNTIL_FOUND,
};

const struct runtime_ops cpython_ops = {
    .name = "cpython",
    .owner = &owner,
    .traits.names[WRAPPER_FUNCTION] =
        NAMES("PyMem_*", "PyObject_Calloc", "PyObject_Malloc", "PyObject_Realloc", "_PyMem_*",
              "_PyObject_Calloc", "_PyObject_Malloc", "_PyObject_Realloc"),
    /* From 3.13 it carries a mimalloc for its objects, mostly unused. Like its other arenas, that
     * memory counts as its module's mappings. */
    .traits.exempt = {"PyObject_Malloc", "mimalloc"},
};
