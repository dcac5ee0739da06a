/* What the live view shows and where the user is in it. Only the view's thread touches it. */
#pragma once

#include "../overview.h"
#include "figures.h"
#include "list.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/output/live_view.h"
#include "paint.h"

enum tab {
    TAB_PROCESSES,
    TAB_CATEGORIES,
    TAB_SITES,
    TAB_FINDINGS,
    TAB_HEAP,
    TAB_CGROUP,
    TAB_JIT,
    TAB_OUTSIDE,
    TAB_OBJECTS,
    TAB_COUNT,
};

enum prompt {
    PROMPT_NONE,
    PROMPT_FILTER,
    PROMPT_SAVE,
    PROMPT_REPLACE,
};

/* A list of processes, categories or sites. */
struct sheet {
    struct list list;
    struct order order;
    unsigned sortable; /* a bit for each column that this report has a use for */
    char filter[INPUT_SIZE];
};

/* What holds for a site until the baseline, the filter or the category changes. */
struct site_memo {
    uint64_t id;
    int64_t live_at_baseline;
    bool listed;
};

/* One list of the Objects tab. */
struct object_place {
    enum {
        OBJECTS_HOLDERS,
        OBJECTS_ALL, /* this and the rest list types */
        OBJECTS_LOST,
        OBJECTS_HELD,
    } kind;
    const char *holder; /* the path, with OBJECTS_HELD */
};

/* What Enter would open. Drawing sets it, so it is always what the user sees selected. */
struct selection {
    const char *category; /* in the shown report */
    const struct site *site;
    struct object_place objects;
    uint64_t process; /* a process_id */
};

struct view {
    struct live_view_callbacks callbacks;
    struct look look;

    /* Each report holds a reference. `whole` falls behind `latest` while paused. */
    struct report *latest, *whole, *whole_baseline;
    struct table baseline_processes; /* those of `whole_baseline`, by process_id */
    /* The part of those that is on the screen: the family if there is one, or else a process. */
    struct report *shown, *baseline;
    uint64_t process;                /* the process_id of the one stepped down to, or 0 */
    bool process_is_gone;            /* from `whole`, so that `shown` is the last known of it */
    struct report *objects_baseline; /* the first from the baseline on that has objects */
    struct table baseline_sites;     /* by id; filled when first needed */
    VEC(char *) steps;               /* of attaching */
    int64_t opened_ms;
    bool paused, ended, quitting;
    bool has_own_baseline; /* the user has set it */
    bool measures_malloc;  /* in the peak, change and trend columns; otherwise resident bytes */

    enum tab tab;
    bool helping, in_stack;
    struct selection selection;
    int page_rows;

    struct sheet processes, categories, sites;
    char *site_category;     /* NULL: all of them */
    char *parts_category;    /* whose files or threads stand in for the categories; or NULL */
    struct site_memo *memos; /* one for each site; a count of 0 has them made afresh */
    size_t memo_count;
    uint64_t stack_site_id;
    struct object_place objects; /* it owns the path */
    struct scroller parts, outside, stack, findings, help, heaps, cgroup, jit, holders, types;

    /* The heat map is built once for each walk and size. `grid_report` keeps its pages alive. */
    struct heat_grid grid;
    struct report *grid_report;
    const struct heap_summary *grid_heap;
    size_t grid_room;

    enum prompt prompt;
    char path[INPUT_SIZE];
    bool path_is_suggested; /* so that typing replaces it */
    char note[sizeof(struct error) + INPUT_SIZE];
    bool note_is_bad;
    int64_t note_until_ms;
};

/* view.c */
void view_release(struct view *view);
/* Takes over the caller's reference. */
void view_receive(struct view *view, struct report *report);
void view_set_paused(struct view *view, bool paused);
void view_set_baseline(struct view *view);
/* That of `whole`, for saving. The caller releases it. */
struct report *view_whole_baseline(const struct view *view);
/* The key that opens a tab that it has. */
int view_tab_key(const struct view *view, enum tab tab);
/* Steps down to a process, or with 0 back to the family. */
void view_open_process(struct view *view, uint64_t process);
bool view_has_tab(const struct view *view, enum tab tab);
bool view_lists_parts(const struct view *view);
bool view_lists_types(const struct view *view);
void view_open_objects(struct view *view, struct object_place place);
struct scroller *view_objects_scroller(struct view *view);
/* The sheet on the screen, or NULL. */
struct sheet *view_sheet(struct view *view);
/* Shown in place of the keys for a few seconds; a bad one until the next key. */
__attribute__((format(printf, 3, 4))) void view_note(struct view *view, bool bad,
                                                     const char *format, ...);
void view_draw(struct view *view, int width, int height);

/* keys.c. `key` is what input_take gives. The view has been drawn since it last changed.
 */
void view_press(struct view *view, int key);

/* sheet.c */
enum figure_kind {
    FIGURE_BYTES,
    FIGURE_COUNT,
    FIGURE_CHANGE,
    FIGURE_AGE,
};

struct column {
    const char *title;
    enum figure_kind kind;
    int needs_width; /* of the screen; the column that is sorted by shows regardless */
};

struct columns {
    const struct column *items;
    int count, sort, screen_width;
    unsigned absent;
    bool reversed;
};

/* The sheet's columns for this report. If the one that it is sorted by is absent, the first is. */
struct columns sheet_columns(struct sheet *sheet, const struct column *items, int count,
                             unsigned absent, int width);
int columns_width(const struct columns *columns);
void columns_draw_titles(struct pen *pen, const struct columns *columns);
/* `figures` has one for every column, shown or not, and `estimates` a bit. */
void columns_draw_figures(struct pen *pen, const struct columns *columns, const int64_t *figures,
                          unsigned estimates);
/* Unknown figures go last in either direction. */
int64_t sheet_key(const struct sheet *sheet, int64_t figure);
/* The pen for the row at `position`, after its margin. */
struct pen row_pen(struct area *area, const struct scroller *scroller, size_t position);

/* Each draws one part of the screen, and takes the rows it uses from the area. */
void draw_progress(const struct view *view, struct area *area);
void draw_header(const struct view *view, struct area *area);
void draw_footer(struct view *view, struct area *area);
void draw_processes(struct view *view, struct area *area);
void draw_categories(struct view *view, struct area *area);
void draw_sites(struct view *view, struct area *area);
void draw_stack(struct view *view, struct area *area);
void draw_findings(struct view *view, struct area *area);
void draw_heap(struct view *view, struct area *area);
void draw_unknown_regions(struct view *view, struct area *area);
void draw_headroom(const struct report *report, struct area *area);
void draw_cgroup(struct view *view, struct area *area);
void draw_jit(struct view *view, struct area *area);
void draw_row_parts(struct view *view, struct area *area);
void draw_outside(struct view *view, struct area *area);
void draw_objects(struct view *view, struct area *area);
void draw_help(struct view *view, struct area *area);

/* processes.c */
/* Past the folder of its first word. A title such as "php-fpm: pool /www" stays whole. */
const char *short_command(const char *command);
/* The same in every report of a run, and never 0. */
uint64_t process_id(const struct report *process);

/* stack.c */
/* Its function in about `most` columns. */
struct frame_text brief_frame_text(const struct frame *frame, int most);
/* "file.c:12", or else its module. */
struct frame_text frame_place(const struct frame *frame);

/* row_parts.c */
/* Whether it opens into files or threads, and only then into its sites. */
bool category_has_parts(const struct report *report, const char *category);

/* findings.c */
struct size_text finding_badge(const struct finding *finding);
/* NULL if no finding is about the site. */
const struct finding *finding_of_site(const struct report *report, const struct site *site);
/* "12 table_full, 3 ring_full", for the caller to free. */
char *losses_text(const struct report *report);
