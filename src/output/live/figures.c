#include "figures.h"

#include "../wording.h"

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

/* With a digit less, which makes room for the mark. */
static struct size_text estimate(int64_t figure, const char *sign, double base,
                                 const char *const *units)
{
    struct size_text out;
    double value = (double)figure;
    size_t unit = 0;

    if (figure == FIGURE_UNKNOWN || figure == 0)
        return bytes_figure(figure, true);
    for (; fabs(value) >= 999.5; unit++)
        value /= base;
    snprintf(out.text, sizeof(out.text), ESTIMATE_MARK "%s%.*f%s", sign, unit && fabs(value) < 9.95,
             value, units[unit]);
    return out;
}

struct size_text bytes_estimate(int64_t bytes, bool with_sign, bool compact)
{
    static const char *const letters[] = {"", "K", "M", "G", "T", "P", "E"};
    static const char *const names[] = {" B", " KB", " MB", " GB", " TB", " PB", " EB"};

    return estimate(bytes, with_sign && bytes > 0 ? "+" : "", 1024, compact ? letters : names);
}

struct size_text count_estimate(int64_t count)
{
    static const char *const letters[] = {"", "k", "M", "G", "T", "P", "E"};

    return estimate(count, "", 1000, letters);
}

struct size_text marked_bytes(int64_t bytes, bool estimated)
{
    return estimated ? bytes_estimate(bytes, false, false) : bytes_figure(bytes, false);
}

struct size_text marked_count(int64_t count, bool estimated, bool compact)
{
    return estimated ? count_estimate(count) : count_figure(count, compact);
}
