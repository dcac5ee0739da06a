#include "areas.h"

#include "nmtbpf/base/search.h"
#include "nmtbpf/ledger/thread_stacks.h"

#include <sys/mman.h>

/* The C library's record of a thread, which is at the top of its stack and outlasts it. */
#define DESCRIPTOR_BYTES 4096
/* How far from its thread pointer the main thread's variables are taken to reach. */
#define OWN_VARIABLES_BYTES (64 << 10)

typedef VEC(struct heap_range) range_list;

/* Of one mapping. */
struct stack_use {
    bool is_stack;
    unsigned thread_count;
    const struct thread_record *thread; /* one whose stack pointer is in it */
};

int areas_read_mappings(struct areas *areas, const struct target *target, struct error *err)
{
    return target_read_smaps(target, &areas->vmas, err);
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct heap_range *)left)->start,
                   ((const struct heap_range *)right)->start);
}

static int by_thread_pointer(const void *left, const void *right)
{
    return COMPARE(((const struct thread_record *)left)->thread_pointer,
                   ((const struct thread_record *)right)->thread_pointer);
}

/* An allocator's own records point to every block, and hold none. */
static range_list list_heap_ranges(const struct heap_set *heaps)
{
    range_list ranges = {0};

    vec_for_each (range, &heaps->malloc_ranges)
        vec_push(&ranges, *range);
    vec_for_each (heap, &heaps->heaps) {
        for (size_t i = 0; i < heap->region_count; i++) {
            const struct heap_region *region = &heap->regions[i];

            vec_push(&ranges,
                     (struct heap_range){region->start,
                                         region->start + region->page_count * HEAP_PAGE_BYTES});
        }
    }
    vec_sort(&ranges, by_start);
    return ranges;
}

static struct stack_use *find_stacks(const struct areas *areas, const struct target *target)
{
    const struct vma *first = areas->vmas.vmas.items, *vma;
    struct stack_use *uses = mem_alloc(areas->vmas.vmas.count, sizeof(*uses));
    struct owner_answer answer = {0};

    inquiry_run(
        &(struct inquiry){target, &areas->vmas, .answer = &answer, .page_bytes = page_size()},
        &thread_stack_owner);
    vec_for_each (claim, &answer.ranges.claims) {
        for (uint64_t at = claim->start; at < claim->end && (vma = vma_list_find(&areas->vmas, at));
             at = vma->end)
            uses[vma - first].is_stack |= vma->start >= claim->start && vma->end <= claim->end;
    }
    vec_free(&answer.ranges.claims);
    vec_for_each (each, &areas->vmas.vmas)
        uses[each - first].is_stack |= strcmp(each->path, "[stack]") == 0;
    vec_for_each (thread, &areas->threads) {
        const struct vma *own = vma_list_find(&areas->vmas, thread->thread_pointer);

        if ((vma = vma_list_find(&areas->vmas, thread->stack_pointer))) {
            uses[vma - first].thread_count++;
            uses[vma - first].thread = thread;
        }
        if (own && own != vma)
            uses[own - first].thread_count++;
    }
    return uses;
}

static bool may_hold_pointers(const struct vma *vma)
{
    if (!(vma->prot & PROT_READ) || vma->nature == VMA_OFF_LIMITS ||
        (vma->loaded && (vma->prot & PROT_EXEC) && !(vma->prot & PROT_WRITE)))
        return false;
    return vma->anonymous || vma->swapped ||
           (vma->shared && vma->resident && (vma->prot & PROT_WRITE));
}

/* What a function left on the stack when it returned is no pointer of the program's. */
static struct area area_of(const struct areas *areas, const struct vma *vma, struct stack_use use)
{
    struct area area = {vma->start, vma->end, .kind = use.is_stack ? AREA_STACK : AREA_MAPPING,
                        .vma = vma};

    if (!use.is_stack || !areas->threads.count || use.thread_count > 1)
        return area;
    if (use.thread) {
        area.thread = use.thread;
        area.live_from =
            align_down(use.thread->stack_pointer - use.thread->red_zone_bytes, sizeof(uint64_t));
        area.start = use.thread->is_running ? area.start : MAX(area.start, area.live_from);
    } else if (!use.thread_count && !*vma->path) {
        area.start = area.end - DESCRIPTOR_BYTES;
    }
    return area;
}

/* The kernel may have merged a file's .bss with what follows it. */
static void add_area(struct areas *areas, const struct images *images, struct area area)
{
    struct image *image = area.start < area.end ? images_at(images, area.start) : NULL;

    if (image) {
        vec_push(&areas->all, (struct area){area.start, MIN(area.end, image->end),
                                            .kind = AREA_GLOBALS, .vma = area.vma, .image = image});
        area.start = image->end;
    }
    if (area.start < area.end)
        vec_push(&areas->all, area);
}

void areas_find(struct areas *areas, const struct images *images,
                const struct thread_lister *lister, const struct heap_set *heaps)
{
    const struct target *target = images->host.target;

    if (!thread_lister_list(lister, target_pid(target), &areas->threads))
        areas->threads.count = 0;
    vec_sort(&areas->threads, by_thread_pointer);

    AUTO_FREE struct stack_use *uses = find_stacks(areas, target);
    range_list skipped = list_heap_ranges(heaps);
    size_t next = 0;
    uint64_t skipped_to = 0;

    vec_for_each (vma, &areas->vmas.vmas) {
        struct area area = area_of(areas, vma, uses[vma - areas->vmas.vmas.items]);

        while (may_hold_pointers(vma)) {
            bool is_cut = next < skipped.count && skipped.items[next].start < vma->end;

            area.start = MAX(area.start, skipped_to);
            area.end = is_cut ? skipped.items[next].start : vma->end;
            add_area(areas, images, area);
            if (!is_cut)
                break;
            skipped_to = MAX(skipped_to, skipped.items[next].end);
            next++;
        }
    }
    vec_free(&skipped);
    areas->memory_count = areas->all.count;
    vec_for_each (thread, &areas->threads)
        vec_push(&areas->all, (struct area){.kind = AREA_REGISTERS, .thread = thread});
}

void areas_release(struct areas *areas)
{
    vma_list_release(&areas->vmas);
    vec_free(&areas->threads);
    vec_free(&areas->all);
}

bool areas_leave_room_at(const struct areas *areas, const struct images *images, uint64_t address)
{
    size_t after =
        count_starts_up_to(areas->all.items, areas->memory_count, sizeof(struct area), address);

    return !(after && address < areas->all.items[after - 1].end) && !images_at(images, address);
}

/* A thread's variables and its descriptor lie around its thread pointer, above its stack. */
const struct thread_record *areas_thread_at(const struct areas *areas, const struct area *area,
                                            uint64_t address)
{
    size_t low = 0, high = areas->threads.count;

    if (area->thread)
        return area->thread;
    while (low < high) {
        size_t middle = (low + high) / 2;

        if (areas->threads.items[middle].thread_pointer + DESCRIPTOR_BYTES <= address)
            low = middle + 1;
        else
            high = middle;
    }

    const struct thread_record *thread =
        low < areas->threads.count ? &areas->threads.items[low] : NULL;

    if (!thread || thread->thread_pointer >= area->vma->end)
        return NULL;
    return area->kind == AREA_STACK || thread->thread_pointer <= address + OWN_VARIABLES_BYTES
               ? thread
               : NULL;
}
