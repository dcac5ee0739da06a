/* The heat map as a picture: for each heap a title, its figures, the cells and a legend. */
#include "nmtbpf/output/heatmap.h"

#include "font.h"
#include "grid.h"
#include "nmtbpf/base/text.h"

#include <inttypes.h>
#include <png.h>

#define ZOOM 2
#define CHARACTER_WIDTH (FONT_WIDTH * ZOOM)
#define LINE_HEIGHT ((FONT_HEIGHT + 3) * ZOOM)
#define MARGIN 20
#define MAP_LEFT (MARGIN + (HEAT_ROW_LABEL_WIDTH + 1) * CHARACTER_WIDTH)
#define MAP_WIDTH 1024
#define MAP_HEIGHT 512
#define WIDTH (MAP_LEFT + MAP_WIDTH + MARGIN)
#define SMALLEST_CELL 4
#define LARGEST_CELL 16
#define MOST_HEAPS 16
#define MOST_VERDICTS 4

enum ink {
    /* The heats come first. */
    INK_PAPER = HEAT_COUNT,
    INK_TEXT,
    INK_FAINT,
    INK_COUNT,
};

/* Grows downwards as it is drawn on. */
struct picture {
    VEC(uint8_t) pixels;
    int y; /* of the next thing to draw */
};

static void extend(struct picture *picture, int height)
{
    size_t size = (size_t)height * WIDTH;

    if (size <= picture->pixels.count)
        return;
    vec_reserve(&picture->pixels, size);
    memset(picture->pixels.items + picture->pixels.count, INK_PAPER, size - picture->pixels.count);
    picture->pixels.count = size;
}

static void fill(struct picture *picture, int x, int y, int width, int height, int ink)
{
    extend(picture, y + height);
    for (int row = y; row < y + height && x + width <= WIDTH; row++)
        memset(picture->pixels.items + (size_t)row * WIDTH + x, ink, (size_t)width);
}

static void draw_text(struct picture *picture, int left, int top, const char *text, int ink)
{
    for (; *text && left < WIDTH; text++, left += CHARACTER_WIDTH) {
        for (int y = 0; y < FONT_HEIGHT; y++) {
            for (int x = 0; x < FONT_WIDTH; x++) {
                if (font_pixel(*text, x, y))
                    fill(picture, left + x * ZOOM, top + y * ZOOM, ZOOM, ZOOM, ink);
            }
        }
    }
}

/* Wraps at spaces, and gives up after a few lines. */
static void draw_paragraph(struct picture *picture, const char *text, int ink)
{
    char line[(WIDTH - 2 * MARGIN) / CHARACTER_WIDTH + 1];

    for (int count = 0; *text && count < 4; count++) {
        size_t length = strnlen(text, sizeof(line) - 1);
        const char *space = text[length] ? memrchr(text, ' ', length) : NULL;

        if (space)
            length = (size_t)(space - text) + 1;
        snprintf(line, sizeof(line), "%.*s", (int)length, text);
        draw_text(picture, MARGIN, picture->y, line, ink);
        picture->y += LINE_HEIGHT;
        text += length;
    }
}

static void draw_cell(struct picture *picture, int x, int y, int size, const struct heat_cell *cell)
{
    int side = size > SMALLEST_CELL ? size - 1 : size, dot = MAX(size / 6, 1);
    int middle = (side - dot) / 2;

    if (cell->heat == HEAT_ABSENT) {
        fill(picture, x + middle, y + middle, dot, dot, cell->heat);
    } else if (cell->heat == HEAT_ABSENT_USED) {
        fill(picture, x, y + middle, size - 1, dot, cell->heat);
    } else if (cell->heat == HEAT_SKIPPED) {
        for (int i = 0; i + dot <= side; i++)
            fill(picture, x + i, y + side - dot - i, dot, dot, cell->heat);
    } else if (cell->thin) {
        fill(picture, x + size / 4, y + size / 4, size / 2, size / 2, cell->heat);
    } else {
        fill(picture, x, y, side, side, cell->heat);
    }
}

static void draw_map(struct picture *picture, const struct heat_grid *grid)
{
    int size = LARGEST_CELL;

    while ((size_t)(MAP_WIDTH / size) * (MAP_HEIGHT / size) < grid->cells.count)
        size /= 2;
    size_t width = MAP_WIDTH / size, label_every = width * (2 * LARGEST_CELL / size);

    for (size_t i = 0; i < grid->cells.count; i++) {
        int y = picture->y + (int)(i / width) * size;

        if (i % label_every == 0)
            draw_text(picture, MARGIN, y, heat_row_label(grid, i, label_every).text, INK_FAINT);
        draw_cell(picture, MAP_LEFT + (int)(i % width) * size, y, size, &grid->cells.items[i]);
    }
    picture->y += (int)howmany(grid->cells.count, width) * size + LINE_HEIGHT;
}

static void draw_legend(struct picture *picture, const struct heat_grid *grid)
{
    struct heat_legend legend = heat_legend_of(grid);
    int x = MARGIN;

    for (size_t i = 0; i < legend.count; i++) {
        const char *text = legend.entries[i].text.text;
        int width = ((int)strlen(text) + 2) * CHARACTER_WIDTH;

        if (x + width > WIDTH - MARGIN) {
            x = MARGIN;
            picture->y += LINE_HEIGHT;
        }
        draw_cell(picture, x, picture->y, LARGEST_CELL, &legend.entries[i].sample);
        draw_text(picture, x + 2 * CHARACTER_WIDTH, picture->y, text, INK_TEXT);
        x += width + 2 * CHARACTER_WIDTH;
    }
    picture->y += LINE_HEIGHT;
    draw_paragraph(picture, heat_scale_text(grid).text, INK_FAINT);
}

static struct size_text known_size(int64_t bytes)
{
    return bytes == FIGURE_UNKNOWN ? (struct size_text){"unknown"} : size_text(bytes);
}

static void draw_heap(struct picture *picture, const struct heap_summary *heap)
{
    AUTO_FREE char *title =
        mem_printf("%s%s: used %s, free %s, resident %s, reclaimable %s", heap->name,
                   heap->partial ? " (partial)" : "", known_size(heap->used_bytes).text,
                   known_size(heap->free_bytes).text, known_size(heap->resident_bytes).text,
                   known_size(heap->reclaimable_bytes).text);
    struct heat_grid grid;

    picture->y += LINE_HEIGHT / 2;
    draw_paragraph(picture, title, INK_TEXT);
    if (heap->note)
        draw_paragraph(picture, heap->note, INK_FAINT);
    picture->y += LINE_HEIGHT / 3;
    heat_grid_build(&grid, heap, (MAP_WIDTH / SMALLEST_CELL) * (MAP_HEIGHT / SMALLEST_CELL));
    draw_map(picture, &grid);
    draw_legend(picture, &grid);
    heat_grid_release(&grid);
}

static void draw_title(struct picture *picture, const struct report *report)
{
    const struct report_target *target = &report->target;
    size_t verdicts = 0;

    if (target->pid > 0 && target->program) {
        AUTO_FREE char *title =
            mem_printf("Page occupancy of %s, pid %" PRId64, target->program, target->pid);

        draw_paragraph(picture, title, INK_TEXT);
    } else {
        draw_paragraph(picture, "Page occupancy", INK_TEXT);
    }
    vec_for_each (finding, &report->findings) {
        if (finding->kind != FINDING_LEAK && verdicts++ < MOST_VERDICTS)
            draw_paragraph(picture, finding->text, INK_TEXT);
    }
}

static int encode(FILE *stream, const struct picture *picture, struct error *err)
{
    uint32_t colours[INK_COUNT] = {
        [INK_PAPER] = 0x12141a, [INK_TEXT] = 0xe6e8ee, [INK_FAINT] = 0x9aa1b0};
    uint8_t palette[INK_COUNT][3];
    png_image image = {
        .version = PNG_IMAGE_VERSION,
        .width = WIDTH,
        .height = (png_uint_32)(picture->pixels.count / WIDTH),
        .format = PNG_FORMAT_RGB_COLORMAP,
        .colormap_entries = INK_COUNT,
    };

    for (int ink = 0; ink < INK_COUNT; ink++) {
        uint32_t rgb = ink < HEAT_COUNT ? heat_looks[ink].rgb : colours[ink];

        for (int channel = 0; channel < 3; channel++)
            palette[ink][channel] = (uint8_t)(rgb >> (16 - 8 * channel));
    }
    if (!png_image_write_to_stdio(&image, stream, 0, picture->pixels.items, 0, palette))
        return fail(err, -EIO, "cannot write the picture: %s", image.message);
    return 0;
}

int heatmap_write_png(FILE *stream, const void *context, struct error *err)
{
    const struct report *report = context;
    struct picture picture = {.y = MARGIN};
    size_t mapped = 0;

    draw_title(&picture, report);
    for (size_t i = 0; i < report->heap_count; i++) {
        if (heap_page_count(&report->heaps[i]) && mapped++ < MOST_HEAPS)
            draw_heap(&picture, &report->heaps[i]);
    }
    if (mapped > MOST_HEAPS) {
        AUTO_FREE char *more = mem_printf("%zu more heaps are not shown.", mapped - MOST_HEAPS);

        draw_paragraph(&picture, more, INK_TEXT);
    }
    extend(&picture, picture.y + MARGIN / 2);
    int rc = mapped ? encode(stream, &picture, err)
                    : fail(err, -ENODATA, "the report holds no heap pages to draw");

    vec_free(&picture.pixels);
    return rc;
}
