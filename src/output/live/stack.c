/* One site: its figures and its whole stack. */
#include "../type_names.h"
#include "view.h"

#include <inttypes.h>

#define DETAIL_ROWS 3

static const struct site *find_site(const struct report *report, uint64_t id)
{
    vec_for_each (site, &report->sites) {
        if (site->id == id)
            return site;
    }
    return NULL;
}

static void draw_figures(struct area *area, const struct site *site, bool estimated)
{
    struct pen pen = area_take_top(area);

    pen.x++;
    pen_text(&pen, STYLE_STRONG, marked_bytes(site->live_bytes, estimated).text);
    if (site->live_margin_bytes > 0)
        pen_printf(&pen, STYLE_PLAIN, " +/-%s", size_text(site->live_margin_bytes).text);
    pen_text(&pen, STYLE_STRONG, " live");
    pen_printf(
        &pen, STYLE_PLAIN, " in %s %s%s, %s resident",
        marked_count(site->live_count, estimated, false).text,
        site_kinds[site->kind].words ?: "allocation", site->live_count == 1 ? "" : "s",
        marked_bytes(site->resident_bytes, estimated || site->resident_margin_bytes > 0).text);
    if (!estimated && site->resident_margin_bytes > 0)
        pen_printf(&pen, STYLE_PLAIN, " +/-%s", size_text(site->resident_margin_bytes).text);
    pen = area_take_top(area);
    pen_printf(&pen, STYLE_PLAIN, " %s allocated by %s call%s",
               marked_bytes(site->allocated_bytes, estimated).text,
               marked_count(site->allocated_count, estimated, false).text,
               site->allocated_count == 1 ? "" : "s");
    if (site->live_count > 0 && site->mean_age_ms != FIGURE_UNKNOWN)
        pen_printf(&pen, STYLE_PLAIN, "; what is live is %s old on average",
                   duration_text(site->mean_age_ms).text);
}

static void draw_spread(struct area *area, const struct site *site, bool estimated)
{
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_PLAIN, " Seen in %s process%s",
               count_figure(site->process_count, false).text, site->process_count == 1 ? "" : "es");
    if (site->ended_bytes > 0)
        pen_printf(&pen, STYLE_PLAIN, "; those that have ended held %s more",
                   marked_bytes(site->ended_bytes, estimated).text);
}

struct frame_text brief_frame_text(const struct frame *frame, int most)
{
    struct frame brief = *frame;
    AUTO_FREE char *name =
        frame->function ? function_name_shorten(frame->function, (size_t)MAX(most, 0)) : NULL;

    brief.function = name;
    return frame_text(&brief);
}

struct frame_text frame_place(const struct frame *frame)
{
    struct frame_text place;

    snprintf(place.text, sizeof(place.text), frame->file && frame->line ? "%.200s:%" PRIu32 : "%.200s",
             frame->file ? basename(frame->file) : frame->module ?: "", frame->line);
    return place;
}

static void draw_frame(struct pen *pen, const struct frame *frame, size_t index, size_t lead)
{
    enum style style = index < lead ? STYLE_FAINT : index == lead ? STYLE_STRONG : STYLE_PLAIN;
    struct frame_text place = frame_place(frame);
    const char *remark = frame->inlined ? " (inlined)" : "";
    int place_width = MIN(text_columns(pen->look, place.text), pen->end / 3) + 1;
    struct pen name = *pen;

    name.end -= place_width + 1;
    pen_printf(&name, STYLE_FAINT, "%3zu", index);
    pen_text(&name, STYLE_WARNING, index == lead ? " * " : "   ");
    pen_text(&name, style, brief_frame_text(frame, name.end - name.x - (int)strlen(remark)).text);
    pen_text(&name, STYLE_FAINT, remark);
    pen->x = pen->end - place_width;
    pen_path(pen, STYLE_LABEL, place.text);
}

/* What a row has no room for. */
static void draw_detail(struct area *area, const struct frame *frame)
{
    struct pen pen = area_take_bottom(area);

    pen_printf(&pen, STYLE_LABEL, " %s%s0x%" PRIx64, frame->module ? frame->module : "",
               frame->module ? "+" : "", frame->offset);
    if (frame->file) {
        AUTO_FREE char *path =
            mem_printf(frame->line ? "%s:%" PRIu32 : "%s", frame->file, frame->line);

        pen.x += 2;
        pen_path(&pen, STYLE_PLAIN, path);
    }
    if (frame->function && text_columns(area->look, frame->function) > area->width / 2) {
        AUTO_FREE char *name = function_name_shorten(
            frame->function, (size_t)area_height(area) * (size_t)(area->width - 10));

        area_paragraph(area, STYLE_PLAIN, name, area_height(area));
    }
}

void draw_stack(struct view *view, struct area *area)
{
    const struct site *site = find_site(view->shown, view->stack_site_id);

    if (!site) {
        area_paragraph(area, STYLE_FAINT, "This site holds nothing any more. Esc goes back.", 2);
        return;
    }
    size_t lead = site_responsible_frame(site);

    draw_figures(area, site, site_is_estimated(view->shown, site));
    if (report_is_family(view->shown))
        draw_spread(area, site, site_is_estimated(view->shown, site));
    struct pen pen = area_take_top(area);
    struct area detail = *area;

    pen_printf(&pen, STYLE_HEADING, " STACK IN %s: %s", site->category,
               stack_states[site->stack].words ?: "innermost first; * is responsible");
    pen_finish(&pen, STYLE_HEADING);
    area->bottom -= area_height(area) > 3 * DETAIL_ROWS ? DETAIL_ROWS : 1;
    detail.top = MAX(area->bottom, area->top);
    scroller_settle(&view->stack, site->frame_count, (size_t)area_height(area));
    for (size_t i = view->stack.first; i < site->frame_count && area_height(area); i++) {
        pen = row_pen(area, &view->stack, i);
        draw_frame(&pen, site->frames[i], i, lead);
    }
    if (site->frame_count)
        draw_detail(&detail, site->frames[view->stack.cursor]);
}
