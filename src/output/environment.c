#include "environment.h"

#include "nmtbpf/base/util.h"

bool environment_wants_utf8(void)
{
    static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *locale = getenv(names[i]);

        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

bool environment_allows_colour(void)
{
    const char *refusal = getenv("NO_COLOR");

    return !refusal || !*refusal;
}
