/* smaps gives the resident bytes of each of the kernel's mappings. The kernel merges neighbours, so
 * where one has several owners, or holds a large block, pagemap tells them apart. */
#include "small_blocks.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/target/glance.h"

#include <sys/mman.h>

#define MOST_REFINED_RSS (256 << 20)
#define PAGES_PER_READ 4096
/* Reading this many states costs about as much as the system calls around it. */
#define PAGES_AHEAD 256
#define MAX_UNKNOWN_REGIONS 10
#define MOST_REFINED_PSS (32 << 20)

struct scan {
    const struct residency_input *input;
    struct residency *residency;
    struct mapping_list parts; /* of the present vma, with neighbours of one owner joined */
    uint64_t window_start, window_end;
    bool window_is_empty;
    bool left_out; /* a part of the present vma was too vast to be looked at */
    uint8_t states[PAGES_PER_READ];
};

/* Moves the window to the page-aligned `start`, or past the hole that the last one lay in. */
static bool read_window(struct scan *scan, uint64_t start, uint64_t end)
{
    const struct target *target = scan->input->target;
    uint64_t page = page_size();

    if (scan->window_is_empty && start == scan->window_end)
        start = align_down(target_next_present(target, start, end, &scan->left_out), page);

    size_t count = MIN(PAGES_PER_READ, MAX((end - start + page - 1) / page, PAGES_AHEAD));

    scan->window_start = scan->window_end = start;
    if (target_page_states(target, start, count, scan->states))
        return false;
    scan->window_end = start + count * page;
    scan->window_is_empty =
        !memchr(scan->states, PAGE_RESIDENT, count) && !memchr(scan->states, PAGE_SWAPPED, count);
    return true;
}

/* Takes the pages of [start, end), which lies in `vma`, out of those that are left. */
static struct pages measure(struct scan *scan, const struct vma *vma, uint64_t start, uint64_t end,
                            struct pages *left)
{
    uint64_t page = page_size(), at = align_down(start, page);
    int64_t resident = 0, swapped = 0;
    int64_t most_resident = MIN(left->resident, (int64_t)vma->resident);
    int64_t most_swapped = MIN(left->swapped, (int64_t)vma->swapped);

    if (vma->resident == vma->end - vma->start)
        return pages_take_like(left, pages_of_vma(vma), (int64_t)(end - start), 0);
    while (at < end && (resident < most_resident || swapped < most_swapped)) {
        if ((at < scan->window_start || at >= scan->window_end) && !read_window(scan, at, end))
            break;
        at = MAX(at, scan->window_start);

        const uint8_t *state = &scan->states[(at - scan->window_start) / page];

        for (; at < MIN(end, scan->window_end); at += page, state++) {
            int64_t bytes = (int64_t)(MIN(at + page, end) - MAX(at, start));

            resident += *state == PAGE_RESIDENT ? bytes : 0;
            swapped += *state == PAGE_SWAPPED ? bytes : 0;
        }
    }
    return pages_take_like(left, pages_of_vma(vma), MIN(resident, most_resident),
                           MIN(swapped, most_swapped));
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

static void credit(struct residency *residency, const struct mapping *part, struct pages pages)
{
    pages_add(&residency->categories[part->category].mapped, pages);
    if (part->site && pages.resident)
        site_entry(residency, part->site)->resident += pages.resident;
    if (part->category == CATEGORY_ID_UNKNOWN && (pages.resident || pages.swapped))
        vec_push(&residency->unknown_regions,
                 (struct unknown_region){.start = part->start,
                                         .end = part->end,
                                         .resident_bytes = pages.resident,
                                         .swap_bytes = pages.swapped});
}

/* `next` is the first mapping that may overlap. */
static void list_parts(struct scan *scan, const struct vma *vma, size_t *next)
{
    const struct mapping *mappings = scan->input->mappings->mappings.items;
    size_t count = scan->input->mappings->mappings.count;

    scan->parts.mappings.count = 0;
    while (*next < count && mappings[*next].end <= vma->start)
        ++*next;
    for (size_t i = *next; i < count && mappings[i].start < vma->end; i++) {
        struct mapping part = mappings[i];
        struct mapping *last = scan->parts.mappings.count ? vec_last(&scan->parts.mappings) : NULL;

        part.start = MAX(part.start, vma->start);
        part.end = MIN(part.end, vma->end);
        if (last && last->end == part.start && last->category == part.category &&
            last->site == part.site)
            last->end = part.end;
        else
            vec_push(&scan->parts.mappings, part);
    }
}

static void divide_vma(struct scan *scan, const struct vma *vma, struct pages left)
{
    const struct mapping *largest = NULL;

    vec_for_each (part, &scan->parts.mappings) {
        if (!largest || part->end - part->start > largest->end - largest->start)
            largest = part;
    }
    scan->left_out = false;
    vec_for_each (part, &scan->parts.mappings) {
        if (part == largest)
            continue;

        struct pages pages = measure(scan, vma, part->start, part->end, &left);

        pages_find_lazy(scan->input->target, part, &pages, &left);
        credit(scan->residency, part, pages);
    }
    /* The largest part takes what the others leave, unless that may yet be theirs. */
    if (largest) {
        int64_t size = (int64_t)(largest->end - largest->start);

        credit(scan->residency, largest,
               scan->left_out ? measure(scan, vma, largest->start, largest->end, &left)
                              : pages_take(&left, size, size));
    }
    /* Pages that were not found, or that came during the scan. */
    pages_add(&scan->residency->categories[CATEGORY_ID_UNKNOWN].mapped, left);
}

static void measure_mappings(struct scan *scan)
{
    struct residency *residency = scan->residency;
    size_t next = 0;

    vec_for_each (vma, &scan->input->vmas->vmas) {
        struct pages pages = pages_of_vma(vma);

        if (!pages.resident && !pages.swapped)
            continue;
        pages_add(&residency->total, pages);
        residency->anonymous += (int64_t)vma->anonymous;
        if (vma->resident)
            residency->anonymous_pss +=
                (int64_t)((__int128)pages.pss * vma->anonymous / vma->resident);
        if (!vma->inode && !vma->shared)
            pages_add(&residency->own, pages);
        list_parts(scan, vma, &next);
        divide_vma(scan, vma, pages);
    }
}

/* smaps cuts each mapping's Pss to whole KB, which is some percent of a small worker's, and does
 * not tell its anonymous part. The rollup does neither, and is cheap where that matters. */
static void refine_pss(const struct residency_input *input, struct residency *residency)
{
    AUTO_FREE char *rollup = residency->total.pss < MOST_REFINED_PSS
                                 ? target_read_proc(input->target, "smaps_rollup", NULL)
                                 : NULL;
    int64_t pss = 1024 * glance_number(rollup, "\nPss:");
    int64_t anonymous = 1024 * glance_number(rollup, "\nPss_Anon:");
    struct pages *most_shared = &residency->categories[0].mapped;

    if (pss <= 0)
        return;
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        struct pages *pages = &residency->categories[id].mapped;

        if (pages->resident - pages->pss > most_shared->resident - most_shared->pss)
            most_shared = pages;
    }

    int64_t cut = clamp(pss - residency->total.pss, MIN(1024 * (int64_t)input->vmas->vmas.count,
                                                        most_shared->resident - most_shared->pss));

    most_shared->pss += cut;
    residency->total.pss += cut;
    if (anonymous >= 0)
        residency->anonymous_pss = anonymous;
}

static int compare_with_mapping(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;

    return address < mapping->start ? -1 : address >= mapping->end;
}

static int compare_with_region(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct unknown_region *region = element;

    return address < region->start ? -1 : address >= region->end;
}

static int lowest_first(const void *left, const void *right)
{
    return COMPARE(((const struct unknown_region *)left)->start,
                   ((const struct unknown_region *)right)->start);
}

static void take_from_unknown_region(struct residency *residency, uint64_t at, struct pages pages)
{
    struct unknown_region *region =
        residency->unknown_regions.count
            ? bsearch(&at, residency->unknown_regions.items, residency->unknown_regions.count,
                      sizeof(*region), compare_with_region)
            : NULL;

    if (region) {
        region->resident_bytes -= MIN(pages.resident, region->resident_bytes);
        region->swap_bytes -= MIN(pages.swapped, region->swap_bytes);
    }
}

static struct pages measure_block(struct scan *scan, const struct large_block *block)
{
    const struct mapping_list *list = scan->input->mappings;
    uint64_t end = block->address + block->size;
    struct pages sum = {0};

    for (uint64_t at = block->address; at < end && list->mappings.count;) {
        const struct vma *vma = vma_list_find(scan->input->vmas, at);
        const struct mapping *mapping = bsearch(&at, list->mappings.items, list->mappings.count,
                                                sizeof(*mapping), compare_with_mapping);

        if (!vma || !mapping)
            break;

        uint64_t stop = MIN(end, MIN(vma->end, mapping->end));
        struct category_residency *host = &scan->residency->categories[mapping->category];
        struct pages pages = measure(scan, vma, at, stop, &host->mapped);

        host->host_bytes += (int64_t)(stop - at);
        if (mapping->category == CATEGORY_ID_UNKNOWN)
            take_from_unknown_region(scan->residency, at, pages);
        pages_add(&sum, pages);
        at = stop;
    }
    return sum;
}

/* What is writable and not resident in a category's mappings, outside large blocks. */
static int64_t count_hollow(const struct scan *scan, uint16_t id)
{
    const struct category_residency *category = &scan->residency->categories[id];
    int64_t bytes = 0;

    vec_for_each (mapping, &scan->input->mappings->mappings) {
        if (mapping->category == id && mapping->prot)
            bytes += (int64_t)(mapping->end - mapping->start);
    }
    return MAX(bytes - category->host_bytes - category->mapped.resident, 0);
}

static void count_small_blocks(const struct scan *scan, const int64_t *bytes,
                               const struct heap_sum *heaps, bool heap_in_unknown)
{
    const struct residency_input *input = scan->input;
    const struct heap_set *set = input->heaps;
    struct target_status status;

    small_blocks_apportion(
        &(struct small_blocks){
            .bytes = bytes,
            .counters = input->counters,
            .heaps = set,
            .others_resident = set ? heap_resident_untracked(set, heaps) : 0,
            .hollow_bytes = count_hollow(scan, CATEGORY_ID_ALLOCATOR) +
                            (heap_in_unknown ? count_hollow(scan, CATEGORY_ID_UNKNOWN) : 0),
            .process_resident =
                target_read_status(input->target, &status) ? 0 : status.resident_bytes,
            .heap_in_unknown = heap_in_unknown,
        },
        scan->residency);
    for (size_t i = 0; set && i < set->listing.sites.count; i++) {
        const struct absent_part *part = &set->listing.sites.items[i];

        site_entry(scan->residency, part->owner)->absent = part->bytes;
    }
}

static int largest_first(const void *left, const void *right)
{
    const struct unknown_region *a = left, *b = right;
    int order = COMPARE(b->resident_bytes + b->swap_bytes, a->resident_bytes + a->swap_bytes);

    return order ? order : COMPARE(a->start, b->start);
}

static void describe_unknown_regions(const struct vma_list *vmas, struct residency *residency)
{
    vec_sort(&residency->unknown_regions, largest_first);
    residency->unknown_regions.count = MIN(residency->unknown_regions.count, MAX_UNKNOWN_REGIONS);
    vec_for_each (region, &residency->unknown_regions) {
        const struct vma *vma = vma_list_find(vmas, region->start);

        region->permissions =
            arena_printf(&residency->arena, "%c%c%c%c", vma->prot & PROT_READ ? 'r' : '-',
                         vma->prot & PROT_WRITE ? 'w' : '-', vma->prot & PROT_EXEC ? 'x' : '-',
                         vma->shared ? 's' : 'p');
        if (*vma->path)
            region->name = text_clean(arena_strdup(&residency->arena, vma->path));
    }
}

void residency_measure(const struct residency_input *input, struct residency *residency)
{
    AUTO_FREE struct scan *scan = mem_alloc(1, sizeof(*scan));
    const struct pages *heap = &residency->categories[CATEGORY_ID_ALLOCATOR].mapped;
    const struct pages *unknown = &residency->categories[CATEGORY_ID_UNKNOWN].mapped;
    struct malloc_heaps walked = heap_sum_malloc(input->heaps, input->allocators);
    /* An allocator may have older mappings, which nothing has identified. */
    bool heap_in_unknown = !input->from_start && (!walked.none_missing || walked.all.partial);
    int64_t small_bytes[CATEGORY_ID_LIMIT];

    scan->input = input;
    scan->residency = residency;
    measure_mappings(scan);
    vec_free(&scan->parts.mappings);
    /* A process that is launched alone, as most are, has little to share. */
    if (!input->from_start && residency->total.resident < MOST_REFINED_RSS)
        refine_pss(input, residency);
    vec_sort(&residency->unknown_regions, lowest_first);
    residency->heap_bytes = heap->resident + heap->swapped;
    if (heap_in_unknown)
        residency->heap_bytes += unknown->resident + unknown->swapped;
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        small_bytes[id] = (int64_t)input->counters[id].live_bytes;
    vec_for_each (block, &input->large->blocks) {
        struct site_residency *site = site_entry(residency, block->site);
        struct pages pages = measure_block(scan, block);

        site->resident += pages.resident;
        site->large_bytes += (int64_t)block->size;
        pages_add(&residency->categories[block->category].blocks, pages);
        small_bytes[block->category] -= (int64_t)block->size;
    }
    count_small_blocks(scan, small_bytes, &walked.all, heap_in_unknown);
    describe_unknown_regions(input->vmas, residency);
    residency_add_own_heaps(input, residency);
}

void residency_release(struct residency *residency)
{
    table_release(&residency->sites);
    vec_free(&residency->unknown_regions);
    arena_release(&residency->arena);
}
