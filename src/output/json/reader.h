/* Reads JSON a value at a time. A tree of the whole document, as json-c builds it, takes over ten
 * times the file's size in memory and ten seconds for 100,000 sites.
 *
 * The first error sticks: after it every call does nothing and returns false, NULL or 0, so callers
 * check once, at the end. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/vec.h"

#include <zlib.h>

#define JSON_MAX_BYTES (4LL << 30)
#define JSON_MAX_STRING_BYTES (256 << 20)
#define JSON_MAX_DEPTH 64

enum json_error {
    JSON_OK,
    JSON_UNEXPECTED, /* good JSON, but not what the caller asked for */
    JSON_MALFORMED,
    JSON_TRUNCATED,
    JSON_UNREADABLE, /* an I/O error, or past a limit */
};

struct flat_object {
    int64_t position;
    size_t size;
    uint64_t hash;
};

struct json_reader {
    enum json_error error;
    struct error cause;
    int64_t line;

    gzFile file;
    char *buffer, *at, *end;       /* *end is NUL */
    int64_t bytes_read, max_bytes; /* once unpacked */
    int depth;
    uint64_t in_object; /* a bit for each depth */
    bool after_value;   /* in the innermost array or object */
    VEC(char) text;
    struct flat_object coming[16];
    size_t coming_count, coming_next;
};

/* `fd` gives JSON or gzip, and stays the caller's. */
void json_reader_open(struct json_reader *json, int fd, int64_t max_bytes);
void json_reader_close(struct json_reader *json);

/* Records an error of the caller's own. */
__attribute__((format(printf, 2, 3))) void json_reject(struct json_reader *json, const char *format,
                                                       ...);
/* After JSON_UNEXPECTED, clears the error and skips to the next member of the outermost object. */
void json_resume_at_top(struct json_reader *json);

/* The first character of what comes next; NUL at the end of the file. */
char json_peek(struct json_reader *json);
void json_expect_end(struct json_reader *json);

bool json_enter_object(struct json_reader *json);
/* The next key, or NULL once the object has ended. It lasts until the next call. */
const char *json_next_key(struct json_reader *json);
/* A short cut: takes the next key if it is this one. False says nothing of what comes next. */
bool json_take_key(struct json_reader *json, const char *key);
bool json_enter_array(struct json_reader *json);
/* False once the array has ended. */
bool json_next_item(struct json_reader *json);

/* Takes a null, if one comes next. */
bool json_take_null(struct json_reader *json);
bool json_take_bool(struct json_reader *json);
/* Within +-INT64_MAX. */
int64_t json_take_integer(struct json_reader *json);
/* A number from 0 to 1,000,000,000, in millionths: 1.25 gives 12500. */
int64_t json_take_percent(struct json_reader *json);
/* Cleaned with text_clean. It lasts until the next call. */
const char *json_take_text(struct json_reader *json);
void json_skip(struct json_reader *json);

/* A quick guess at the text of the object that comes next, without taking it; its size is 0 if that
 * is not all at hand. `known` is where its hash will be looked up. */
struct flat_object json_peek_flat_object(struct json_reader *json, const struct table *known);
/* Takes an object that is known to be `size` bytes long, as json_peek_flat_object gave it. */
void json_take_flat_object(struct json_reader *json, size_t size);
/* How many bytes have been taken. */
int64_t json_position(const struct json_reader *json);
