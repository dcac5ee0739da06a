/* The records in which collectors describe their side tables: bitmaps, offset tables and mark
 * stacks. VMStructs lists few of them, but each has a shape that other data does not. */
#include "memory.h"

#define G1_CHUNK_BYTES 8192
#define MIN_G1_CHUNKS 16
#define MAX_G1_CHUNKS (1 << 24)
#define MAX_G1_BUCKETS 24
#define MIN_Z_GRANULES 512
#define MAX_Z_GRANULES (1 << 23)
#define Z_MARK_STACK_STEP (32 << 20)
#define FIRST_Z_MARK_STACK 0x150000000000ULL

static bool is_power_of_two(uint64_t value, uint64_t min, uint64_t max)
{
    return value >= min && value <= max && !(value & (value - 1));
}

/* One block of malloc's in 256 starts on a page too. */
static void add_table(struct claim_list *out, uint64_t start, uint64_t end)
{
    if ((start | end) % page_size() == 0)
        adapter_claim_reservation(out, CATEGORY_GC, start, end);
}

/* VirtualSpace and PSVirtualSpace: the reservation, then the part of it that is committed. */
static void decode_space(const struct hotspot_memory *vm, const uint64_t *words,
                         struct claim_list *out)
{
    (void)vm;
    if (words[2] == words[0] && words[3] >= words[0] && words[3] <= words[1])
        add_table(out, words[0], words[1]);
}

/* G1PageBasedVirtualSpace: the reservation, the size of its last page, and that of the others. */
static void decode_g1_space(const struct hotspot_memory *vm, const uint64_t *words,
                            struct claim_list *out)
{
    (void)vm;
    if (is_power_of_two(words[3], page_size(), 1 << 30) &&
        words[2] == (words[1] - words[0]) % words[3])
        add_table(out, words[0], words[1]);
}

/* G1CMMarkStack up to 21: the most chunks that it may have, the array, and the chunks in that.
 * A bitmap has powers of two beside its pointer too, so the first must be what the flag says. */
static void decode_g1_stack(const struct hotspot_memory *vm, const uint64_t *words,
                            struct claim_list *out)
{
    if (words[0] == align_up(vm->layout.g1_mark_stack_limit, G1_CHUNK_BYTES) / G1_CHUNK_BYTES &&
        is_power_of_two(words[2], MIN_G1_CHUNKS, words[0]))
        add_table(out, words[1], words[1] + words[2] * G1_CHUNK_BYTES);
}

/* Its ChunkAllocator since: the least, the most and the present number of chunks, the number of
 * buckets, a flag, and the buckets, each as large as all before it together. */
static void decode_g1_buckets(const struct hotspot_memory *vm, const uint64_t *words,
                              struct claim_list *out)
{
    uint64_t least = words[0], most = words[1], buckets = words[3];

    if (!is_power_of_two(least, MIN_G1_CHUNKS, MAX_G1_CHUNKS) || !buckets ||
        buckets > MAX_G1_BUCKETS || most > least << (buckets - 1) ||
        !is_power_of_two(words[2], least, most))
        return;
    for (uint64_t i = 0; i < buckets; i++) {
        uint64_t start = remote_u64(vm->host->remote, words[5] + i * sizeof(start));

        add_table(out, start, start + (least << (i ? i - 1 : 0)) * G1_CHUNK_BYTES);
    }
}

/* ZGranuleMap: a number of pointers, and their array. */
static void decode_z_map(const struct hotspot_memory *vm, const uint64_t *words,
                         struct claim_list *out)
{
    (void)vm;
    if (is_power_of_two(words[0], MIN_Z_GRANULES, MAX_Z_GRANULES))
        add_table(out, words[1], words[1] + words[0] * sizeof(uint64_t));
}

/* ZMarkStackSpace: its start, its top, and the end of what is committed. */
static void decode_z_stack(const struct hotspot_memory *vm, const uint64_t *words,
                           struct claim_list *out)
{
    uint64_t committed = words[2] - words[0], limit = vm->layout.z_mark_stack_limit;

    if (committed && committed % Z_MARK_STACK_STEP == 0 && committed <= limit &&
        words[1] - words[0] <= committed)
        add_table(out, words[0], words[0] + limit);
}

/* The same in Java 11, where it has only the last two, and starts at a constant address. */
static void decode_first_z_stack(const struct hotspot_memory *vm, const uint64_t *words,
                                 struct claim_list *out)
{
    uint64_t committed = words[1] - FIRST_Z_MARK_STACK;

    if (!vm->layout.z_mark_stack_limit && committed && committed % Z_MARK_STACK_STEP == 0 &&
        words[0] - FIRST_Z_MARK_STACK <= committed)
        add_table(out, FIRST_Z_MARK_STACK, words[1]);
}

const struct record_shape hotspot_record_shapes[] = {
    {COLLECTOR_OTHER, decode_space},     {COLLECTOR_G1, decode_g1_space},
    {COLLECTOR_G1, decode_g1_stack},     {COLLECTOR_G1, decode_g1_buckets},
    {COLLECTOR_Z, decode_z_map},         {COLLECTOR_Z, decode_z_stack},
    {COLLECTOR_Z, decode_first_z_stack}, {0},
};
