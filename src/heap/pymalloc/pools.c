/* Walks the pools of every arena. A pool's header counts its used blocks and leads to the free
 * ones. Objects that a type keeps for reuse, such as floats and tuples, are used. */
#include "../free_lists.h"
#include "../homes.h"
#include "pymalloc.h"

#include "nmtbpf/base/text.h"

#define KNOWN_VERSIONS "3.9 to 3.15"

extern const struct heap_walker pymalloc_walker;

struct pymalloc_notes {
    struct pymalloc_roots roots;
    uint32_t version; /* as PY_VERSION_HEX; 0 before 3.11 */
};

_Static_assert(sizeof(struct pymalloc_notes) <= HOME_NOTES_BYTES, "the notes fit");

struct pool_walk {
    struct walk *walk;
    struct slab_heap *heap;
    uint64_t pool_bytes;
    const struct pymalloc_arena *arena;
};

static bool read_pool(void *context, struct listed_slab *slab)
{
    const struct pool_walk *state = context;
    struct pool_header pool;

    if (!reader_copy(&state->walk->reader, slab->header, &pool, sizeof(pool)))
        return false;

    uint64_t size = pool_block_size(&pool, state->pool_bytes);
    uint64_t carved_bytes = pool.next_offset - sizeof(pool);

    if (!size || pool.arena_index != state->arena->index || carved_bytes % size)
        return false;
    *slab = (struct listed_slab){{slab->header, state->pool_bytes, slab->header + sizeof(pool),
                                  size, (state->pool_bytes - sizeof(pool)) / size},
                                 slab->header,
                                 pool.free_block,
                                 pool.used,
                                 carved_bytes / size};
    return true;
}

static bool add_pool(struct pool_walk *state, uint64_t pool)
{
    struct listed_slab slab = {.header = pool};

    if (!read_pool(state, &slab))
        return false;
    return slab.used ? slab_heap_add_listed(state->walk, state->heap, slab, read_pool, state)
                     : slab_heap_add_piece(state->heap, PIECE_STRANDED, pool, state->pool_bytes);
}

/* Whether it has been unmapped since it was listed, or mapped since the mappings were read. */
static bool has_moved(const struct pool_walk *state, uint64_t pool)
{
    const struct pymalloc_arena *arena = state->arena;
    struct arena_entry now;

    return !vma_list_find(state->walk->source->maps, pool) ||
           !reader_copy(&state->walk->reader, arena->entry_address, &now, sizeof(now)) ||
           now.address != arena->entry.address || now.next_pool <= pool;
}

static void walk_arena(struct pool_walk *state)
{
    const struct arena_entry *entry = &state->arena->entry;
    uint64_t bytes = state->pool_bytes, end = entry->address + state->arena->size;
    uint64_t first = align_up(entry->address, bytes), last = align_down(end, bytes);

    for (uint64_t pool = first; pool < entry->next_pool && !state->walk->reader.failure;
         pool += bytes) {
        if (add_pool(state, pool))
            continue;
        if (has_moved(state, pool)) {
            slab_heap_summary(state->heap)->changing = true;
            return;
        }
        /* The header may have been caught while it was being written. */
        if (!add_pool(state, pool))
            slab_heap_add_piece(state->heap, PIECE_UNWALKED, pool, bytes);
    }
    slab_heap_add_piece(state->heap, PIECE_STRANDED, entry->next_pool, last - entry->next_pool);
    slab_heap_add_piece(state->heap, PIECE_OVERHEAD, entry->address, first - entry->address);
    slab_heap_add_piece(state->heap, PIECE_OVERHEAD, last, end - last);
}

static uint64_t bytes_in_busy_pools(const struct pymalloc_arenas *arenas)
{
    uint64_t pools = 0;

    vec_for_each (arena, &arenas->all)
        pools += arena->entry.pools - arena->entry.free_pools;
    return pools * arenas->pool_bytes;
}

static int by_address(const void *left, const void *right)
{
    return COMPARE(((const struct pymalloc_arena *)left)->entry.address,
                   ((const struct pymalloc_arena *)right)->entry.address);
}

static void walk_arenas(struct walk *walk, const struct heap_home *home,
                        struct pymalloc_arenas *arenas)
{
    struct pymalloc_notes *notes = home->notes;
    struct pool_walk state = {walk, slab_heap_create(walk, &pymalloc_walker.kind, home->name),
                              .pool_bytes = arenas->pool_bytes};
    struct heap_summary *summary = slab_heap_summary(state.heap);

    reader_begin_step(&walk->reader, "Walking Python's pools", arenas->all.count);
    vec_sort(&arenas->all, by_address);
    vec_for_each (arena, &arenas->all) {
        state.arena = arena;
        walk_arena(&state);
        walk->reader.done++;
    }

    bool met_swap = walk->reader.met_swap;
    struct pymalloc_arenas after = pymalloc_list_arenas(&walk->reader, &notes->roots);

    walk->reader.met_swap = met_swap;
    summary->drift_bytes =
        (int64_t)distance(bytes_in_busy_pools(arenas), bytes_in_busy_pools(&after));
    summary->changing |= summary->drift_bytes > 0;
    vec_free(&after.all);
    slab_heap_finish(state.heap);
    slab_heap_destroy(state.heap);
}

/* With PYTHONMALLOC=malloc, or without the GIL, no pool is ever in use. */
static void walk_pymalloc(struct walk *walk, const struct heap_home *home)
{
    struct pymalloc_notes *notes = home->notes;

    walk->reader.met_swap = false;

    struct pymalloc_arenas arenas = pymalloc_list_arenas(&walk->reader, &notes->roots);
    const char *version = notes->version
                              ? arena_printf(&walk->set->arena, " %u.%u", notes->version >> 24,
                                             notes->version >> 16 & 0xff)
                              : "";

    if (walk->reader.met_swap)
        walk_refuse(walk, "Python's heap was not walked, to leave its pages in swap");
    else if (arenas.all.count)
        walk_arenas(walk, home, &arenas);
    else if (arenas.pool_bytes)
        walk_refuse(walk,
                    "the arenas of Python%s in %s are damaged or have an unknown layout, so its "
                    "heap was not walked; " KNOWN_VERSIONS " are known",
                    version, home->name);
    walk->reader.met_swap = false;
    vec_free(&arenas.all);
}

static bool holds_pymalloc(struct home_file *file, const struct heap_home *home)
{
    struct pymalloc_notes *notes = home->notes;
    struct elf_file *elf = home_elf(file);
    struct elf_symbol version;

    if (!home_find_text(file, "Small block threshold = %d, in %u size classes"))
        return false;
    notes->roots.data = home->data;
    notes->roots.runtime = pymalloc_find_runtime(elf, home->bias);
    if (elf_file_find_symbol(elf, "Py_Version", &version))
        elf_file_read(elf, version.vaddr, &notes->version, sizeof(notes->version));
    return true;
}

const struct heap_walker pymalloc_walker = {
    .kind.name = "pymalloc",
    .kind.has_many = true,
    .kind.rounding = {.step = PYMALLOC_GRAIN, .least = PYMALLOC_GRAIN},
    .kind.title = "pymalloc in ",
    .kind.stranded.after =
        " is in empty pools, which only small objects can use again: Python returns an arena when "
        "its last object is freed. Do the bulk work in a child process, or set PYTHONMALLOC=malloc "
        "and call malloc_trim(0) after it.",
    .kind.fragmentation_caveat =
        " Python cannot move objects, so gc.collect() does not help; building the bulk in a child "
        "process does.",
    /* Compiling one large module leaves 4 MB of empty pools, and no call returns them. */
    .kind.ordinary_bytes = 32 << 20,
    .in_process = "pools of Python's",
    .home = &(const struct home_walker){holds_pymalloc, walk_pymalloc},
    .owner = &pymalloc_owner,
};
