#include "reader.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/report.h"

#include <ctype.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>

#define BUFFER_BYTES (64 * 1024)
#define LONGEST_FLAT_OBJECT 4096
#define SAFE_DIGITS 18 /* cannot overflow */
#define LARGEST_PERCENT 1e9
#define LONGEST_WORD 400 /* a double, written out in full */

void json_reader_open(struct json_reader *json, int fd, int64_t max_bytes)
{
    *json = (struct json_reader){.file = gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 3), "r"),
                                 .line = 1,
                                 .max_bytes = max_bytes,
                                 .buffer = mem_alloc(BUFFER_BYTES + 1, 1)};
    json->at = json->end = json->buffer;
    /* Editors on Windows put a byte order mark first. */
    for (const char *mark = "\xef\xbb\xbf"; *mark && json_peek(json) == *mark; mark++)
        json->at++;
}

void json_reader_close(struct json_reader *json)
{
    gzclose(json->file);
    free(json->buffer);
    vec_free(&json->text);
}

static void stop(struct json_reader *json, enum json_error error, const char *cause)
{
    if (json->error)
        return;
    json->error = error;
    error_set(&json->cause, "%s", cause);
}

void json_reject(struct json_reader *json, const char *format, ...)
{
    char cause[256];
    va_list args;

    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    stop(json, JSON_UNEXPECTED, cause);
}

/* True if there is a byte at json->at. */
static bool fill(struct json_reader *json)
{
    if (json->at < json->end)
        return true;

    int got = gzread(json->file, json->buffer, BUFFER_BYTES), status = Z_ERRNO;

    gzerror(json->file, &status);
    if (status == Z_BUF_ERROR)
        stop(json, JSON_UNREADABLE, "its compressed data are truncated; copy or save it again");
    else if (status == Z_DATA_ERROR)
        stop(json, JSON_UNREADABLE, "its compressed data are damaged; copy or save it again");
    else if (got < 0 || status == Z_ERRNO)
        stop(json, JSON_UNREADABLE, strerror(errno));
    json->at = json->buffer;
    json->end = json->buffer + MAX(got, 0);
    *json->end = '\0';
    json->bytes_read += json->end - json->at;
    if (json->bytes_read > json->max_bytes)
        stop(json, JSON_UNREADABLE,
             json->max_bytes == JSON_MAX_BYTES ? "it is larger than 4 GiB" : "it is too large");
    return got > 0 && !json->error;
}

static void malformed(struct json_reader *json, const char *cause)
{
    if (fill(json))
        stop(json, JSON_MALFORMED, cause);
    else
        stop(json, JSON_TRUNCATED, "the file ends early");
}

__attribute__((noinline)) static char skip_space(struct json_reader *json)
{
    for (; !json->error && fill(json); json->at++) {
        char c = *json->at;

        if (c == '\n')
            json->line++;
        else if (!c)
            stop(json, JSON_MALFORMED, "a NUL byte");
        else if (c != ' ' && c != '\t' && c != '\r')
            return c;
    }
    return '\0';
}

char json_peek(struct json_reader *json)
{
    if (!json->error && *json->at > ' ')
        return *json->at;
    return skip_space(json);
}

void json_expect_end(struct json_reader *json)
{
    if (json_peek(json))
        stop(json, JSON_MALFORMED, "more text after the end of the report");
}

/* Fails where a value of another type, or no value, comes next. It takes nothing. */
static void wanted(struct json_reader *json, const char *what)
{
    char c = json_peek(json);

    if (c && strchr("{[\"tfn-0123456789", c))
        json_reject(json, "expected %s", what);
    else
        malformed(json, "expected a value");
}

static bool take_char(struct json_reader *json, char c)
{
    if (json_peek(json) != c)
        return false;
    json->at++;
    return true;
}

static bool enter(struct json_reader *json, char bracket, const char *what)
{
    if (!take_char(json, bracket)) {
        wanted(json, what);
        return false;
    }
    if (++json->depth >= JSON_MAX_DEPTH) {
        stop(json, JSON_MALFORMED, "nested too deeply");
        return false;
    }
    json->in_object = json->in_object << 1 | (bracket == '{');
    json->after_value = false;
    return true;
}

bool json_enter_object(struct json_reader *json)
{
    return enter(json, '{', "an object");
}

bool json_enter_array(struct json_reader *json)
{
    return enter(json, '[', "an array");
}

static bool next_member(struct json_reader *json, char bracket)
{
    if (take_char(json, bracket)) {
        json->depth--;
        json->in_object >>= 1;
        json->after_value = true;
        return false;
    }
    if (json->after_value && !take_char(json, ','))
        malformed(json, "expected a comma or a closing bracket");
    json->after_value = false;
    return !json->error;
}

bool json_next_item(struct json_reader *json)
{
    return next_member(json, ']');
}

const char *json_next_key(struct json_reader *json)
{
    if (!next_member(json, '}'))
        return NULL;
    if (json_peek(json) != '"')
        malformed(json, "expected a key");

    const char *key = json_take_text(json);

    if (!take_char(json, ':'))
        malformed(json, "expected a colon");
    json->after_value = false;
    return json->error ? NULL : key;
}

/* Where `text` ends, if the buffer has it at `at`. Both `at` and the result may be NULL. */
static inline char *past(char *at, const char *text)
{
    for (; at && *text; text++, at++) {
        if (*at != *text)
            return NULL;
    }
    return at;
}

bool json_take_key(struct json_reader *json, const char *key)
{
    char *end = past(past(past(json->at, json->after_value ? ",\"" : "\""), key), "\":");

    if (!end || json->error)
        return false;
    json->at = end;
    json->after_value = false;
    return true;
}

/* Takes all before `end`, if a value surely ends there. That spares most words a copy. */
static bool take_value_until(struct json_reader *json, char *end)
{
    if (!end || (*end != ',' && *end != '}' && *end != ']'))
        return false;
    json->at = end;
    json->after_value = true;
    return true;
}

/* A number, true, false or null. */
static const char *take_word(struct json_reader *json)
{
    size_t length = 0;

    vec_reserve(&json->text, LONGEST_WORD + 1);
    while (length < LONGEST_WORD && fill(json) &&
           (isalnum((unsigned char)*json->at) || (*json->at && strchr("+-.", *json->at))))
        json->text.items[length++] = *json->at++;
    json->text.items[length] = '\0';
    json->after_value = true;
    return json->text.items;
}

bool json_take_null(struct json_reader *json)
{
    if (json_peek(json) != 'n')
        return false;
    if (!take_value_until(json, past(json->at, "null")) && strcmp(take_word(json), "null") != 0)
        malformed(json, "expected a value");
    return true;
}

bool json_take_bool(struct json_reader *json)
{
    char c = json_peek(json);

    if (c != 't' && c != 'f')
        wanted(json, "true or false");
    else if (strcmp(take_word(json), c == 't' ? "true" : "false") != 0)
        malformed(json, "expected a value");
    return c == 't';
}

static const char *take_number(struct json_reader *json, const char *kind)
{
    char c = json_peek(json);

    if (c != '-' && !isdigit((unsigned char)c)) {
        wanted(json, kind);
        return NULL;
    }
    return take_word(json);
}

/* Tools that hold every number as a double write "12.0" or "1.2e+10", which JSON Schema counts as
 * integers too. Past 2^53 such a number may have been rounded. */
static bool parse_whole_double(const char *word, int64_t *value)
{
    char *end;
    double number = strtod(word, &end);

    if (*end || word[strspn(word, "0123456789.eE+-")] || fabs(number) >= 0x1p53 ||
        number != trunc(number))
        return false;
    *value = (int64_t)number;
    return true;
}

int64_t json_take_integer(struct json_reader *json)
{
    char *end = json->at;
    int64_t value = 0;

    while (*end >= '0' && *end <= '9' && end - json->at < SAFE_DIGITS)
        value = value * 10 + (*end++ - '0');
    if (!json->error && end > json->at && take_value_until(json, end))
        return value;

    const char *word = take_number(json, "a whole number");

    if (word && !parse_integer(word, -INT64_MAX, INT64_MAX, &value) &&
        !parse_whole_double(word, &value))
        json_reject(json, "%.40s is not a whole number of at most 63 bits", word);
    return json->error ? 0 : value;
}

int64_t json_take_percent(struct json_reader *json)
{
    const char *word = take_number(json, "a number");
    char *end = NULL;
    double percent = word ? strtod(word, &end) : 0;

    if (word && (*end || !(percent >= 0 && percent <= LARGEST_PERCENT)))
        json_reject(json, "%.40s is not a percentage", word);
    return json->error ? 0 : llround(percent * PPM_PER_PERCENT);
}

static void append(struct json_reader *json, const char *bytes, size_t size)
{
    if (json->text.count + size > JSON_MAX_STRING_BYTES) {
        stop(json, JSON_UNREADABLE, "it has a string longer than 256 MiB");
        return;
    }
    /* Doubling past the limit could run out of memory first, and hide the cause. */
    if (json->text.count + size >= json->text.capacity) {
        json->text.capacity = MIN(2 * (json->text.count + size), JSON_MAX_STRING_BYTES) + 1;
        json->text.items = mem_resize(json->text.items, json->text.capacity, 1);
    }
    memcpy(json->text.items + json->text.count, bytes, size);
    json->text.count += size;
}

static void append_code_point(struct json_reader *json, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[4] = {(char)(code ? leads[more] | code >> 6 * more : '?')};

    for (size_t i = 1; i <= more; i++)
        bytes[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    append(json, bytes, more + 1);
}

/* What follows a backslash, as a UTF-16 code unit. */
static uint32_t take_escape(struct json_reader *json)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = fill(json) && *json->at ? strchr(letters, *json->at) : NULL;
    char hex[5] = {0};

    if (!letter && *json->at != 'u') {
        malformed(json, "an unknown escape in a string");
        return 0;
    }
    json->at++;
    if (letter)
        return meanings[letter - letters];
    for (size_t i = 0; i < 4; i++) {
        if (!fill(json) || !isxdigit((unsigned char)*json->at)) {
            malformed(json, "expected four hexadecimal digits");
            return 0;
        }
        hex[i] = *json->at++;
    }
    return strtoul(hex, NULL, 16);
}

/* A surrogate that lacks its other half becomes invalid UTF-8, which text_clean replaces. */
static void append_escapes(struct json_reader *json)
{
    uint32_t high = 0;

    while (!json->error && fill(json) && *json->at == '\\') {
        json->at++;

        uint32_t unit = take_escape(json);

        if (high && unit >= 0xdc00 && unit < 0xe000) {
            json->text.count -= 3;
            unit = 0x10000 + ((high - 0xd800) << 10) + (unit - 0xdc00);
        }
        high = unit >= 0xd800 && unit < 0xdc00 ? unit : 0;
        append_code_point(json, unit);
    }
}

const char *json_take_text(struct json_reader *json)
{
    if (!take_char(json, '"')) {
        wanted(json, "a string");
        return NULL;
    }
    json->text.count = 0;
    while (!json->error) {
        size_t plain = strcspn(json->at, "\"\\\n");

        append(json, json->at, plain);
        json->at += plain;
        if (json->at == json->end && fill(json))
            continue;
        if (*json->at == '"')
            break;
        if (*json->at == '\\')
            append_escapes(json);
        else
            malformed(json, "a string is not closed");
    }
    if (json->error)
        return NULL;
    json->at++;
    json->after_value = true;
    json->text.items[json->text.count] = '\0';
    return text_clean(json->text.items);
}

/* Skips what is left of the innermost array or object. */
static void skip_members(struct json_reader *json)
{
    bool object = json->in_object & 1;

    while (object ? json_next_key(json) != NULL : json_next_item(json))
        json_skip(json);
}

void json_skip(struct json_reader *json)
{
    char c = json_peek(json);

    if (c == '{' || c == '[') {
        if (enter(json, c, "a value"))
            skip_members(json);
    } else if (c == '"') {
        json_take_text(json);
    } else if (c == 't' || c == 'f') {
        json_take_bool(json);
    } else if (!json_take_null(json)) {
        take_number(json, "a number");
    }
}

void json_resume_at_top(struct json_reader *json)
{
    json->error = JSON_OK;
    if (!json->after_value)
        json_skip(json);
    while (json->depth > 1 && !json->error)
        skip_members(json);
}

static const char *guess_object_end(const struct json_reader *json, const char *start)
{
    const char *limit = start + MIN(json->end - start, LONGEST_FLAT_OBJECT);
    const char *last = *start == '{' ? memchr(start, '}', limit - start) : NULL;

    /* Braces stand in names too: "{lambda()#1}::operator()". */
    while (last && last + 1 < limit && !strchr(",] \r\n", last[1]))
        last = memchr(last + 1, '}', limit - last - 1);
    return last ? last + 1 : NULL;
}

/* Objects in a row are hashed together, so that the waits for their slots overlap. */
static void look_ahead(struct json_reader *json, const struct table *known)
{
    const char *at = json->at, *end;

    json->coming_next = json->coming_count = 0;
    while (json->coming_count < ARRAY_SIZE(json->coming) && (end = guess_object_end(json, at))) {
        uint64_t hash = hash_bytes(0, at, end - at);

        json->coming[json->coming_count++] =
            (struct flat_object){json_position(json) + (at - json->at), end - at, hash};
        table_prefetch(known, hash);
        at = end + strspn(end, ", \t\r\n");
    }
}

struct flat_object json_peek_flat_object(struct json_reader *json, const struct table *known)
{
    if (json_peek(json) != '{')
        return (struct flat_object){0};
    if (json->coming_next == json->coming_count ||
        json->coming[json->coming_next].position != json_position(json))
        look_ahead(json, known);
    return json->coming_count ? json->coming[json->coming_next++] : (struct flat_object){0};
}

void json_take_flat_object(struct json_reader *json, size_t size)
{
    const char *line = json->at;

    json->at += size;
    while ((line = memchr(line, '\n', json->at - line))) {
        json->line++;
        line++;
    }
    json->after_value = true;
}

int64_t json_position(const struct json_reader *json)
{
    return json->bytes_read - (json->end - json->at);
}
