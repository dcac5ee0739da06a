#include "script_functions.h"

#include <unistr.h>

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
