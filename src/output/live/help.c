#include "view.h"

#define TERM_WIDTH 14

/* An entry without a meaning is a heading. */
static const struct {
    const char *term, *meaning;
} entries[] = {
    {"KEYS", NULL},
    {"Up Down j k", "move; also PgUp, PgDn, Home and End"},
    {"Enter Right", "open a process, a category's parts or sites, or a site's stack"},
    {"Esc Left", "go back, as far as the family; Esc first clears a filter"},
    {"Tab 1-8", "switch tab; Outside: beside RSS; Objects: who holds the heap"},
    {"s S r", "sort by the next or the previous column; reverse the order"},
    {"/", "filter by name; for sites, by any function, module or file"},
    {"m", "PEAK, CHANGE and TREND show resident bytes, or live malloc"},
    {"b", "set the baseline: CHANGE counts from this moment"},
    {"p Space", "pause the screen; tracking goes on"},
    {"w", "save the report: .json, .html, .png, .pb.gz or .folded"},
    {"q", "detach and print the summary; the target keeps running"},
    {"COLUMNS", NULL},
    {"RESIDENT", "in RAM now; the categories add up to the process's RSS"},
    {"PSS PRIVATE", "in RAM, with shared pages divided up; and with them left out"},
    {"DROPPABLE", "resident, but the kernel can take it back without swap"},
    {"COMMIT", "mapped and accessible, whether touched or not"},
    {"RESERVE", "mapped, with any protection"},
    {"MALLOC LIVE", "bytes asked for and not yet freed, in COUNT blocks"},
    {"CHANGE", "since the baseline; a site's live bytes, a process's RSS"},
    {"TREND", "one mark for each refresh, scaled to the row's own range"},
    {"CALLS", "allocations so far, freed or not; ALLOCATED is their bytes"},
    {"AGE", "the mean age of a site's live blocks"},
    {"~ +/- -", "an estimate; its margin; not known"},
};

void draw_help(struct view *view, struct area *area)
{
    size_t hidden = ARRAY_SIZE(entries) - MIN(ARRAY_SIZE(entries), (size_t)area_height(area));

    /* There is nothing to select, so the cursor is the first row shown. */
    scroller_settle(&view->help, hidden + 1, 1);
    for (size_t i = view->help.cursor; i < ARRAY_SIZE(entries); i++) {
        struct pen pen = area_take_top(area);

        if (entries[i].meaning) {
            pen_text(&pen, STYLE_PLAIN, " ");
            pen_left(&pen, STYLE_LABEL, TERM_WIDTH, entries[i].term);
            pen_text(&pen, STYLE_PLAIN, entries[i].meaning);
        } else {
            pen_printf(&pen, STYLE_HEADING, " %s", entries[i].term);
            pen_finish(&pen, STYLE_HEADING);
        }
    }
}
