/* Reads DWARF's encodings from untrusted bytes. Past the end, every read gives 0 and sets `failed`,
 * so a caller checks once, after a run of reads. */
#pragma once

#include "nmtbpf/base/util.h"

struct cursor {
    const uint8_t *at, *end;
    bool failed;
};

static inline size_t cursor_left(const struct cursor *cursor)
{
    return cursor->end - cursor->at;
}

/* Steps over the next `size` bytes, and returns a cursor for just those. */
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    if (size > cursor_left(cursor)) {
        *cursor = (struct cursor){cursor->end, cursor->end, true};
        return *cursor;
    }
    cursor->at += size;
    return (struct cursor){cursor->at - size, cursor->at, false};
}

/* Little-endian, of up to 8 bytes. */
static inline uint64_t cursor_unsigned(struct cursor *cursor, size_t size)
{
    struct cursor bytes = cursor_take(cursor, size);
    uint64_t value = 0;

    if (!bytes.failed)
        memcpy(&value, bytes.at, size);
    return value;
}

static inline uint8_t cursor_byte(struct cursor *cursor)
{
    return cursor_unsigned(cursor, 1);
}

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cursor_byte(cursor);

        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80)
            continue;
        if (is_signed && (byte & 0x40) && shift + 7 < 64)
            value |= UINT64_MAX << (shift + 7);
        return value;
    }
    cursor->failed = true;
    return 0;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

static inline int64_t cursor_sleb(struct cursor *cursor)
{
    return (int64_t)cursor_leb(cursor, true);
}

/* Steps over the next byte if it is `expected`. */
static inline bool cursor_accept(struct cursor *cursor, uint8_t expected)
{
    bool found = cursor_left(cursor) && *cursor->at == expected;

    cursor->at += found;
    return found;
}
