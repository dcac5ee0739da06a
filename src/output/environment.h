/* What the user's environment says about the terminal. */
#pragma once

#include <stdbool.h>

/* Goes by the locale's name, since the locale itself is often not installed. */
bool environment_wants_utf8(void);
/* False under NO_COLOR. */
bool environment_allows_colour(void);
