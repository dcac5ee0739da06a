/* One of box64's translated blocks. Its allocation holds, in order:
 *
 *   a pointer to its record (a dynablock_t), the code, the code's constants,
 *   that pointer again, a stub that stands in for the code while the guest's is in doubt,
 *   and the size of each instruction, on both sides.
 *
 * A block that box64 could not translate has the stub alone. */
#pragma once

#include "nmtbpf/target/remote.h"

#define BOX64_RECORD_BYTES 136
#define BOX64_STUB_BYTES 8

/* Offsets in a record. */
struct box64_layout {
    const char *versions;
    uint8_t guest_start, size, hash, instruction_count, instruction_sizes, stub;
    uint8_t prefix_size; /* 0 where there is none */
};

/* Ends with a zeroed one. */
extern const struct box64_layout box64_layouts[];

struct box64_block {
    uint64_t allocation, start, end; /* the code ends with the stub */
    uint64_t guest_start, guest_bytes;
    uint64_t identity;
    uint64_t sizes, sizes_end; /* of the instructions */
    uint32_t instruction_count, prefix_bytes;
    bool live;
};

/* False if the record does not add up in this layout. */
bool box64_block_parse(const struct box64_layout *layout, const void *record,
                       struct box64_block *block);

struct box64_instruction {
    uint64_t guest_start, start;
};

struct box64_instructions {
    VEC(struct box64_instruction) list;
};

/* Replaces the list with the instructions that have any code; the first starts where the block
 * does. False if their sizes cannot be read, or do not agree with the record. */
bool box64_block_instructions(struct remote *remote, const struct box64_block *block,
                              struct box64_instructions *out);

/* Called with the address of a stub and a copy of the record that it points to. */
typedef void (*box64_visitor)(void *context, uint64_t stub, const void *record);

/* Visits all that looks like a block in any version, freed ones included. Returns true if it saw
 * all the memory where blocks can be. */
bool box64_search(const struct target *target, struct remote *remote, box64_visitor visit,
                  void *context);
