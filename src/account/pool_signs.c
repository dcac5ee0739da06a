/* A buffer is known by where it starts. An allocator keeps lists of blocks, in its variables or in
 * the memory itself; or at the least a pointer to where the used part ends, or a header in each
 * chunk that leads to the rest of its state. */
#include "pool_signs.h"

#include "nmtbpf/base/table.h"

#include <sys/mman.h>

/* A buffer that is used as a ring, or in halves, has a handful. */
#define LEAST_ADDRESSES 8
#define MOST_VARIABLE_PAGES 1024
/* Allocators describe a chunk at its start. The samples after that are for lists inside blocks. */
#define HEAD_PAGES 16
#define SAMPLES 16
#define MOST_CHUNKS 16
#define HUGE_PAGE_BYTES (2 << 20)

struct search {
    const struct target *target;
    const struct mapping_list *pool;
    struct table addresses;
    bool has_cursor, has_header;
    uint64_t module_start, module_end;
    uint64_t *words; /* a page */
};

static bool is_settled(const struct search *search)
{
    return search->has_cursor || search->has_header || search->addresses.count >= LEAST_ADDRESSES;
}

static int compare_with_mapping(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;

    return address < mapping->start ? -1 : address >= mapping->end;
}

static const struct mapping *chunk_at(const struct search *search, uint64_t address)
{
    return bsearch(&address, search->pool->mappings.items, search->pool->mappings.count,
                   sizeof(struct mapping), compare_with_mapping);
}

static bool is_touched(const struct search *search, uint64_t address)
{
    uint8_t state = PAGE_ABSENT;

    target_page_states(search->target, align_down(address, page_size()), 1, &state);
    return state != PAGE_ABSENT;
}

/* Whether the chunk has been used up to there, and no further than a page, or a huge one, goes. */
static bool is_frontier(const struct search *search, const struct mapping *chunk, uint64_t address)
{
    uint64_t next = align_up(address, page_size()) + page_size();
    uint64_t next_huge = align_up(next, HUGE_PAGE_BYTES);

    return address - chunk->start > page_size() && is_touched(search, address - page_size()) &&
           ((next < chunk->end && !is_touched(search, next)) ||
            (next_huge < chunk->end && !is_touched(search, next_huge)));
}

static void search_page(struct search *search, uint64_t page, bool has_variables)
{
    if (!target_read(search->target, page, search->words, page_size()))
        return;
    for (size_t i = 0; i < page_size() / sizeof(uint64_t) && !is_settled(search); i++) {
        uint64_t word = search->words[i];
        const struct mapping *chunk = chunk_at(search, word);

        if (!chunk || word == chunk->start || table_get(&search->addresses, word))
            continue;
        table_put(&search->addresses, word, search);
        search->has_cursor =
            (has_variables || page == chunk->start) && is_frontier(search, chunk, word);
    }
}

/* Searches up to `most` of the touched pages from `at` on. Returns how many are left of those. */
static size_t search_range(struct search *search, uint64_t at, uint64_t end, size_t most,
                           bool has_variables)
{
    for (; most && !is_settled(search); most--, at += page_size()) {
        at = align_down(target_next_present(search->target, at, end, NULL), page_size());
        if (at >= end)
            break;
        search_page(search, at, has_variables);
    }
    return most;
}

static void search_header(struct search *search, const struct mapping *chunk)
{
    uint64_t first = target_next_present(search->target, chunk->start, chunk->end, NULL);

    if (first >= chunk->end || !target_read(search->target, first, search->words, page_size()))
        return;
    for (size_t i = 0; i < page_size() / sizeof(uint64_t); i++) {
        uint64_t word = search->words[i];

        /* A program that is not position-independent has addresses that data may equal. */
        if (word > UINT32_MAX)
            search->has_header |= (word >= search->module_start && word < search->module_end) ||
                                  chunk_at(search, word);
    }
}

static void search_variables(struct search *search, const struct vma_list *vmas)
{
    size_t pages = MOST_VARIABLE_PAGES;
    uint64_t start = search->module_start, end = search->module_end;

    vec_for_each (vma, &vmas->vmas) {
        if ((vma->prot & PROT_WRITE) && vma->start < end && vma->end > start)
            pages = search_range(search, MAX(vma->start, start), MIN(vma->end, end), pages, true);
    }
}

bool pool_is_parcelled(const struct target *target, const struct vma_list *vmas,
                       const struct code_mapping *module, const struct mapping_list *pool,
                       bool lacks_malloc)
{
    struct search search = {target, pool, .words = mem_alloc(1, page_size())};
    size_t count = pool->mappings.count;
    uint64_t start, end;

    elf_file_extent(module->module->file, &start, &end);
    search.module_start = align_down(module->bias + start, page_size());
    search.module_end = align_up(module->bias + end, page_size());
    if (count)
        search_variables(&search, vmas);
    for (size_t i = 0; i < count; i += count / MOST_CHUNKS + 1) {
        const struct mapping *chunk = &pool->mappings.items[i];
        uint64_t step = align_up((chunk->end - chunk->start) / SAMPLES + 1, page_size());

        if (lacks_malloc)
            search_header(&search, chunk);
        search_range(&search, chunk->start, chunk->end, HEAD_PAGES, false);
        for (uint64_t at = chunk->start + step; at < chunk->end; at += step)
            search_range(&search, at, MIN(at + step, chunk->end), 1, false);
    }

    bool found = is_settled(&search);

    table_release(&search.addresses);
    free(search.words);
    return found;
}
