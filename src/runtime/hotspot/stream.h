/* The packed numbers in which HotSpot keeps lines, scopes and fields. */
#pragma once

#include "hotspot.h"

#define FIRST_VERSION_WITHOUT_ZERO_BYTES 20

struct stream {
    const struct hotspot *vm;
    uint64_t at;
};

static inline uint8_t stream_byte(struct stream *stream)
{
    return remote_number(stream->vm->host->remote, stream->at++, 1);
}

/* HotSpot's UNSIGNED5: up to five bytes, of which all but the last are 192 or more. */
static inline uint32_t stream_unsigned(struct stream *stream)
{
    uint32_t excluded = stream->vm->layout.version >= FIRST_VERSION_WITHOUT_ZERO_BYTES, sum = 0;

    for (int i = 0; i < 5; i++) {
        uint32_t byte = stream_byte(stream);

        sum += (byte - excluded) << 6 * i;
        if (byte < 192)
            break;
    }
    return sum;
}

static inline uint32_t stream_signed(struct stream *stream)
{
    uint32_t value = stream_unsigned(stream);

    return value >> 1 ^ -(value & 1);
}
