/* What the user's environment says about the terminal. */
#pragma once

#include <stdbool.h>

/* Its name for setlocale, or NULL if the user's is not UTF-8. No other may be set: its converter
 * is a plug-in, which a static build cannot load safely. */
const char *environment_utf8_locale(void);
/* False under NO_COLOR. */
bool environment_allows_colour(void);
