#include "nmtbpf/output/json_writer.h"

#include "nmtbpf/model/report.h"

/* For texts this short, it is faster than a call of fputs. */
static void put(struct json_writer *json, const char *text)
{
    for (FILE *out = json->out; *text; text++)
        putc_unlocked(*text, out);
}

static void put_char(struct json_writer *json, char c)
{
    putc_unlocked(c, json->out);
}

static inline void put_digits(struct json_writer *json, uint64_t value, unsigned base)
{
    char digits[21] = "", *first = digits + sizeof(digits) - 1;

    do {
        *--first = "0123456789abcdef"[value % base];
        value /= base;
    } while (value);
    put(json, first);
}

static void break_line(struct json_writer *json)
{
    fprintf(json->out, "\n%*s", json->depth * 2, "");
}

static void begin_value(struct json_writer *json, const char *key)
{
    bool pretty = json->depth > 0 && json->depth <= json->pretty_depth;

    if (json->after_value)
        put_char(json, ',');
    json->after_value = true;
    if (pretty)
        break_line(json);
    if (key) {
        put_char(json, '"');
        put(json, key);
        put(json, pretty ? "\": " : "\":");
    }
}

static void open_bracket(struct json_writer *json, const char *key, char bracket)
{
    begin_value(json, key);
    put_char(json, bracket);
    json->depth++;
    json->after_value = false;
}

static void close_bracket(struct json_writer *json, char bracket)
{
    if (json->depth-- <= json->pretty_depth && json->after_value)
        break_line(json);
    put_char(json, bracket);
    json->after_value = true;
}

void json_begin_object(struct json_writer *json, const char *key)
{
    open_bracket(json, key, '{');
}

void json_end_object(struct json_writer *json)
{
    close_bracket(json, '}');
}

void json_begin_array(struct json_writer *json, const char *key)
{
    open_bracket(json, key, '[');
}

void json_end_array(struct json_writer *json)
{
    close_bracket(json, ']');
}

void json_put_verbatim(struct json_writer *json, const char *key, const char *value)
{
    begin_value(json, key);
    fputs_unlocked(value, json->out);
}

static bool needs_escape(const struct json_writer *json, unsigned char c)
{
    return c < ' ' || c == '"' || c == '\\' || (c == '<' && !json->pretty_depth);
}

void json_put_text(struct json_writer *json, const char *key, const char *text)
{
    begin_value(json, key);
    if (!text) {
        put(json, "null");
        return;
    }
    put_char(json, '"');
    while (*text) {
        size_t plain = 0;

        while (!needs_escape(json, text[plain]))
            plain++;
        fwrite_unlocked(text, 1, plain, json->out);
        text += plain;
        if (*text == '"' || *text == '\\')
            fprintf(json->out, "\\%c", *text++);
        else if (*text)
            fprintf(json->out, "\\u%04x", *text++);
    }
    put_char(json, '"');
}

void json_put_figure(struct json_writer *json, const char *key, int64_t value)
{
    begin_value(json, key);
    if (value == FIGURE_UNKNOWN) {
        put(json, "null");
        return;
    }
    if (value < 0)
        put_char(json, '-');
    put_digits(json, llabs(value), 10);
}

void json_put_percent(struct json_writer *json, const char *key, int64_t ppm)
{
    json_put_figure(json, key, ppm < 0 ? FIGURE_UNKNOWN : ppm / PPM_PER_PERCENT);
    if (ppm > 0 && ppm % PPM_PER_PERCENT)
        put_char(json, '.');
    for (int64_t rest = MAX(ppm, 0) % PPM_PER_PERCENT; rest; rest = rest * 10 % PPM_PER_PERCENT)
        put_char(json, (char)('0' + rest * 10 / PPM_PER_PERCENT));
}

void json_put_bool(struct json_writer *json, const char *key, bool value)
{
    begin_value(json, key);
    put(json, value ? "true" : "false");
}

void json_put_address(struct json_writer *json, const char *key, uint64_t address)
{
    begin_value(json, key);
    put(json, "\"0x");
    put_digits(json, address, 16);
    put_char(json, '"');
}

void json_put_computed_bytes(struct json_writer *json, const char *key, json_byte_source byte_at,
                             const void *context, size_t size)
{
    begin_value(json, key);
    put_char(json, '"');
    for (size_t done = 0; done < size; done += 3) {
        size_t taken = MIN(size - done, 3);
        uint32_t bits = 0;

        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | (i < taken ? byte_at(context, done + i) : 0);
        for (size_t i = 0; i < 4; i++)
            put_char(json, i <= taken ? JSON_BASE64_DIGITS[bits >> (18 - 6 * i) & 63] : '=');
    }
    put_char(json, '"');
}

static uint8_t stored_byte(const void *data, size_t index)
{
    return ((const uint8_t *)data)[index];
}

void json_put_bytes(struct json_writer *json, const char *key, const uint8_t *data, size_t size)
{
    json_put_computed_bytes(json, key, stored_byte, data, size);
}
