/* Only an allocator moves the program break. Mapped memory is a pool if it grows chunk by chunk, or
 * is pointed into at many places. A pool hides malloc calls unless it is a known runtime's, or its
 * module evidently has the traced allocator for those. */
#include "own_pools.h"

#include "pool_signs.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/runtime/runtime.h"

#include <sys/mman.h>

/* Up to three are the buffers of one job: its input, its output and a spare. */
#define LEAST_CHUNKS 4
#define LEAST_BYTES (256 << 10)
/* The loader's own memory is Unknown, and is full of pointers. */
#define LEAST_UNKNOWN_BYTES (2 << 20)
/* A program with another allocator still calls the C library's a few dozen times as it starts. */
#define HABITUAL_CALLS 1000
#define MOST_SLOTS (1 << 20)

struct pool {
    uint16_t maker; /* Unknown stands for the program's own system calls */
    int64_t break_bytes;
    int64_t chunks, most_chunks, chunk_bytes, most_chunk_bytes;
    int64_t resident_bytes, most_resident_bytes, searched_at_bytes;
    bool is_parcelled;
    bool is_known, is_runtime, has_malloc; /* the first says that the others are set */
    int64_t malloc_count, malloc_bytes;    /* that were traced */
    struct mapping_list mappings;          /* during a refresh */
};

struct chunk {
    struct pool *pool;
    int64_t bytes;
};

struct own_pools {
    const struct subject *subject;
    struct table by_maker, by_site;
    struct table chunks; /* by their start */
};

struct own_pools *own_pools_create(const struct subject *subject)
{
    struct own_pools *pools = mem_alloc(1, sizeof(*pools));

    pools->subject = subject;
    return pools;
}

static void free_values(struct table *table)
{
    table_for_each (slot, table)
        free(slot->value);
    table_release(table);
}

void own_pools_destroy(struct own_pools *pools)
{
    free_values(&pools->by_maker);
    free_values(&pools->chunks);
    table_release(&pools->by_site);
    free(pools);
}

static struct pool *pool_of(struct own_pools *pools, uint16_t maker)
{
    struct pool *pool = table_get(&pools->by_maker, maker);

    if (!pool) {
        table_put(&pools->by_maker, maker, pool = mem_alloc(1, sizeof(*pool)));
        pool->maker = maker;
    }
    return pool;
}

/* One call may unmap several that adjoin. */
static void forget_chunks(struct own_pools *pools, uint64_t start, uint64_t length)
{
    uint64_t at = start;

    for (struct chunk *chunk; at - start < length && (chunk = table_remove(&pools->chunks, at));) {
        chunk->pool->chunks--;
        chunk->pool->chunk_bytes -= chunk->bytes;
        at += chunk->bytes;
        free(chunk);
    }
}

static void add_chunk(struct own_pools *pools, struct pool *pool, const struct event *event)
{
    struct chunk *chunk = mem_alloc(1, sizeof(*chunk));

    *chunk = (struct chunk){pool, (int64_t)event->length};
    table_put(&pools->chunks, event->address, chunk);
    pool->chunks++;
    pool->chunk_bytes += chunk->bytes;
    pool->most_chunks = MAX(pool->most_chunks, pool->chunks);
    pool->most_chunk_bytes = MAX(pool->most_chunk_bytes, pool->chunk_bytes);
}

/* An allocator may unmap everything before any scan, so chunks are counted as they come. */
void own_pools_apply(struct own_pools *pools, const struct event *event)
{
    if (event->kind == EVENT_PROTECT)
        return;
    forget_chunks(pools, event->old_address, event->old_length);
    forget_chunks(pools, event->address, event->length);
    if (event->kind != EVENT_MAP || !event->maker || (event->value & PROT_EXEC))
        return;

    struct pool *pool = pool_of(pools, event->maker % CATEGORY_ID_LIMIT);

    table_put(&pools->by_site, event->site, pool);
    if (event->flags & EVENT_BREAK)
        pool->break_bytes += (int64_t)event->length;
    else if (event->value & PROT_WRITE)
        add_chunk(pools, pool, event);
}

static bool holds_runtime(const struct code_mapping *code)
{
    const struct loaded_code loaded = {code->start, code->end, code->bias, code->module->file,
                                       .name = code->module->name};
    struct elf_symbol symbol;

    for (size_t i = 0; runtime_registry[i]; i++) {
        const struct memory_owner *owner = runtime_registry[i]->owner;
        const char *marker = runtime_registry[i]->traits.exempt.marker;

        if ((owner && owner->lives_in && owner->lives_in(&loaded)) ||
            (marker && elf_file_find_symbol(loaded.file, marker, &symbol)))
            return true;
    }
    return false;
}

static bool imports_malloc(struct elf_file *file)
{
    static const char *const tables[] = {".got.plt", ".got"};
    struct elf_range range;

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        if (!elf_file_section_range(file, tables[i], &range))
            continue;
        for (size_t slot = 0; slot < MIN(range.size / sizeof(uint64_t), MOST_SLOTS); slot++) {
            const char *name = elf_file_slot_symbol(file, range.vaddr + slot * sizeof(uint64_t));

            if (name && (strcmp(name, "malloc") == 0 || strcmp(name, "_Znwm") == 0))
                return true;
        }
    }
    return false;
}

/* NULL if it has been unloaded. */
static const struct code_mapping *find_module(const struct own_pools *pools,
                                              const struct image *image, const struct pool *pool)
{
    const char *name = categories_name(pools->subject->categories, pool->maker);

    vec_for_each (code, &image->code) {
        if (code->module &&
            (pool->maker == CATEGORY_ID_UNKNOWN ? code->module->is_program
                                                : strcmp(code->module->name, name) == 0))
            return code;
    }
    return NULL;
}

static void learn_module(struct pool *pool, const struct image *image,
                         const struct code_mapping *module)
{
    bool is_anyones = pool->maker == CATEGORY_ID_UNKNOWN;

    pool->is_known = true;
    pool->is_runtime = holds_runtime(module);
    pool->has_malloc =
        is_anyones || module->module->allocators.name || imports_malloc(module->module->file);
    for (size_t i = 0; is_anyones && i < image->code.count; i++)
        pool->is_runtime |= image->code.items[i].module && holds_runtime(&image->code.items[i]);
}

/* A rule may have taken the module's blocks. Unknown may be the traced allocator's older memory. */
static void count_traced_calls(const struct categories *categories,
                               const struct alloc_snapshot *allocations, struct pool *pool)
{
    bool is_anyones = pool->maker == CATEGORY_ID_UNKNOWN;

    pool->malloc_count = pool->malloc_bytes = 0;
    for (size_t id = 0; id < categories_count(categories); id++) {
        if (is_anyones || id == pool->maker || categories_is_rule(categories, id)) {
            pool->malloc_count += (int64_t)allocations->categories[id].allocated_count;
            pool->malloc_bytes += (int64_t)allocations->categories[id].allocated_bytes;
        }
    }
}

static bool is_innocent(const struct pool *pool, int64_t bytes)
{
    return bytes < (pool->maker == CATEGORY_ID_UNKNOWN ? LEAST_UNKNOWN_BYTES : LEAST_BYTES) ||
           pool->is_runtime ||
           (pool->has_malloc &&
            (pool->malloc_count >= HABITUAL_CALLS || pool->malloc_bytes >= bytes));
}

/* What a scan has found to be stacks or code is in no pool. A walker's claim changes nothing: the
 * call that mapped the memory was no traced allocator's. */
static void gather_mappings(struct own_pools *pools, const struct scan *scan)
{
    struct table counted = {0};

    vec_for_each (mapping, &scan->mappings.mappings) {
        bool is_unknown = mapping->category == CATEGORY_ID_UNKNOWN;
        struct pool *pool = is_unknown ? pool_of(pools, CATEGORY_ID_UNKNOWN)
                                       : table_get(&pools->by_site, mapping->site);

        if (!pool || mapping->prot != (PROT_READ | PROT_WRITE) ||
            mapping->category == CATEGORY_ID_THREAD)
            continue;
        vec_push(&pool->mappings.mappings, *mapping);

        const struct site_residency *site = table_get(&scan->residency->sites, mapping->site);

        if (!is_unknown && site && !table_get(&counted, mapping->site)) {
            table_put(&counted, mapping->site, pool);
            pool->resident_bytes += site->resident;
        }
    }
    table_release(&counted);
}

static void examine(const struct own_pools *pools, const struct blind_input *input,
                    struct pool *pool)
{
    const struct code_mapping *module = find_module(pools, input->image, pool);

    pool->most_resident_bytes = MAX(pool->most_resident_bytes, pool->resident_bytes);
    count_traced_calls(pools->subject->categories, input->allocations, pool);
    if (!module || MAX(pool->resident_bytes, pool->most_chunk_bytes) < LEAST_BYTES)
        return;
    if (!pool->is_known)
        learn_module(pool, input->image, module);
    /* A buffer is searched again whenever it has doubled. */
    if (pool->is_parcelled || is_innocent(pool, pool->resident_bytes) ||
        (!input->fresh && pool->resident_bytes < 2 * pool->searched_at_bytes))
        return;
    pool->searched_at_bytes = pool->resident_bytes;
    pool->is_parcelled = pool_is_parcelled(pools->subject->target, input->vmas, module,
                                           &pool->mappings, !pool->has_malloc);
}

void own_pools_refresh(struct own_pools *pools, const struct blind_input *input,
                       int64_t unknown_bytes)
{
    table_for_each (slot, &pools->by_maker)
        ((struct pool *)slot->value)->resident_bytes = 0;
    pool_of(pools, CATEGORY_ID_UNKNOWN)->resident_bytes = unknown_bytes;
    gather_mappings(pools, input->scan);
    table_for_each (slot, &pools->by_maker) {
        struct pool *pool = slot->value;

        examine(pools, input, pool);
        vec_free(&pool->mappings.mappings);
    }
}

/* Its `evidence` is NULL if there is none. */
static struct unseen_heap judge(const struct pool *pool, const char *name, int64_t grown_bytes,
                                struct arena *arena)
{
    int64_t unmapped = pool->most_chunk_bytes - pool->chunk_bytes;
    int64_t bytes = MAX(pool->most_resident_bytes, MIN(unmapped, grown_bytes));
    struct size_text size = size_text(pool->break_bytes ?: bytes);

    if (pool->break_bytes)
        return (struct unseen_heap){name, "break", pool->break_bytes,
                                    arena_printf(arena,
                                                 "%s has taken %s with sbrk, as an allocator does",
                                                 name, size.text)};
    if (!pool->is_known || is_innocent(pool, bytes))
        return (struct unseen_heap){0};
    if (pool->is_parcelled)
        return (struct unseen_heap){
            name, "pointers", bytes,
            arena_printf(arena, "%s hands out %s that it has mapped itself, as an allocator does",
                         pool->maker == CATEGORY_ID_UNKNOWN ? "unknown code" : name, size.text)};
    if (pool->most_chunks < LEAST_CHUNKS)
        return (struct unseen_heap){0};
    return (struct unseen_heap){
        name, "chunks", bytes,
        arena_printf(arena, "%s has filled %s in %lld mappings of its own, as an allocator does",
                     name, size.text, (long long)pool->most_chunks)};
}

void own_pools_list(const struct own_pools *pools, int64_t grown_bytes, struct arena *arena,
                    unseen_heap_list *list)
{
    table_for_each (slot, &pools->by_maker) {
        const struct pool *pool = slot->value;
        struct unseen_heap heap = judge(
            pool, categories_name(pools->subject->categories, pool->maker), grown_bytes, arena);

        if (heap.evidence)
            vec_push(list, heap);
    }
}
