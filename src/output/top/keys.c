/* What each key does. Where htop has one for the same, that works too. */
#include "../live/curses_wide.h"
#include "screen.h"

void top_screen_init(struct top_screen *screen)
{
    *screen =
        (struct top_screen){.tabs = {{.order.column = TOP_MEMORY}, {.order.column = TOP_MEMORY}}};
}

void top_screen_release(struct top_screen *screen)
{
    host_snapshot_destroy(screen->shown);
    host_snapshot_destroy(screen->waiting);
    for (size_t i = 0; i < ARRAY_SIZE(screen->tabs); i++)
        table_release(&screen->tabs[i].folded);
    vec_free(&screen->rows.list);
    free(screen->complaint);
}

void top_screen_show(struct top_screen *screen, struct host_snapshot *snapshot)
{
    struct host_snapshot **place = screen->paused ? &screen->waiting : &screen->shown;

    host_snapshot_destroy(*place);
    *place = snapshot;
    screen->is_arranged &= screen->paused;
    screen->selected = NULL;
}

static void toggle_pause(struct top_screen *screen)
{
    screen->paused = !screen->paused;
    if (screen->waiting)
        top_screen_show(screen, screen->waiting);
    screen->waiting = NULL;
}

static void go_to_top(struct top_tab *tab)
{
    tab->scroller = (struct scroller){0};
    tab->selected_id = 0;
}

static bool press_for_order(struct top_screen *screen, int key)
{
    struct top_tab *tab = &screen->tabs[screen->kind];
    int named = key == 'M'   ? TOP_MEMORY
                : key == 'R' ? TOP_GROWTH
                : key == 'T' ? TOP_TIME
                : key == 'N' ? TOP_PID
                             : -1;
    unsigned columns = 0;

    for (int column = 0; column < TOP_COLUMNS; column++)
        columns |= (unsigned)(top_columns[column].titles[screen->kind] != NULL) << column;
    if (named >= 0)
        tab->order = (struct order){.column = named};
    else if (!key_sort(key, &tab->order, columns))
        return false;
    go_to_top(tab);
    return true;
}

static void fold(struct top_screen *screen, int key)
{
    const struct top_row *row = screen->selected;
    struct top_tab *tab = &screen->tabs[screen->kind];

    if (!row)
        return;

    bool folds = key == ' ' ? !row->is_folded : key == '-' || key == KEY_LEFT;
    const struct top_row *parent = row;

    while (row->depth && parent->depth >= row->depth)
        parent--;
    tab->selected_id = row->entry->id;
    if (!folds)
        table_remove(&tab->folded, row->entry->id);
    else if (row->has_children && !row->is_folded)
        table_put(&tab->folded, row->entry->id, tab);
    else if (key == KEY_LEFT)
        tab->selected_id = parent->entry->id;
}

static void edit_filter(struct top_screen *screen, int key)
{
    screen->typing &= !key_is_enter(key) && key != ESCAPE;
    if (key_is_enter(key) || (key == ESCAPE && !screen->filter[0]))
        return;
    key_edit(key == ESCAPE ? CONTROL('u') : key, screen->filter);
    /* What was found stays selected among the rest. */
    for (size_t i = 0; key != ESCAPE && i < ARRAY_SIZE(screen->tabs); i++)
        go_to_top(&screen->tabs[i]);
    if (key == ESCAPE && screen->selected)
        screen->tabs[screen->kind].selected_id = screen->selected->entry->id;
}

static void press_in_list(struct top_screen *screen, int key)
{
    struct top_tab *tab = &screen->tabs[screen->kind];

    if (press_for_order(screen, key))
        return;
    if (key_is_filter(key))
        screen->typing = true;
    else if (key == ESCAPE)
        edit_filter(screen, key);
    else if (key == 't' || key == KEY_F(5))
        tab->as_tree = !tab->as_tree;
    else if (key == '\t' || key == KEY_BTAB)
        screen->kind = screen->kind == HOST_PROCESS ? HOST_CGROUP : HOST_PROCESS;
    else if (key == '1' || key == '2')
        screen->kind = key == '1' ? HOST_PROCESS : HOST_CGROUP;
    else if (key == '-' || key == '+' || key == ' ' || key == KEY_LEFT || key == KEY_RIGHT)
        fold(screen, key);
    else if (key == 'p' || key == 'Z')
        toggle_pause(screen);
    else if (key_is_help(key))
        screen->helping = true;
}

struct top_wish top_screen_press(struct top_screen *screen, int key)
{
    struct top_tab *tab = &screen->tabs[screen->kind];
    int64_t step = key_step(key, screen->page_rows, screen->typing);
    bool is_busy = screen->typing || screen->helping;

    free(screen->complaint);
    screen->complaint = NULL;
    if (key_quits(key, is_busy))
        return (struct top_wish){.quit = true};
    if (screen->helping) {
        screen->help.step += step;
        screen->helping = step;
    } else if (step || key == KEY_OF_STEP(0) || (key_is_enter(key) && !is_busy)) {
        /* Home lets go of the row. */
        tab->selected_id = screen->selected ? screen->selected->entry->id : 0;
        tab->scroller.step += step;
        if (key == KEY_HOME || key == 'g')
            go_to_top(tab);
        if (key_is_enter(key) && screen->selected)
            return (struct top_wish){.attach = screen->selected->entry};
    } else {
        (screen->typing && key_column(key) < 0 ? edit_filter : press_in_list)(screen, key);
        screen->is_arranged = false;
    }
    return (struct top_wish){0};
}
