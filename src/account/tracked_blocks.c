#include "tracked_blocks.h"

#include "nmtbpf/subject/subject.h"

/* The kernel's tables hold the blocks of all processes, and never shrink. A small process's are
 * found sooner by asking for each that a walk of its heaps finds. */
#define FEW_BLOCKS 16384
#define SMALL_PROCESS_BYTES (32 << 20)
#define WALK_BUDGET_NS 10000000

struct block_listing {
    heap_block_visitor visit;
    void *context;
};

typedef VEC(struct tracked_block) block_list;

struct tracked_block as_tracked(uint64_t address, const struct block *block)
{
    return (struct tracked_block){address, block->size, block->site,
                                  block->category % CATEGORY_ID_LIMIT};
}

static bool pass_block(void *context, uint64_t address, const struct block *block)
{
    const struct block_listing *listing = context;
    struct tracked_block tracked = as_tracked(address, block);

    return listing->visit(listing->context, &tracked);
}

static void look_up_heap(const struct subject *subject, const struct heap_summary *heap,
                         block_list *found)
{
    struct block block;

    for (size_t i = 0; i < heap->region_count; i++) {
        const struct heap_region *region = &heap->regions[i];

        for (size_t at = 0; at < region->block_count; at++) {
            uint64_t address = region->blocks[at].address;

            if (!region->blocks[at].is_free &&
                probes_find_block(subject->run.probes, subject->bpf.epoch, address, &block))
                vec_push(found, as_tracked(address, &block));
        }
    }
}

static uint64_t count_allocations(const struct subject *subject)
{
    uint64_t count = 0;

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        count += subject->bpf.state->categories[id].allocated_count;
    return count;
}

/* True if those are surely all: as many as the probes count, with no call meanwhile. */
static bool look_up_all(const struct subject *subject, block_list *found)
{
    const volatile struct process_state *state = subject->bpf.state;
    uint64_t live = state->total.live_count, allocated = count_allocations(subject);
    int64_t deadline_ns = thread_cpu_ns() + WALK_BUDGET_NS;
    struct heap_walk_options options = {
        .list_blocks = true, .context = &deadline_ns, .keep_going = heap_keep_budget};
    struct target_status status;
    struct heap_set *set;

    if (live > FEW_BLOCKS || __atomic_load_n(&state->window_ms, __ATOMIC_RELAXED) ||
        !subject->from_start || target_read_status(subject->target, &status) ||
        status.resident_bytes > SMALL_PROCESS_BYTES ||
        heap_walk_process(subject->target, &options, &set, NULL))
        return false;
    vec_for_each (heap, &set->heaps) {
        if (heap->kind->allocator && heap->used_count <= 2 * FEW_BLOCKS)
            look_up_heap(subject, heap, found);
    }
    heap_set_release(set);
    return found->count == live && state->total.live_count == live &&
           count_allocations(subject) == allocated;
}

int subject_list_blocks(void *subject, heap_block_visitor visit, void *visit_context)
{
    const struct subject *self = subject;
    block_list found = {0};
    int rc = 0;

    if (!self->bpf.state->total.live_count)
        return 0;
    if (look_up_all(self, &found)) {
        for (size_t i = 0; !rc && i < found.count; i++)
            rc = visit(visit_context, &found.items[i]) ? 0 : -ECANCELED;
    } else {
        rc = probes_for_each_block(self->run.probes, ALL_BLOCKS, self->bpf.epoch, pass_block,
                                   &(struct block_listing){visit, visit_context});
    }
    vec_free(&found);
    return rc;
}
