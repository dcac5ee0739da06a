/* Finds the arenas without symbols: a list's head and its first pool point to each other, and that
 * pool's index of its arena tells which variable points to the array. */
#include "../variables.h"
#include "pymalloc.h"

#define SMALL_POOL_BYTES 4096 /* up to 3.9 */
#define LARGE_POOL_BYTES 16384
#define MAX_BLOCK_BYTES 512
#define MAX_POOLS_PER_ARENA 512

/* A head is the two links of a pool_header that would start this far before it. */
#define HEAD_OFFSET offsetof(struct pool_header, next)
#define HEAD_BYTES 16
#define POOL_LISTS_BYTES (MAX_BLOCK_BYTES / PYMALLOC_GRAIN * HEAD_BYTES)

/* An array doubles, from this many entries. */
#define FIRST_ENTRIES 16
#define MAX_ENTRIES (1 << 22)
/* The last of the unused entries has no link, and another may be half written. */
#define MISFITS_ALLOWED 2

#define MAX_INTERPRETERS 4096
#define MAX_INTERPRETER_BYTES (4 << 20)
/* 3.12 has the lists 4 KB into an interpreter. In 3.11 they are past its 100 KB. */
#define EMBEDDED_WITHIN 16384

struct sample {
    uint64_t pool, pool_bytes;
    struct pool_header header;
};

uint64_t pool_block_size(const struct pool_header *pool, uint64_t pool_bytes)
{
    uint64_t size = pool_bytes - pool->last_offset, grains = pool->size_class + 1ULL;

    /* Before 3.8 the sizes were 8 bytes apart. */
    return size <= MAX_BLOCK_BYTES &&
                   (size == grains * PYMALLOC_GRAIN || size == grains * PYMALLOC_GRAIN / 2)
               ? size
               : 0;
}

/* The first pool of a list whose head lies in `range`. Returns where that is, or 0. */
static uint64_t find_listed_pool(struct reader *reader, struct heap_range range,
                                 struct sample *sample)
{
    for_each_variable (slot, pool, reader, range) {
        struct pool_header header;

        if (pool % SMALL_POOL_BYTES || !points_outside(reader, range, pool) ||
            !reader_copy(reader, pool, &header, sizeof(header)) ||
            header.previous != slot - HEAD_OFFSET)
            continue;
        *sample = (struct sample){
            pool, header.last_offset < SMALL_POOL_BYTES ? SMALL_POOL_BYTES : LARGE_POOL_BYTES,
            header};
        return slot;
    }
    return 0;
}

/* 0 if the entry makes no sense. An arena that does not start on a pool's boundary loses one. */
static uint64_t arena_size(const struct arena_entry *entry, uint64_t pool_bytes)
{
    uint64_t pools = entry->pools + (uint64_t)(entry->address % pool_bytes != 0);
    uint64_t size = pools * pool_bytes;

    return entry->address && entry->address % HEAP_PAGE_BYTES == 0 &&
                   __builtin_popcountll(pools) == 1 && pools <= MAX_POOLS_PER_ARENA &&
                   entry->free_pools <= entry->pools && entry->next_pool % pool_bytes == 0 &&
                   entry->next_pool - entry->address <= size
               ? size
               : 0;
}

static bool is_unused(const struct arena_entry *entry, uint64_t array)
{
    uint64_t offset = entry->next - array;

    return !entry->address && offset % sizeof(*entry) == 0 && offset / sizeof(*entry) < MAX_ENTRIES;
}

/* Adds the arenas among the entries [from, to), unless those are past the end of the array. */
static bool add_entries(struct reader *reader, uint64_t array, uint32_t from, uint32_t to,
                        struct pymalloc_arenas *arenas)
{
    AUTO_FREE struct arena_entry *entries = mem_resize(NULL, to - from, sizeof(*entries));
    size_t before = arenas->all.count, misfits = 0;

    if (before > MAX_ENTRIES || !reader_copy(reader, array + from * sizeof(*entries), entries,
                                             (to - from) * sizeof(*entries)))
        return false;
    for (uint32_t index = from; index < to; index++) {
        const struct arena_entry *entry = &entries[index - from];
        uint64_t size = arena_size(entry, arenas->pool_bytes);

        if (size)
            vec_push(&arenas->all,
                     (struct pymalloc_arena){*entry, array + index * sizeof(*entry), size, index});
        else
            misfits += !is_unused(entry, array);
    }
    if (misfits > MISFITS_ALLOWED)
        arenas->all.count = before;
    return misfits <= MISFITS_ALLOWED;
}

/* Up to 3.11 the array's length is a variable apart, so the entries must tell. */
static void add_array(struct reader *reader, uint64_t array, uint32_t most,
                      struct pymalloc_arenas *arenas)
{
    for (uint32_t from = 0, to = FIRST_ENTRIES;
         to <= MIN(most, MAX_ENTRIES) && add_entries(reader, array, from, to, arenas); to *= 2)
        from = to;
}

/* How many arenas `array` has, if the sample's is where the sample says. */
static size_t count_arenas(struct reader *reader, uint64_t array, const struct sample *sample)
{
    struct pymalloc_arenas arenas = {.pool_bytes = sample->pool_bytes};
    struct arena_entry entry;

    if (reader_copy(reader, array + sample->header.arena_index * sizeof(entry), &entry,
                    sizeof(entry)) &&
        sample->pool - entry.address < arena_size(&entry, sample->pool_bytes))
        add_array(reader, array, MAX_ENTRIES, &arenas);
    free(arenas.all.items);
    return arenas.all.count;
}

static uint64_t find_array_slot(struct reader *reader, const struct pymalloc_roots *roots,
                                const struct sample *sample)
{
    const uint64_t likely[] = {roots->pool_lists + POOL_LISTS_BYTES, roots->array_slot};
    uint64_t best = 0;
    size_t most = 0;

    for (size_t i = 0; i < ARRAY_SIZE(likely); i++) {
        if (likely[i] && count_arenas(reader, fresh_word(reader, likely[i]), sample))
            return likely[i];
    }
    /* A shorter one is what is left of the array from before it grew. */
    for_each_variable (slot, array, reader, roots->data) {
        size_t count =
            points_outside(reader, roots->data, array) ? count_arenas(reader, array, sample) : 0;

        if (count > most)
            most = count, best = slot;
    }
    return best;
}

/* How to get from each interpreter to the next, and to its lists. */
struct interpreters {
    uint64_t first, next_offset, lists_offset;
    bool is_pointer; /* from 3.13; 3.12 has the lists themselves there */
};

/* From 3.13 the runtime starts with offsets for debuggers. */
struct runtime_start {
    char cookie[8];
    uint64_t version, free_threaded, size, finalizing;
    uint64_t first_interpreter, main_interpreter; /* in 3.12; later an offset, and a size */
    uint64_t id_offset, next_offset;
};

/* The main interpreter is the last, and its lists are known, which gives their place in all. */
static struct interpreters find_interpreters(struct reader *reader,
                                             const struct pymalloc_roots *roots)
{
    struct runtime_start start;

    if (!roots->runtime || !reader_copy(reader, roots->runtime, &start, sizeof(start)))
        return (struct interpreters){0};
    if (memcmp(start.cookie, "xdebugpy", sizeof(start.cookie)) != 0) {
        uint64_t offset = roots->pool_lists - start.main_interpreter;

        return (struct interpreters){offset < EMBEDDED_WITHIN ? start.first_interpreter : 0, 0,
                                     offset, false};
    }

    uint64_t first = fresh_word(reader, roots->runtime + start.first_interpreter);
    uint64_t main = fresh_word(reader, roots->runtime + start.first_interpreter + sizeof(first));
    struct heap_range fields = {main, main + MIN(start.main_interpreter, MAX_INTERPRETER_BYTES)};

    if (first == main || main % sizeof(main))
        return (struct interpreters){0};
    for_each_variable (slot, value, reader, fields) {
        if (value == roots->pool_lists)
            return (struct interpreters){first, start.next_offset, slot - main, true};
    }
    return (struct interpreters){0};
}

/* From 3.12 the array and its length follow the lists. */
static void add_array_after(struct reader *reader, uint64_t lists, struct pymalloc_arenas *arenas)
{
    uint64_t words[2];

    if (reader_copy(reader, lists + POOL_LISTS_BYTES, words, sizeof(words)))
        add_array(reader, words[0], (uint32_t)words[1], arenas);
}

static void add_other_interpreters(struct reader *reader, const struct pymalloc_roots *roots,
                                   struct pymalloc_arenas *arenas)
{
    struct interpreters all = find_interpreters(reader, roots);
    struct table seen = {0};

    for (uint64_t at = all.first; at && seen.count < MAX_INTERPRETERS && !table_get(&seen, at);
         at = fresh_word(reader, at + all.next_offset)) {
        uint64_t field = at + all.lists_offset;
        uint64_t lists = all.is_pointer ? fresh_word(reader, field) : field;

        table_put(&seen, at, arenas);
        if (lists && lists != roots->pool_lists)
            add_array_after(reader, lists, arenas);
    }
    table_release(&seen);
}

static bool find_sample(struct reader *reader, struct pymalloc_roots *roots, struct sample *sample)
{
    struct heap_range lists = {roots->pool_lists, roots->pool_lists + POOL_LISTS_BYTES};

    if (roots->pool_lists && find_listed_pool(reader, lists, sample))
        return true;

    uint64_t head = find_listed_pool(reader, roots->data, sample);

    roots->pool_lists = head ? head - (uint64_t)sample->header.size_class * HEAD_BYTES : 0;
    return head;
}

/* Each head leads to itself or to a pool, so an array that lacks one of those is not the right one.
 */
static bool hold_listed_pools(const struct pymalloc_arenas *arenas, uint64_t lists,
                              const uint64_t *heads)
{
    for (size_t i = 0; i < POOL_LISTS_BYTES / sizeof(*heads); i++) {
        bool found = !heads[i] || heads[i] + HEAD_OFFSET - lists < POOL_LISTS_BYTES;

        for (size_t j = 0; !found && j < arenas->all.count; j++)
            found = heads[i] - arenas->all.items[j].entry.address < arenas->all.items[j].size;
        if (!found)
            return false;
    }
    return true;
}

struct pymalloc_arenas pymalloc_list_arenas(struct reader *reader, struct pymalloc_roots *roots)
{
    struct pymalloc_arenas arenas = {0};
    uint64_t heads[POOL_LISTS_BYTES / sizeof(uint64_t)];
    bool search_met_swap = false; /* which matters only if it fails */
    struct sample sample;

    for (int attempt = 0; attempt < WALK_ATTEMPTS && !arenas.all.count; attempt++) {
        reader_forget(reader);
        if (!find_sample(reader, roots, &sample))
            break;
        arenas.pool_bytes = sample.pool_bytes;
        if (!pool_block_size(&sample.header, sample.pool_bytes))
            continue;
        roots->array_slot = find_array_slot(reader, roots, &sample);
        if (!reader_copy(reader, roots->pool_lists, heads, sizeof(heads)))
            continue;
        search_met_swap |= reader->met_swap;
        reader->met_swap = false;
        if (roots->array_slot == roots->pool_lists + POOL_LISTS_BYTES)
            add_array_after(reader, roots->pool_lists, &arenas);
        else if (roots->array_slot)
            add_array(reader, fresh_word(reader, roots->array_slot), MAX_ENTRIES, &arenas);
        if (!hold_listed_pools(&arenas, roots->pool_lists, heads))
            arenas.all.count = roots->array_slot = 0;
    }
    if (arenas.all.count)
        add_other_interpreters(reader, roots, &arenas);
    else
        reader->met_swap |= search_met_swap;
    return arenas;
}

uint64_t pymalloc_find_runtime(struct elf_file *file, uint64_t bias)
{
    struct elf_symbol symbol;
    struct elf_range section;

    if (elf_file_find_symbol(file, "_PyRuntime", &symbol))
        return bias + symbol.vaddr;
    return elf_file_section_range(file, ".PyRuntime", &section) ? bias + section.vaddr : 0;
}
