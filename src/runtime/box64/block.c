#include "block.h"

#include "nmtbpf/base/table.h"

#include <sys/mman.h>

#define WORD 8
#define MAX_BLOCK_BYTES (64 << 20)
#define STUB_AREA_BYTES 24 /* the stub and the address that it jumps to */
#define SIZE_CONTINUES 15

/* ldr x2, LITERAL; br x2 */
#define STUB_CODE 0xd61f004058000002
#define STUB_MASK 0xffffffffff00001f

#define WINDOW_BYTES (1 << 20)
#define MAX_SEARCHED_BYTES (64ULL << 30)

/* In all of them the code and the allocation come first, the guest's size follows its address, and
 * the flags `done` and `gone` follow the hash. */
const struct box64_layout box64_layouts[] = {
    {"0.3.2", 24, 40, 44, 52, 56, 64, 0},   {"0.3.4", 24, 40, 44, 52, 56, 80, 0},
    {"0.3.6", 24, 40, 44, 56, 72, 96, 0},   {"0.3.8", 24, 48, 52, 64, 80, 104, 0},
    {"0.4.0", 32, 60, 64, 76, 88, 112, 56}, {"0.4.2", 32, 68, 72, 84, 96, 128, 64},
    {"0.4.4", 24, 60, 64, 76, 88, 120, 56}, {0},
};

static uint64_t number_at(const void *record, size_t offset, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, (const uint8_t *)record + offset, size);
    return value;
}

bool box64_block_parse(const struct box64_layout *layout, const void *record,
                       struct box64_block *block)
{
    uint64_t stub = number_at(record, layout->stub, WORD);
    uint64_t size = number_at(record, layout->size, sizeof(uint32_t));
    bool done = number_at(record, layout->hash + 4, 1);
    bool gone = number_at(record, layout->hash + 5, 1);

    *block = (struct box64_block){
        .start = number_at(record, 0, WORD),
        .allocation = number_at(record, WORD, WORD),
        .end = stub + BOX64_STUB_BYTES,
        .guest_start = number_at(record, layout->guest_start, WORD),
        .guest_bytes = number_at(record, layout->guest_start + WORD, WORD),
        .sizes = number_at(record, layout->instruction_sizes, WORD),
        .instruction_count = number_at(record, layout->instruction_count, sizeof(uint32_t)),
        .prefix_bytes = number_at(record, layout->prefix_size, layout->prefix_size ? 4 : 0),
    };

    const uint64_t facts[] = {block->start, block->end, block->guest_start,
                              number_at(record, layout->hash, sizeof(uint32_t))};

    block->identity = hash_bytes(0, facts, sizeof(facts));
    block->sizes_end = block->allocation + size;
    block->live = !gone && (done || !block->instruction_count);
    if (block->start != block->allocation + WORD || block->start > INT64_MAX ||
        size > MAX_BLOCK_BYTES || stub < block->start || stub >= block->sizes_end ||
        block->sizes_end - stub < STUB_AREA_BYTES || !block->guest_start)
        return false;
    if (!block->instruction_count)
        return stub == block->start && !block->guest_bytes;
    return block->sizes == stub + STUB_AREA_BYTES && block->guest_bytes &&
           block->guest_bytes < MAX_BLOCK_BYTES;
}

/* A byte has guest bytes in its low half and words of code in its high half. */
static bool read_sizes(struct remote *remote, uint64_t *at, uint64_t end,
                       struct box64_instruction *next)
{
    uint8_t byte;

    do {
        if (*at >= end || !remote_read(remote, (*at)++, &byte, 1))
            return false;
        next->guest_start += byte & 0xf;
        next->start += (byte >> 4) * sizeof(uint32_t);
    } while ((byte & 0xf) == SIZE_CONTINUES || byte >> 4 == SIZE_CONTINUES);
    return true;
}

bool box64_block_instructions(struct remote *remote, const struct box64_block *block,
                              struct box64_instructions *out)
{
    struct box64_instruction next = {block->guest_start, block->start + block->prefix_bytes};
    uint64_t at = block->sizes;

    out->list.count = 0;
    for (uint32_t i = 0; i < block->instruction_count; i++) {
        struct box64_instruction current = next;

        if (!read_sizes(remote, &at, block->sizes_end, &next) ||
            next.guest_start == current.guest_start)
            return false;
        if (next.start != current.start)
            vec_push(&out->list, current);
    }
    if (!out->list.count)
        return false;
    out->list.items[0].start = block->start;
    return at < block->sizes_end && remote_number(remote, at, 1) == 0 && next.start < block->end &&
           next.guest_start - block->guest_start <= block->guest_bytes;
}

struct search {
    uint64_t words[WINDOW_BYTES / WORD];
    const struct target *target;
    struct remote *remote;
    box64_visitor visit;
    void *context;
};

static void consider_stub(const struct search *search, uint64_t stub)
{
    uint64_t record[BOX64_RECORD_BYTES / WORD] = {0};
    uint64_t address = remote_u64(search->remote, stub - WORD);

    /* An older record is shorter, and may end where its mapping does. */
    for (size_t i = 0; i < ARRAY_SIZE(record); i++)
        record[i] = remote_u64(search->remote, address + i * WORD);
    if (record[0] == record[1] + WORD && remote_u64(search->remote, record[1]) == address)
        search->visit(search->context, stub, record);
}

/* False if a part of it could not be read. */
static bool search_mapping(struct search *search, const struct vma *vma)
{
    bool left_out = false;

    for (uint64_t at = vma->start;
         (at = target_next_present(search->target, at, vma->end, &left_out)) < vma->end;) {
        ssize_t got =
            target_read_some(search->target, at, search->words, MIN(vma->end - at, WINDOW_BYTES));

        for (ssize_t i = 0; i < got / (ssize_t)WORD; i++) {
            if ((search->words[i] & STUB_MASK) == STUB_CODE)
                consider_stub(search, at + i * WORD);
        }
        if (got < 0 && got != -EINSWAP)
            return false;
        left_out |= got < 0;
        at += got < 0 ? page_size() : (uint64_t)got;
    }
    return !left_out;
}

/* The headers of box64's allocator differ between versions, and its chunks merge with their
 * neighbours into one mapping. The stub is the same everywhere. */
bool box64_search(const struct target *target, struct remote *remote, box64_visitor visit,
                  void *context)
{
    AUTO_FREE struct search *search = mem_buffer(sizeof(*search));
    struct vma_list vmas = {0};
    uint64_t budget = MAX_SEARCHED_BYTES;
    bool whole = target_read_maps(target, &vmas, NULL) == 0;

    search->target = target;
    search->remote = remote;
    search->visit = visit;
    search->context = context;
    vec_for_each (vma, &vmas.vmas) {
        if (vma->prot != (PROT_READ | PROT_WRITE | PROT_EXEC) || vma->shared)
            continue;
        if (vma->end - vma->start > budget) {
            whole = false;
            continue;
        }
        budget -= vma->end - vma->start;
        whole &= search_mapping(search, vma);
    }
    vma_list_release(&vmas);
    return whole;
}
