#include "tracked_blocks.h"

#include "nmtbpf/subject/subject.h"

struct block_listing {
    heap_block_visitor visit;
    void *context;
};

static bool pass_block(void *context, uint64_t address, const struct block *block)
{
    const struct block_listing *listing = context;

    return listing->visit(listing->context,
                          &(struct tracked_block){address, block->size, block->site,
                                                  block->category % CATEGORY_ID_LIMIT});
}

int subject_list_blocks(void *subject, heap_block_visitor visit, void *visit_context)
{
    const struct subject *self = subject;

    if (!self->bpf.state->total.live_count)
        return 0;
    return probes_for_each_block(self->run.probes, ALL_BLOCKS, self->bpf.epoch, pass_block,
                                 &(struct block_listing){visit, visit_context});
}
