/* The holders of the last inspection, each of which opens into its types. */
#include "../type_names.h"
#include "../wording.h"
#include "nmtbpf/analysis/object_diff.h"
#include "view.h"

#define FIGURE_WIDTH 10
#define CHANGE_WIDTH 11
#define COUNT_NEEDS_WIDTH 60
#define CHANGE_NEEDS_WIDTH 76
#define MOST_DETAIL_ROWS 2 /* of each kind */
#define MAKER_WORDS_WIDTH 44
#define DETAILS_NEED_HEIGHT 9

struct line {
    const char *name, *remark; /* the latter may be NULL */
    struct object_amount amount;
    int64_t change_bytes;
    struct object_place opens;
    const struct object_type *type; /* NULL among the holders */
};

struct listing {
    const char *title;
    VEC(struct line) lines;
};

static const struct object_change *find_change(const struct object_changes *changes,
                                               const char *name)
{
    static const struct object_change unknown = {.change_bytes = FIGURE_UNKNOWN};

    vec_for_each (change, changes) {
        if (strcmp(change->name, name) == 0)
            return change;
    }
    return &unknown;
}

static void list_holders(struct listing *listing, const struct object_diff *diff)
{
    const struct object_summary *objects = diff->after;
    const struct unreachable_objects *lost = &objects->unreachable;

    listing->title = "HOLDER";
    vec_push(&listing->lines, (struct line){"(all blocks, by type)",
                                            NULL,
                                            {objects->count, objects->bytes},
                                            figure_subtract(objects->bytes, diff->before->bytes),
                                            {OBJECTS_ALL, NULL},
                                            NULL});
    if (lost->count > 0)
        vec_push(&listing->lines,
                 (struct line){"(lost: no pointer leads there)",
                               NULL,
                               {lost->count, lost->bytes},
                               figure_subtract(lost->bytes, diff->before->unreachable.bytes),
                               {OBJECTS_LOST, NULL},
                               NULL});
    for (size_t i = 0; i < objects->holder_count; i++) {
        const struct object_holder *holder = &objects->holders[i];

        vec_push(&listing->lines,
                 (struct line){holder->path,
                               holder->types.count ? holder->types.items->name : NULL,
                               {holder->count, holder->bytes},
                               find_change(&diff->holders, holder->path)->change_bytes,
                               {OBJECTS_HELD, holder->path},
                               NULL});
    }
}

static void list_types(struct listing *listing, const struct object_types *types,
                       const struct object_changes *changes, const char *remark)
{
    vec_for_each (type, types)
        vec_push(&listing->lines, (struct line){type->name,
                                                remark ?: type->hint,
                                                {type->count, type->bytes},
                                                find_change(changes, type->name)->change_bytes,
                                                .type = type});
}

static struct listing list_place(struct object_place place, const struct object_diff *diff)
{
    const struct object_summary *objects = diff->after;
    const struct unreachable_objects *lost = &objects->unreachable;
    struct listing listing = {.title = place.holder};

    if (place.kind == OBJECTS_HOLDERS) {
        list_holders(&listing, diff);
    } else if (place.kind == OBJECTS_ALL) {
        listing.title = "TYPE";
        list_types(&listing, &objects->types, &diff->types, NULL);
    } else if (place.kind == OBJECTS_LOST) {
        listing.title = "LOST";
        if (lost->root_count != lost->count)
            list_types(&listing, &lost->roots, &(struct object_changes){0},
                       "and all that it holds");
        list_types(&listing, &lost->types, &diff->lost, NULL);
    }
    for (size_t i = 0; place.holder && i < objects->holder_count; i++) {
        if (strcmp(objects->holders[i].path, place.holder) == 0)
            list_types(&listing, &objects->holders[i].types,
                       &find_change(&diff->holders, place.holder)->types, NULL);
    }
    return listing;
}

static void draw_name(struct pen *pen, enum style style, const char *name)
{
    AUTO_FREE char *shown = type_name_shorten(name, (size_t)MAX(pen->end - pen->x - 2, 0));

    pen_printf(pen, style, "  %s", shown);
}

static void draw_line(struct pen *pen, const struct line *line)
{
    int64_t change = line->change_bytes;

    pen_right(pen, STYLE_PLAIN, FIGURE_WIDTH, bytes_figure(line->amount.bytes, false).text);
    if (pen->end >= COUNT_NEEDS_WIDTH)
        pen_right(pen, STYLE_PLAIN, FIGURE_WIDTH + 1, count_figure(line->amount.count, false).text);
    if (pen->end >= CHANGE_NEEDS_WIDTH)
        pen_right(pen, change > 0 ? STYLE_GROWTH : STYLE_FAINT, CHANGE_WIDTH,
                  change_figure(change, false).text);
    draw_name(pen, line->opens.kind == OBJECTS_LOST ? STYLE_ALERT : STYLE_STRONG, line->name);
    if (line->remark && pen->end - pen->x > FIGURE_WIDTH) {
        AUTO_FREE char *remark =
            type_name_shorten(line->remark, (size_t)(pen->end - pen->x) - strlen(" ()"));

        pen_printf(pen, STYLE_FAINT, " (%s)", remark);
    }
}

static void draw_titles(struct area *area, const char *title)
{
    struct pen pen = area_take_top(area);

    pen_right(&pen, STYLE_HEADING, FIGURE_WIDTH + 1, "SIZE");
    if (area->width >= COUNT_NEEDS_WIDTH)
        pen_right(&pen, STYLE_HEADING, FIGURE_WIDTH + 1, "BLOCKS");
    if (area->width >= CHANGE_NEEDS_WIDTH)
        pen_right(&pen, STYLE_HEADING, CHANGE_WIDTH, "CHANGE");
    draw_name(&pen, STYLE_HEADING, title);
    pen_finish(&pen, STYLE_HEADING);
}

/* Always as many rows, so that the list keeps its height while the cursor moves. */
static void draw_details(struct area *area, const struct report *report,
                         const struct object_type *type)
{
    const struct frame *maker = object_type_maker(report, type);
    struct pen pen = area_take_bottom(area);
    struct arena arena = {0};
    const char *chain = "";

    if (maker)
        pen_printf(&pen, STYLE_LABEL, " Likely made by %s (inferred); Enter opens it.",
                   brief_frame_text(maker, pen.end - MAKER_WORDS_WIDTH).text);
    for (size_t i = 0; i < type->preview_count; i++)
        pen_printf(&pen, STYLE_PLAIN, " \"%s\"", type->previews[i]);
    for (size_t i = 0; i < type->chain_length; i++) {
        AUTO_FREE char *link = type_name_shorten(type->chain[i], (size_t)area->width / 2);

        chain = arena_printf(&arena, "%s%s%s", chain, i ? " > " : "Via ", link);
    }

    struct area rows = area_split_bottom(area, MOST_DETAIL_ROWS);

    area_paragraph(&rows, STYLE_FAINT, chain, MOST_DETAIL_ROWS);
    arena_release(&arena);
}

/* The selected holder, whose row may lack the end of its path. */
static void draw_holder(struct area *area, const struct line *line)
{
    struct area rows = area_split_bottom(area, MOST_DETAIL_ROWS);
    size_t room = (size_t)area->width;

    if (!line->opens.holder)
        return;

    AUTO_FREE char *path = type_name_shorten(line->name, room),
                   *type = type_name_shorten(line->remark ?: "", room / 2);
    AUTO_FREE char *text = mem_printf("%s%s%s", path, *type ? ", largest type: " : "", type);

    area_paragraph(&rows, STYLE_PLAIN, text, MOST_DETAIL_ROWS);
}

static void draw_shares(struct area *area, const struct report *report)
{
    const struct object_summary *objects = report->objects;
    struct pen pen = area_take_bottom(area);

    pen_printf(&pen, STYLE_FAINT, " %s of the bytes have a type, and %s a holder%s",
               share_text(objects->typed_bytes, objects->bytes).text,
               share_text(objects->held_bytes, objects->bytes).text,
               inspection_age_text(report).text);
}

static void select_line(struct view *view, const struct line *line)
{
    const struct report *report = view->shown;

    view->selection.objects = line->opens;
    if (line->type && object_type_maker(report, line->type))
        view->selection.site = &report->sites.items[line->type->maker];
}

void draw_objects(struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    struct scroller *scroller = view_objects_scroller(view);
    struct object_diff diff;

    object_diff_init(&diff, view->objects_baseline->objects, report->objects);

    struct listing listing = list_place(view->objects, &diff);

    draw_titles(area, listing.title);
    scroller_settle(scroller, listing.lines.count, (size_t)area_height(area));
    if (listing.lines.count)
        select_line(view, &listing.lines.items[scroller->cursor]);
    if (view->objects.kind == OBJECTS_HOLDERS)
        draw_shares(area, report);
    if (!listing.lines.count)
        area_paragraph(area, STYLE_FAINT, "The last inspection found none.", 1);
    else if (area_height(area) >= DETAILS_NEED_HEIGHT && view->objects.kind == OBJECTS_HOLDERS)
        draw_holder(area, &listing.lines.items[scroller->cursor]);
    else if (area_height(area) >= DETAILS_NEED_HEIGHT)
        draw_details(area, report, listing.lines.items[scroller->cursor].type);
    scroller_settle(scroller, listing.lines.count, (size_t)area_height(area));
    for (size_t i = scroller->first; i < listing.lines.count && area_height(area); i++) {
        struct pen pen = row_pen(area, scroller, i);

        draw_line(&pen, &listing.lines.items[i]);
    }
    vec_free(&listing.lines);
    object_diff_release(&diff);
}
