#include "encoding.h"

#include "nmtbpf/base/cursor.h"

/* The low bits of a frame's size. */
#define SIZE_STARTS_METHOD 1
#define SIZE_OF_ENTRY_POINT 2
#define SIZE_FLAGS 7

enum frames_kind {
    FRAMES_NONE,
    FRAMES_FOR_DEOPTIMISING,
    FRAMES_OF_CALL,
    FRAMES_OF_METHOD,
};

/* A byte below this ends a number, and each byte weighs 64 times the one before. */
#define LAST_BYTE_LIMIT 192
#define MAX_NUMBER_BYTES 11
#define LONG_FORM (-1)
#define LONG_FORM_END 3
/* By the low three bits of a value's first byte: all kinds but "illegal" and "default". */
#define VALUE_KINDS_WITH_DATA 0x5e

static struct cursor cursor_at(struct bytes bytes, uint64_t at)
{
    struct cursor cursor = {bytes.data, bytes.data + bytes.size, false};

    cursor_take(&cursor, at);
    return cursor;
}

/* An entry is a byte of four 2-bit fields, the distance to the next entry, and what the fields
 * announce: a frame size, an exception handler, a map of references, and where the frames are. */
bool entry_next(struct entry_reader *reader, struct code_entry *entry)
{
    static const uint8_t number_bytes[] = {0, 1, 2, 4}, map_bytes[] = {0, 0, 2, 4};

    if (reader->ended)
        return false;

    struct cursor cursor = cursor_at(reader->entries, reader->at);
    uint8_t fields = cursor_byte(&cursor), distance = cursor_byte(&cursor);
    uint32_t size = cursor_unsigned(&cursor, number_bytes[fields & 3]);
    enum frames_kind kind = fields >> 6;

    cursor_take(&cursor, number_bytes[fields >> 2 & 3] + map_bytes[fields >> 4 & 3]);
    *entry = (struct code_entry){
        .offset = reader->offset,
        .frame_size = size & ~SIZE_FLAGS,
        .starts_method = size & SIZE_STARTS_METHOD,
        .is_entry_point = size & SIZE_OF_ENTRY_POINT,
        .has_frames = kind != FRAMES_NONE,
        .is_return_address = kind == FRAMES_OF_CALL || kind == FRAMES_FOR_DEOPTIMISING,
        .frames_at = cursor_unsigned(&cursor, kind == FRAMES_NONE ? 0 : sizeof(uint32_t)),
    };
    cursor_take(&cursor, kind == FRAMES_FOR_DEOPTIMISING && reader->has_result_byte);
    reader->at = cursor.at - reader->entries.data;
    reader->offset += distance;
    reader->ended = !distance && !cursor.failed;
    return !cursor.failed;
}

static uint64_t read_unsigned(struct cursor *cursor)
{
    uint64_t sum = 0, byte = LAST_BYTE_LIMIT;

    for (unsigned i = 0; i < MAX_NUMBER_BYTES && byte >= LAST_BYTE_LIMIT; i++) {
        byte = cursor_byte(cursor);
        sum += byte << 6 * i;
    }
    return sum;
}

/* The sign is the lowest bit. All that are used here fit an int. */
static int64_t read_signed(struct cursor *cursor)
{
    uint64_t value = read_unsigned(cursor);

    return (int32_t)(value >> 1 ^ -(value & 1));
}

static void skip_numbers(struct cursor *cursor, unsigned count)
{
    while (count--)
        read_unsigned(cursor);
}

static size_t index_bytes(uint32_t count)
{
    return count <= UINT16_MAX ? sizeof(uint16_t) : sizeof(uint32_t);
}

static struct java_method checked_method(const struct frame_tables *tables, uint64_t class,
                                         uint64_t name, struct cursor *from)
{
    from->failed |= class >= tables->class_count || name >= tables->name_count;
    return (struct java_method){class, name};
}

static struct java_method listed_method(const struct frame_tables *tables, uint32_t id,
                                        struct cursor *from)
{
    size_t class_bytes = index_bytes(tables->class_count);
    size_t name_bytes = index_bytes(tables->name_count);
    size_t rest =
        tables->format.has_signatures ? index_bytes(tables->signature_count) + sizeof(uint16_t) : 0;
    struct cursor row = cursor_at(tables->methods, id * (class_bytes + name_bytes + rest));
    uint64_t class = cursor_unsigned(&row, class_bytes), name = cursor_unsigned(&row, name_bytes);

    from->failed |= row.failed;
    return checked_method(tables, class, name, from);
}

struct short_frame {
    struct java_frame frame;
    bool is_last;
    int64_t successor; /* where the next frame is, or -1 if the list goes on to say */
};

/* `first` is the number that has been read already. Signs carry the two flags. */
static struct short_frame read_short_frame(const struct frame_tables *tables, struct cursor *cursor,
                                           int64_t first)
{
    const struct frame_format *format = &tables->format;
    struct java_method method;
    int64_t line, flagged;

    if (format->has_method_table) {
        method = listed_method(tables, first, cursor);
        line = read_signed(cursor);
        flagged = read_signed(cursor); /* the bytecode's index */
    } else {
        flagged = read_signed(cursor);
        method = checked_method(tables, first, flagged < 0 ? -flagged - 1 : flagged, cursor);
        line = read_signed(cursor);
        skip_numbers(cursor, format->spare_numbers);
    }

    int64_t successor = flagged < 0 ? read_signed(cursor) : -1;

    cursor->failed |= !line || (flagged < 0 && (successor < 0 || line < 0));
    return (struct short_frame){
        {method, MAX(llabs(line) - format->line_addend, 0)}, line < 0, successor};
}

/* Each item of the list is a frame, or says where one is that several lists share. */
static size_t read_short_form(const struct frame_tables *tables, struct cursor list,
                              struct java_frame *frames)
{
    int64_t shared_at = -1;

    for (size_t count = 0; count < MAX_JAVA_FRAMES;) {
        int64_t first = shared_at < 0 ? read_signed(&list) : 0;

        if (first < 0)
            shared_at = -first - 2;

        struct cursor shared = cursor_at(tables->frames, MAX(shared_at, 0));
        struct short_frame read = shared_at < 0
                                      ? read_short_frame(tables, &list, first)
                                      : read_short_frame(tables, &shared, read_signed(&shared));

        if (list.failed || shared.failed)
            return 0;
        frames[count++] = read.frame;
        if (read.is_last)
            return count;
        shared_at = read.successor;
    }
    return 0;
}

static void skip_values(struct cursor *cursor)
{
    for (uint64_t count = read_unsigned(cursor); count && !cursor->failed; count--)
        skip_numbers(cursor, VALUE_KINDS_WITH_DATA >> (cursor_byte(cursor) & 7) & 1);
}

/* It also says where each variable is, for deoptimising. */
static size_t read_long_form(const struct frame_tables *tables, struct cursor *list,
                             struct java_frame *frames)
{
    for (size_t count = 0; !list->failed; count++) {
        if (read_unsigned(list) == LONG_FORM_END)
            return count;
        if (count == MAX_JAVA_FRAMES)
            break;
        skip_numbers(list, 4); /* locks, locals, operands, and the method to go on in */
        skip_values(list);
        for (uint64_t objects = count ? 0 : read_unsigned(list); objects && !list->failed;
             objects--)
            skip_values(list);

        int64_t first = read_signed(list);

        frames[count].method = tables->format.has_method_table
                                   ? listed_method(tables, first, list)
                                   : checked_method(tables, first, read_signed(list), list);

        int64_t line = read_signed(list);

        frames[count].line = MAX(line, 0);
        skip_numbers(list, !tables->format.has_method_table);
    }
    return 0;
}

size_t frames_decode(const struct frame_tables *tables, uint32_t at,
                     struct java_frame frames[MAX_JAVA_FRAMES], size_t *work)
{
    struct cursor list = cursor_at(tables->frames, at), rest = list;
    size_t count = 0;

    if (read_signed(&rest) != LONG_FORM)
        count = read_short_form(tables, list, frames);
    else if (tables->format.has_long_form)
        count = read_long_form(tables, &rest, frames);
    *work += count + (rest.at - list.at);
    return count;
}
