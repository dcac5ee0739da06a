#include "script_functions.h"

#include <unistr.h>

/* Importing pandas takes 1 MB. */
#define MAX_KEPT_BYTES (64 << 20)

bool script_text_encode(const uint8_t *units, size_t bytes, unsigned width, char *text,
                        size_t capacity)
{
    size_t length = 0;

    if (width != 1 && width != 2 && width != 4)
        return false;
    for (size_t at = 0; at + width <= bytes; at += width) {
        uint32_t character = 0;
        uint8_t encoded[6] = "?"; /* stays for a NUL or a surrogate */

        memcpy(&character, units + at, width);

        size_t size = character ? MAX(u8_uctomb(encoded, character, sizeof(encoded)), 1) : 1;

        if (length + size >= capacity)
            break;
        memcpy(text + length, encoded, size);
        length += size;
    }
    text[length] = '\0';
    return true;
}

static struct script_function *find_or_add(struct script_functions *functions, uint64_t id)
{
    struct script_function *function = table_get(&functions->by_id, id);

    functions->is_full = functions->bytes > MAX_KEPT_BYTES;
    if (!function && !functions->is_full) {
        function = arena_alloc(&functions->arena, 1, sizeof(*function));
        functions->bytes += sizeof(*function);
        table_put(&functions->by_id, id, function);
    }
    return function;
}

void script_functions_add(struct script_functions *functions, const struct jit_event *event,
                          struct remote *remote)
{
    struct script_function *function = find_or_add(functions, event->object);
    struct script_piece piece;

    memcpy(&piece, event->copy, sizeof(piece));
    if (!function || piece.part >= SCRIPT_PARTS || piece.whole.bytes > MAX_SCRIPT_PART_BYTES)
        return;

    __auto_type part = &function->parts[piece.part];

    function->first_line = event->detail;
    if (!part->bytes) {
        part->bytes = arena_alloc(&functions->arena, piece.whole.bytes + 1, 1);
        part->size = piece.whole.bytes;
        part->width = piece.whole.width;
        functions->bytes += part->size;
    }

    size_t bytes = MIN(part->size - part->filled, sizeof(piece.bytes));

    /* Several threads may send the same function at once. */
    if (piece.at != part->filled ||
        (!piece.is_read &&
         !remote_read(remote, piece.whole.address + piece.at, piece.bytes, bytes)))
        return;
    memcpy(part->bytes + part->filled, piece.bytes, bytes);
    part->filled += bytes;
}

void script_functions_release(struct script_functions *functions)
{
    table_release(&functions->by_id);
    arena_release(&functions->arena);
}

void script_functions_name(const struct script_functions *functions, const struct jit_event *event,
                           line_finder find_line, const void *context, struct runtime_frames *out)
{
    const struct script_function *function =
        table_get(&functions->by_id, event->copy[JIT_FRAME_FUNCTION]);
    char texts[SCRIPT_LINES][MAX_SCRIPT_NAME_BYTES] = {0};

    if (!function)
        return;
    for (size_t i = 0; i < SCRIPT_LINES; i++)
        script_text_encode(function->parts[i].bytes, function->parts[i].filled,
                           function->parts[i].width, texts[i], sizeof(texts[i]));
    adapter_add_frame(out, texts[SCRIPT_NAME], texts[SCRIPT_FILE],
                      find_line(context, function, event->copy[JIT_FRAME_POSITION]));
}
