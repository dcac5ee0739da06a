#include "nmtbpf/base/clock.h"

#include "nmtbpf/base/util.h"

#include <ctype.h>
#include <time.h>

#define END_OF_9999_MS 253402300800000

int64_t wall_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct time_text time_text(int64_t ms, enum time_style style)
{
    struct time_text out;
    time_t seconds = ms / 1000;
    struct tm parts;

    if (ms <= 0 || !(style == TIME_RFC3339 ? gmtime_r : localtime_r)(&seconds, &parts) ||
        !strftime(out.text, sizeof(out.text),
                  style == TIME_RFC3339 ? "%FT%TZ"
                  : style == TIME_LOCAL ? "%F %T %Z"
                                        : "%T",
                  &parts))
        return (struct time_text){"unknown"};
    return out;
}

struct time_text time_text_beside(int64_t ms, int64_t now_ms)
{
    struct time_text whole = time_text(ms, TIME_LOCAL);

    return strncmp(whole.text, time_text(now_ms, TIME_LOCAL).text, strlen("2027-01-05"))
               ? whole
               : time_text(ms, TIME_OF_DAY);
}

bool parse_rfc3339(const char *text, int64_t *ms)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    int64_t fraction_ms = 0;

    if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%T", &parts)))
        return false;
    if (*rest == '.' && isdigit((unsigned char)rest[1])) {
        for (int64_t weight = 100; isdigit((unsigned char)*++rest); weight /= 10)
            fraction_ms += (*rest - '0') * weight;
    }
    rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);

    /* timegm makes March of the 31st of February. */
    int month = parts.tm_mon;

    *ms = (timegm(&parts) - zone.tm_gmtoff) * 1000 + fraction_ms;
    return rest && !*rest && parts.tm_mon == month && *ms > 0 && *ms < END_OF_9999_MS;
}
