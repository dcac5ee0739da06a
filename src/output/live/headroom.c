/* The rows of the header on the kernel's limits. */
#include "../headroom_wording.h"
#include "view.h"

#define WRAPPING_NEEDS_HEIGHT 12

static void draw_line(struct area *area, const char *label, enum style style, const char *text)
{
    struct pen pen = area_take_top(area);

    pen_left(&pen, STYLE_LABEL, 8, label);
    pen_wrap(&pen, area, style, text, area_height(area) >= WRAPPING_NEEDS_HEIGHT ? 3 : 1, NO_KEY);
}

void draw_headroom(const struct report *report, struct area *area)
{
    AUTO_FREE char *failed = failed_allocations_text(report);

    for (size_t i = 0; i < report->headroom_count; i++) {
        const struct headroom *first = &report->headroom[i];

        if (!headroom_is_notable(first))
            continue;

        AUTO_FREE char *text = headroom_text(first);

        draw_line(area, " room", headroom_is_near(first) ? STYLE_ALERT : STYLE_PLAIN, text);
        break;
    }
    if (failed)
        draw_line(area, " failed", STYLE_WARNING, failed);
}
