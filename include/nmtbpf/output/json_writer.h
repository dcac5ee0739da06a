/* Writes JSON as it goes, so that a document of any size needs no memory.
 *
 * Each value takes the key that it has in its object: a plain ASCII literal, or NULL in an array
 * and at the top. Text is valid UTF-8. In a document on one line '<' is escaped, so that it may
 * stand inside a <script>. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define JSON_BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

struct json_writer {
    FILE *out;
    int pretty_depth; /* values nested deeper than this share a line; 0 for one line in all */
    struct frame_texts *frames; /* json/shape.h; may be NULL */

    int depth;
    bool after_value;
};

void json_begin_object(struct json_writer *json, const char *key);
void json_end_object(struct json_writer *json);
void json_begin_array(struct json_writer *json, const char *key);
void json_end_array(struct json_writer *json);

/* A value that is JSON already. */
void json_put_verbatim(struct json_writer *json, const char *key, const char *value);
/* NULL is written as null. */
void json_put_text(struct json_writer *json, const char *key, const char *text);
/* FIGURE_UNKNOWN is written as null. */
void json_put_figure(struct json_writer *json, const char *key, int64_t value);
/* Millionths, which are not negative, as a percentage: 12500 is 1.25. Or FIGURE_UNKNOWN. */
void json_put_percent(struct json_writer *json, const char *key, int64_t ppm);
void json_put_bool(struct json_writer *json, const char *key, bool value);
/* As a string: "0x7f00". */
void json_put_address(struct json_writer *json, const char *key, uint64_t address);
/* As a base64 string. */
void json_put_bytes(struct json_writer *json, const char *key, const uint8_t *data, size_t size);

typedef uint8_t (*json_byte_source)(const void *context, size_t index);

/* The same for bytes that are stored nowhere. */
void json_put_computed_bytes(struct json_writer *json, const char *key, json_byte_source byte_at,
                             const void *context, size_t size);
