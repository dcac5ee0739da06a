/* What `top` shows, and where the user is in it. */
#pragma once

#include "../live/list.h"
#include "../live/paint.h"
#include "nmtbpf/output/top.h"
#include "table.h"

/* One for each kind of list. */
struct top_tab {
    struct order order; /* by an enum top_column */
    bool as_tree;
    struct scroller scroller;
    uint64_t selected_id; /* 0 until the user has moved: the cursor then stays on the first row */
    struct table folded;
};

struct top_screen {
    struct look look;
    struct host_snapshot *shown, *waiting; /* the second comes while it is paused */
    enum host_entry_kind kind;
    struct top_tab tabs[2];
    char filter[INPUT_SIZE];
    bool paused, typing, helping;
    struct scroller help;
    char *complaint;

    /* As last drawn, so that a key acts on what the user sees. */
    struct top_rows rows;
    bool is_arranged;
    const struct top_row *selected;
    int page_rows;
};

void top_screen_init(struct top_screen *screen);
void top_screen_release(struct top_screen *screen);
void top_screen_show(struct top_screen *screen, struct host_snapshot *snapshot);

/* It has been given a snapshot. */
void top_screen_draw(struct top_screen *screen, int width, int height);
/* It has been drawn since it last changed. */
struct top_wish top_screen_press(struct top_screen *screen, int key);
