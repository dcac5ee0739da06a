#include "view.h"

static const struct help_entry entries[] = {
    {"KEYS", NULL},
    {"Up Down j k", "move; also PgUp, PgDn, Home, End and the wheel"},
    {"Enter Right", "open a process, a category's parts or sites, or a site's stack"},
    {"Esc Left", "go back, as far as the family; Esc first clears a filter"},
    {"Tab 1-8", "switch tab; Outside: beside RSS; Objects: who holds the heap"},
    {"s S r", "sort by the next or the previous column; reverse the order"},
    {"/", "filter by name; for sites, by any function, module or file"},
    {"m", "PEAK, CHANGE and TREND show resident bytes, or live malloc"},
    {"b", "set the baseline, for CHANGE, the summary and saved reports"},
    {"p Space", "pause the screen; tracking goes on"},
    {"w", "save the report: .json, .json.gz, .html, .png, .pb.gz or .folded"},
    {"q", "detach and print the summary; the target keeps running"},
    {"Mouse", "click a row (twice opens it), a tab, a title, an alert or a key"},
    {"COLUMNS", NULL},
    {"RESIDENT", "in RAM now; the categories add up to the process's RSS"},
    {"PSS PRIVATE", "in RAM, with shared pages divided up; and with them left out"},
    {"DROPPABLE", "resident, but the kernel can take it back without swap"},
    {"COMMIT", "mapped and accessible, touched or not; RESERVE: any mapping"},
    {"MALLOC LIVE", "bytes asked for and not yet freed, in COUNT blocks"},
    {"CHANGE", "since the baseline; a site's live bytes, a process's RSS"},
    {"TREND", "one mark for each refresh, scaled to the row's own range"},
    {"CALLS AGE", "all allocations, of ALLOCATED bytes; the mean age of live ones"},
    {"~ +/- -", "an estimate; its margin; not known"},
};

void draw_help(struct view *view, struct area *area)
{
    area_help(area, entries, ARRAY_SIZE(entries), &view->help);
}
