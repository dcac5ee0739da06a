/* Text from a target or a file, made safe to show; and quantities as people write them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Replaces, in place and with '?', every byte that is not valid UTF-8 or that belongs to a control
 * character (C0, DEL, C1, line separators, bidirectional overrides). Returns `text`. */
char *text_clean(char *text);

/* The length of as many whole characters as fit in `most` bytes. */
size_t text_fitting_length(const char *text, size_t most);

struct size_text {
    char text[24];
};

/* The word with its first `letters` in capitals, and cut if it is too long. */
struct size_text capitals_text(const char *word, size_t letters);

/* "512 B", "1.5 KB", "20.0 MB": powers of 1024 with NMT's unit names. */
struct size_text size_text(int64_t bytes);

/* "250ms", "2.5s", "3m05s", "2h10m". */
struct size_text duration_text(int64_t ms);

/* Reads "500ms", "2" (seconds), "1.5s", "5m" or "1h". */
bool parse_duration(const char *text, int64_t *ms);

/* The bytes that "", "B", "k", "MB", "GiB" and the like stand for, in powers of 1024; or 0. */
int64_t size_unit_bytes(const char *unit);
/* Reads "4096", "256MiB" or "1.5 GB". */
bool parse_size(const char *text, int64_t *bytes);

/* Reads a decimal integer within [min, max], and nothing else. */
bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value);
