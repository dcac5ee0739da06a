/* A bitmap font of printable ASCII, so that a picture can be labelled where no font is installed.
 */
#pragma once

#include <stdbool.h>

/* Of one character, with the space after it and the room for descenders. */
#define FONT_WIDTH 6
#define FONT_HEIGHT 9

/* Any other character is drawn as '?'. */
bool font_pixel(char character, int x, int y);
