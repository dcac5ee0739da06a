/* smaps gives the resident bytes of each of the kernel's mappings. The kernel merges neighbours, so
 * where one has several owners, or holds a large block, pagemap tells them apart. */
#include "nmtbpf/ledger.h"

#define PAGES_PER_READ 16384

/* The resident bytes of [start, end), which lies in `vma`. Stops looking at `enough`. */
static int64_t measure(const struct target *target, const struct vma *vma, uint64_t start,
                       uint64_t end, int64_t enough)
{
    uint64_t page = page_size();
    uint8_t states[PAGES_PER_READ];
    int64_t bytes = 0;

    if (vma->resident == vma->end - vma->start)
        return MIN((int64_t)(end - start), enough);
    for (uint64_t at = align_down(start, page); at < end && bytes < enough;) {
        size_t count = MIN(PAGES_PER_READ, (align_up(end, page) - at) / page);

        if (target_page_states(target, at, count, states))
            break;
        for (size_t i = 0; i < count; i++, at += page) {
            if (states[i] == PAGE_RESIDENT)
                bytes += (int64_t)(MIN(at + page, end) - MAX(at, start));
        }
    }
    return MIN(bytes, enough);
}

static struct site_residency *site_entry(struct residency *residency, uint64_t site)
{
    struct site_residency *entry = table_get(&residency->sites, site);

    if (!entry) {
        entry = arena_alloc(&residency->arena, 1, sizeof(*entry));
        table_put(&residency->sites, site, entry);
    }
    return entry;
}

static void credit(struct residency *residency, const struct mapping *mapping, int64_t bytes)
{
    residency->mapped[mapping->category] += bytes;
    if (mapping->site && bytes)
        site_entry(residency, mapping->site)->resident += bytes;
}

static int64_t overlap(const struct mapping *mapping, const struct vma *vma)
{
    return (int64_t)(MIN(mapping->end, vma->end) - MAX(mapping->start, vma->start));
}

/* `parts` are the mappings that overlap `vma`. */
static void divide_vma(const struct target *target, const struct vma *vma,
                       const struct mapping *parts, size_t count, struct residency *residency)
{
    const struct mapping *largest = NULL;
    int64_t left = (int64_t)vma->resident, largest_room = 0;

    for (size_t i = 0; i < count; i++) {
        if (!largest || overlap(&parts[i], vma) > overlap(largest, vma))
            largest = &parts[i];
    }
    /* The owner of the largest part takes what the others leave, which saves measuring it. */
    for (const struct mapping *part = parts; part < parts + count; part++) {
        if (part->category == largest->category && part->site == largest->site) {
            largest_room += overlap(part, vma);
        } else {
            int64_t bytes =
                measure(target, vma, MAX(part->start, vma->start), MIN(part->end, vma->end), left);

            credit(residency, part, bytes);
            left -= bytes;
        }
    }
    if (largest)
        credit(residency, largest, MIN(left, largest_room));
    /* Only a change during the scan leaves something. */
    residency->mapped[CATEGORY_ID_UNKNOWN] += left - MIN(left, largest_room);
}

static void measure_mappings(const struct residency_input *input, struct residency *residency)
{
    const struct mapping *mappings = input->mappings->mappings.items;
    size_t count = input->mappings->mappings.count, first = 0;

    vec_for_each (vma, &input->vmas->vmas) {
        while (first < count && mappings[first].end <= vma->start)
            first++;

        size_t last = first;

        while (last < count && mappings[last].start < vma->end)
            last++;
        residency->total += (int64_t)vma->resident;
        if (vma->resident)
            divide_vma(input->target, vma, last > first ? &mappings[first] : NULL, last - first,
                       residency);
    }
}

static int compare_with_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;

    return address < mapping->start ? -1 : address >= mapping->end;
}

/* Moves up to `bytes` out of a category's mappings, and returns how many it could. */
static int64_t take_from(struct residency *residency, uint16_t category, int64_t bytes)
{
    bytes = MIN(bytes, residency->mapped[category]);
    residency->mapped[category] -= bytes;
    return bytes;
}

static int64_t measure_block(const struct residency_input *input, const struct large_block *block,
                             struct residency *residency)
{
    const struct mapping_list *list = input->mappings;
    uint64_t end = block->address + block->size;
    int64_t bytes = 0;

    for (uint64_t at = block->address; at < end && list->mappings.count;) {
        const struct vma *vma = vma_list_find(input->vmas, at);
        const struct mapping *host = bsearch(&at, list->mappings.items, list->mappings.count,
                                             sizeof(*host), compare_with_address);

        if (!vma || !host)
            break;

        uint64_t stop = MIN(end, MIN(vma->end, host->end));

        bytes += take_from(residency, host->category,
                           measure(input->target, vma, at, stop, (int64_t)vma->resident));
        at = stop;
    }
    return bytes;
}

/* Small blocks share their pages, so each counts at its size, as far as the heap is resident. */
static void count_small_blocks(const struct residency_input *input, const int64_t *small_bytes,
                               struct residency *residency)
{
    int64_t wanted = 0, given = 0, available = residency->mapped[CATEGORY_ID_ALLOCATOR];

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        wanted += MAX(small_bytes[id], 0);
    if (input->heap_in_unknown)
        available += residency->mapped[CATEGORY_ID_UNKNOWN];
    residency->small_share = wanted > available ? (double)available / (double)wanted : 1;
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        int64_t bytes = (int64_t)((double)MAX(small_bytes[id], 0) * residency->small_share);

        bytes = MIN(bytes, available - given);
        residency->blocks[id] += bytes;
        given += bytes;
    }
    given -= take_from(residency, CATEGORY_ID_ALLOCATOR, given);
    take_from(residency, CATEGORY_ID_UNKNOWN, given);
}

void residency_measure(const struct residency_input *input, struct residency *residency)
{
    int64_t small_bytes[CATEGORY_ID_LIMIT];

    measure_mappings(input, residency);
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        small_bytes[id] = (int64_t)input->counters[id].live_bytes;
    vec_for_each (block, &input->large->blocks) {
        struct site_residency *site = site_entry(residency, block->site);
        int64_t bytes = measure_block(input, block, residency);

        site->resident += bytes;
        site->large_bytes += (int64_t)block->size;
        residency->blocks[block->category] += bytes;
        small_bytes[block->category] -= (int64_t)block->size;
    }
    count_small_blocks(input, small_bytes, residency);
}

void residency_release(struct residency *residency)
{
    table_release(&residency->sites);
    arena_release(&residency->arena);
}
