#include "figures.h"

#include <inttypes.h>
#include <math.h>

#define LARGEST_GROUPED_COUNT 9999999

static struct size_text three_digits(int64_t figure, double base, const char *units)
{
    struct size_text out;
    double value = (double)figure;
    size_t unit = 0;

    for (; fabs(value) >= 999.5; unit++)
        value /= base;
    int decimals = !unit || fabs(value) >= 99.95 ? 0 : fabs(value) >= 9.995 ? 1 : 2;

    snprintf(out.text, sizeof(out.text), "%.*f%.*s", decimals, value, unit ? 1 : 0, units + unit);
    return out;
}

struct size_text bytes_figure(int64_t bytes, bool compact)
{
    if (bytes == FIGURE_UNKNOWN)
        return (struct size_text){"-"};
    if (bytes == 0)
        return (struct size_text){"0"};
    return compact ? three_digits(bytes, 1024, " KMGTPE") : size_text(bytes);
}

struct size_text change_figure(int64_t bytes, bool compact)
{
    struct size_text out;

    snprintf(out.text, sizeof(out.text), "%s%.20s", bytes > 0 ? "+" : "",
             bytes_figure(bytes, compact).text);
    return out;
}

struct size_text count_figure(int64_t count, bool compact)
{
    struct size_text digits, out = {""};

    if (count == FIGURE_UNKNOWN)
        return (struct size_text){"-"};
    if (count < 0 || count > (compact ? 9999 : LARGEST_GROUPED_COUNT))
        return three_digits(count, 1000, " kMGTPE");
    int length = snprintf(digits.text, sizeof(digits.text), "%" PRId64, count);

    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            out.text[to++] = ',';
        out.text[to++] = digits.text[from];
    }
    return out;
}
