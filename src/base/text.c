#include "nmtbpf/base/text.h"

#include "nmtbpf/base/util.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <unistr.h>

#define LONGEST_DURATION_MS (1000.0 * 3600 * 24 * 3650)

static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

char *text_clean(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at;) {
        ucs4_t code = *at;
        int length = code < 0x80 ? 1 : u8_strmbtouc(&code, at);

        if (length > 0 && !is_control(code))
            at += length;
        else
            *at++ = '?';
    }
    return text;
}

size_t text_fitting_length(const char *text, size_t most)
{
    size_t length = strnlen(text, most);
    const char *cut = (const char *)u8_check((const uint8_t *)text, length);

    return cut ? (size_t)(cut - text) : length;
}

struct size_text capitals_text(const char *word, size_t letters)
{
    struct size_text out = {0};

    memcpy(out.text, word, text_fitting_length(word, sizeof(out.text) - 1));
    /* Not toupper, which goes by the locale. */
    for (size_t i = 0; i < letters && out.text[i]; i++) {
        if (out.text[i] >= 'a' && out.text[i] <= 'z')
            out.text[i] -= 'a' - 'A';
    }
    return out;
}

struct size_text size_text(int64_t bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB", "TB", "PB", "EB"};
    struct size_text out;
    double value = (double)bytes;
    size_t unit = 0;

    for (; fabs(value) >= 1023.95; unit++)
        value /= 1024;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return out;
}

struct size_text duration_text(int64_t ms)
{
    struct size_text out;
    int64_t seconds = ms / 1000;

    if (seconds < 1)
        snprintf(out.text, sizeof(out.text), "%" PRId64 "ms", ms);
    else if (seconds < 60)
        snprintf(out.text, sizeof(out.text), "%.1fs", (double)ms / 1000);
    else if (seconds < 3600)
        snprintf(out.text, sizeof(out.text), "%dm%02ds", (int)(seconds / 60), (int)(seconds % 60));
    else
        snprintf(out.text, sizeof(out.text), "%" PRId64 "h%02dm", seconds / 3600,
                 (int)(seconds / 60 % 60));
    return out;
}

bool parse_duration(const char *text, int64_t *ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}};
    char *unit;
    double value = strtod(text, &unit);

    /* strtod alone would also take signs, exponents, hex and "inf". */
    if (unit == text || unit != text + strspn(text, "0123456789."))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && value * units[i].ms <= LONGEST_DURATION_MS) {
            *ms = llround(value * units[i].ms);
            return true;
        }
    }
    return false;
}

int64_t size_unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgt";
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;

    if (!*unit || !strcasecmp(unit, "b") || !strcasecmp(unit, "byte") || !strcasecmp(unit, "bytes"))
        return 1;
    if (!prefix || (unit[1] && strcasecmp(unit + 1, "b") != 0 && strcasecmp(unit + 1, "ib") != 0 &&
                    strcasecmp(unit + 1, "i") != 0))
        return 0;
    return 1LL << 10 * (prefix - prefixes + 1);
}

bool parse_size(const char *text, int64_t *bytes)
{
    char *unit;
    double value = strtod(text, &unit);

    if (unit == text || unit != text + strspn(text, "0123456789."))
        return false;

    int64_t factor = size_unit_bytes(unit + strspn(unit, " "));

    value *= (double)factor;
    *bytes = value <= 0x1p62 ? llround(value) : 0;
    return factor && value <= 0x1p62;
}

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value)
{
    char *end;

    if (!isdigit((unsigned char)text[text[0] == '-']))
        return false;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return !errno && !*end && *value >= min && *value <= max;
}
