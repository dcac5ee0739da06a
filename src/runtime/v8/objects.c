/* Reads V8's basic objects: maps, arrays and strings. */
#include "v8.h"

#define MAP_TYPE 12
#define ARRAY_LENGTH 8
#define ARRAY_ELEMENTS 16

#define FIRST_NON_STRING_TYPE 128
#define STRING_LENGTH 12
#define STRING_BODY 16   /* the text, or the first string that it is made of */
#define STRING_SECOND 24 /* the second half, the start of a slice, or the text kept outside */
#define STRING_ONE_BYTE 8
#define STRING_UNCACHED 16
#define STRING_FORM_MASK 7
#define MAX_STRING_STEPS 100000

enum string_form {
    SEQUENTIAL = 0,
    CONCATENATED = 1,
    EXTERNAL = 2,
    SLICED = 3,
    THIN = 5,
};

uint64_t v8_element(const struct v8 *v8, uint64_t array, uint64_t index)
{
    int32_t length = v8_integer(v8_field(v8, array, ARRAY_LENGTH));

    return length > 0 && index < (uint64_t)length
               ? v8_field(v8, array, ARRAY_ELEMENTS + index * V8_WORD)
               : 0;
}

int v8_map_type(const struct v8 *v8, uint64_t map)
{
    uint64_t meta = v8_field(v8, map, 0);

    /* The map of every map is its own map. Little else is, so this tells a stale pointer. */
    if (!meta || v8_field(v8, meta, 0) != meta)
        return -1;
    return (int)remote_number(v8->host->remote, map - 1 + MAP_TYPE, sizeof(uint16_t));
}

int v8_type(const struct v8 *v8, uint64_t reference)
{
    return v8_map_type(v8, v8_field(v8, reference, 0));
}

static bool is_string_type(int type)
{
    return type >= 0 && type < FIRST_NON_STRING_TYPE;
}

int64_t v8_string_length(const struct v8 *v8, uint64_t string)
{
    if (!is_string_type(v8_type(v8, string)))
        return -1;
    return remote_u32(v8->host->remote, string - 1 + STRING_LENGTH);
}

static void widen(uint16_t *units, const uint8_t *bytes, size_t count)
{
    /* Backwards, since the two may start at one address. */
    while (count--)
        units[count] = bytes[count];
}

static bool read_flat(const struct v8 *v8, uint64_t string, int type, size_t start, size_t count,
                      uint16_t *units)
{
    size_t width = type & STRING_ONE_BYTE ? 1 : 2;
    uint64_t text = string - 1 + STRING_BODY;

    if ((type & STRING_FORM_MASK) == EXTERNAL) {
        /* Only the embedder's own object knows where an uncached one is. */
        if (type & STRING_UNCACHED)
            return false;
        text = v8_field(v8, string, STRING_SECOND);
    }
    text += start * width;
    if (!(count > CODE_NAME_MAX ? target_read(v8->host->target, text, units, count * width)
                                : remote_read(v8->host->remote, text, units, count * width)))
        return false;
    if (width == 1)
        widen(units, (const uint8_t *)units, count);
    return true;
}

/* Reads as much from `start` on as lies in one flat piece. Returns how much; 0 on failure. */
static size_t read_piece(const struct v8 *v8, uint64_t string, size_t start, size_t count,
                         uint16_t *units, int *steps)
{
    while (++*steps < MAX_STRING_STEPS) {
        int64_t length = v8_string_length(v8, string);
        int type = v8_type(v8, string), form = type & STRING_FORM_MASK;

        if (length <= (int64_t)start)
            return 0;
        count = MIN(count, length - start);
        if (form == SEQUENTIAL || form == EXTERNAL)
            return read_flat(v8, string, type, start, count, units) ? count : 0;

        uint64_t first = v8_field(v8, string, STRING_BODY);
        uint64_t second = v8_field(v8, string, STRING_SECOND);
        size_t first_length = v8_string_length(v8, first);

        string = first;
        if (form == SLICED) {
            start += (uint32_t)v8_integer(second);
        } else if (form == CONCATENATED && start >= first_length) {
            start -= first_length;
            string = second;
        }
    }
    return 0;
}

bool v8_string_read(const struct v8 *v8, uint64_t string, size_t start, size_t count,
                    uint16_t *units)
{
    int steps = 0;

    for (size_t done = 0, got; done < count; done += got) {
        got = read_piece(v8, string, start + done, count - done, units + done, &steps);
        if (!got)
            return false;
    }
    return true;
}

static void add_utf8(struct name *name, const uint16_t *units, size_t count)
{
    static const uint8_t lead[] = {0, 0xc0, 0xe0, 0xf0};

    for (size_t i = 0; i < count; i++) {
        uint32_t code = units[i] ? units[i] : '?';
        char bytes[4];

        if (code >> 10 == 0xd800 >> 10 && i + 1 < count && units[i + 1] >> 10 == 0xdc00 >> 10)
            code = 0x10000 + ((code & 0x3ff) << 10 | (units[++i] & 0x3ff));

        int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

        for (int at = extra; at > 0; at--, code >>= 6)
            bytes[at] = (char)(0x80 | (code & 0x3f));
        bytes[0] = (char)(lead[extra] | code);
        name_add(name, bytes, extra + 1);
    }
}

bool v8_add_string(const struct v8 *v8, uint64_t string, struct name *name)
{
    uint16_t units[CODE_NAME_MAX];
    int64_t length = MIN(v8_string_length(v8, string), CODE_NAME_MAX);

    if (length < 0 || !v8_string_read(v8, string, 0, length, units))
        return false;
    add_utf8(name, units, length);
    return true;
}

bool v8_add_copied_string(const struct v8 *v8, const void *copy, size_t size, struct name *name)
{
    const uint8_t *bytes = copy;
    uint16_t units[CODE_NAME_MAX];
    uint64_t map;
    uint32_t length;

    memcpy(&map, bytes, sizeof(map));
    memcpy(&length, bytes + STRING_LENGTH, sizeof(length));

    int type = v8_map_type(v8, map);
    size_t width = type & STRING_ONE_BYTE ? 1 : 2;

    if (!is_string_type(type) || (type & STRING_FORM_MASK) != SEQUENTIAL ||
        length > CODE_NAME_MAX || STRING_BODY + length * width > size)
        return false;
    memcpy(units, bytes + STRING_BODY, length * width);
    if (width == 1)
        widen(units, (const uint8_t *)units, length);
    add_utf8(name, units, length);
    return true;
}
