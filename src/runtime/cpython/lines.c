/* Each version's table is a list of steps: so many instructions on, and so many lines. */
#include "lines.h"

#include <stdbool.h>

#define NO_LINE_IN_3_10 (-128)

/* From 3.11 a step begins with a byte of a set top bit, its form, and its length less one. */
#define STEP_MARK 0x80
#define VARINT_GOES_ON 0x40
#define VARINT_BITS 6

enum step_form {
    FORM_SAME_LINE = 10, /* as are all below it; the next two go on by one line, and by two */
    FORM_NO_COLUMNS = 13,
    FORM_LONG,
    FORM_NO_LINE,
};

/* The last line has no step. */
static int64_t find_in_3_9(struct line_table table, uint64_t position)
{
    int64_t line = table.first_line;
    uint64_t reached = 0;

    for (size_t i = 0; i + 1 < table.size; i += 2) {
        reached += table.bytes[i];
        if (reached > position)
            break;
        line += (int8_t)table.bytes[i + 1];
    }
    return line;
}

static int64_t find_in_3_10(struct line_table table, uint64_t position)
{
    int64_t line = table.first_line;
    uint64_t reached = 0;

    for (size_t i = 0; i + 1 < table.size; i += 2) {
        int8_t change = (int8_t)table.bytes[i + 1];

        line += change == NO_LINE_IN_3_10 ? 0 : change;
        reached += table.bytes[i];
        if (reached / 2 > position)
            return line;
    }
    return 0;
}

/* Its lowest bit is the sign. */
static int64_t read_change(struct line_table table, size_t at)
{
    uint64_t value = 0;
    bool goes_on = true;

    for (unsigned shift = 0; goes_on && at < table.size && shift < 32; shift += VARINT_BITS) {
        goes_on = table.bytes[at] & VARINT_GOES_ON;
        value |= (uint64_t)(table.bytes[at++] % VARINT_GOES_ON) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

static int64_t find_in_later(struct line_table table, uint64_t position)
{
    int64_t line = table.first_line;
    uint64_t reached = 0;

    for (size_t i = 0; i < table.size; i++) {
        unsigned form = table.bytes[i] >> 3 & 15;

        if (!(table.bytes[i] & STEP_MARK))
            continue;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            line += read_change(table, i + 1);
        else if (form > FORM_SAME_LINE && form != FORM_NO_LINE)
            line += form - FORM_SAME_LINE;
        reached += (table.bytes[i] & 7) + 1;
        if (reached > position)
            return line;
    }
    return 0;
}

uint32_t cpython_find_line(struct line_table table, uint64_t position)
{
    int64_t line = table.minor == 9    ? find_in_3_9(table, position)
                   : table.minor == 10 ? find_in_3_10(table, position)
                                       : find_in_later(table, position);

    return line > 0 && line <= INT32_MAX ? line : 0;
}
