/* From an instruction to its line, by a code object's table. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct line_table {
    unsigned minor; /* of the Python that wrote it */
    const uint8_t *bytes;
    size_t size;
    uint32_t first_line;
};

/* `position` is as the frame has it: in bytes for 3.9, and then in units of two. An instruction
 * that stands for no line gets that of the one before it. 0 if the table does not reach so far. */
uint32_t cpython_find_line(struct line_table table, uint64_t position);
