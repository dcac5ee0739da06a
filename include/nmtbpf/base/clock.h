/* Times of the clock on the wall, in milliseconds since 1970. A time of 0 is not known. Spans are
 * measured with now_ms, which no one can set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum time_style {
    TIME_RFC3339, /* "2027-01-05T14:05:30Z" */
    TIME_LOCAL,   /* "2027-01-05 15:05:30 CET" */
    TIME_OF_DAY,  /* "15:05:30", which is local too */
};

struct time_text {
    char text[40];
};

int64_t wall_ms(void);

/* To the second; "unknown" for a time of 0. */
struct time_text time_text(int64_t ms, enum time_style style);

/* The time of day, with the date if that is another than at `now_ms`. */
struct time_text time_text_beside(int64_t ms, int64_t now_ms);

/* Takes a fraction of a second and any offset. The year is from 1970 to 9999. */
bool parse_rfc3339(const char *text, int64_t *ms);
