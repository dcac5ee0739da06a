#include "environment.h"

#include "nmtbpf/base/util.h"

#include <langinfo.h>
#include <locale.h>

const char *environment_utf8_locale(void)
{
    /* In a container, or through ssh, the user's own locale is often not installed. */
    static const char *const names[] = {"", "C.UTF-8"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        locale_t locale = newlocale(LC_CTYPE_MASK, names[i], NULL);

        if (!locale)
            continue;

        /* In a static build, nl_langinfo_l ignores the locale that it is given. */
        locale_t before = uselocale(locale);
        bool is_utf8 = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;

        uselocale(before);
        freelocale(locale);
        return is_utf8 ? names[i] : NULL;
    }
    return NULL;
}

bool environment_allows_colour(void)
{
    const char *refusal = getenv("NO_COLOR");

    return !refusal || !*refusal;
}
