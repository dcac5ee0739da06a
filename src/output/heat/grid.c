/* Pages are numbered through all of a heap's regions. Where most were never touched, long runs of
 * those are skipped, so that the few megabytes in use of a 64 GB segment fill the picture. */
#include "grid.h"

#include "nmtbpf/base/text.h"

#include <inttypes.h>

/* Pages are looked at in groups, which bounds the number of extents. */
#define GROUP_PAGES 16
#define SHORTEST_SKIP_CELLS 4

const struct heat_look heat_looks[HEAT_COUNT] = {
    [HEAT_FREE] = {"resident, free", "○", "o", 0xf7f56a, 227},
    [HEAT_QUARTER] = {"1-25% used", "░", ":", 0xfba238, 214},
    [HEAT_HALF] = {"26-50%", "▒", "+", 0xdd5f72, 168},
    [HEAT_THREE_QUARTERS] = {"51-75%", "▓", "%", 0x9a3aa5, 127},
    [HEAT_FULL] = {"76-100%", "█", "#", 0x35399b, 19},
    [HEAT_ABSENT] = {"not resident, free", "·", ".", 0x7b8190, 244},
    [HEAT_ABSENT_USED] = {"not resident, in use", "-", "-", 0x7b8190, 244},
    [HEAT_SKIPPED] = {"not resident, skipped", "≈", "~", 0xc9ced9, 244},
};

struct extent {
    size_t first, end;
};

struct survey {
    VEC(struct extent) touched;
    size_t page_count, touched_count;
};

/* Reads pages in order, across regions. */
struct reader {
    const struct heap_region *region;
    size_t offset;
};

static void add_extent(struct survey *survey, size_t first, size_t count)
{
    if (survey->touched.count && vec_last(&survey->touched)->end == first)
        vec_last(&survey->touched)->end += count;
    else
        vec_push(&survey->touched, (struct extent){first, first + count});
    survey->touched_count += count;
}

static void survey_region(struct survey *survey, const struct heap_region *region)
{
    static const uint8_t untouched[GROUP_PAGES];

    for (size_t at = 0; at < region->page_count; at += GROUP_PAGES) {
        size_t count = MIN(GROUP_PAGES, region->page_count - at);

        if (count < GROUP_PAGES || memcmp(region->pages + at, untouched, GROUP_PAGES) != 0)
            add_extent(survey, survey->page_count + at, count);
    }
    survey->page_count += region->page_count;
}

static enum heat heat_of_resident(uint64_t percent)
{
    return (enum heat)MIN((percent + 24) / 25, HEAT_FULL);
}

/* Moves past regions that are used up. There is a page left to read. */
static void settle(struct reader *reader)
{
    while (reader->offset >= reader->region->page_count) {
        reader->offset -= reader->region->page_count;
        reader->region++;
    }
}

static struct heat_cell cell_at(struct reader *reader, enum heat heat)
{
    settle(reader);
    return (struct heat_cell){
        .heat = heat,
        .address = reader->region->start + reader->offset * HEAP_PAGE_BYTES,
        .region = reader->region,
    };
}

static void add_untouched(struct heat_grid *grid, struct reader *reader, size_t pages,
                          enum heat heat)
{
    vec_push(&grid->cells, cell_at(reader, heat));
    grid->bytes[heat] += pages * HEAP_PAGE_BYTES;
    reader->offset += pages;
}

static void add_cell(struct heat_grid *grid, struct reader *reader, size_t pages)
{
    struct heat_cell cell = cell_at(reader, HEAT_ABSENT);
    uint64_t resident = 0, percent_sum = 0;

    for (size_t i = 0; i < pages; i++, reader->offset++) {
        settle(reader);
        uint8_t page = reader->region->pages[reader->offset];
        enum heat heat = page ? HEAT_ABSENT_USED : HEAT_ABSENT;

        if (heap_page_is_resident(page)) {
            heat = heat_of_resident(heap_page_percent(page));
            percent_sum += heap_page_percent(page);
            resident++;
        } else if (page) {
            cell.heat = HEAT_ABSENT_USED;
        }
        grid->bytes[heat] += HEAP_PAGE_BYTES;
    }
    if (resident) {
        cell.heat = heat_of_resident((percent_sum + resident - 1) / resident);
        cell.thin = resident * 2 < pages;
        grid->has_thin |= cell.thin;
    }
    vec_push(&grid->cells, cell);
}

/* Counts the cells at `scale` pages each; given a reader, also adds them to the grid. */
static size_t lay_out(struct heat_grid *grid, struct reader *reader, const struct survey *survey,
                      size_t scale, bool skip)
{
    size_t total = survey->page_count, done = 0, count = 0;

    for (size_t i = 0; i <= survey->touched.count; i++) {
        bool tail = i == survey->touched.count;
        size_t first = tail ? total : survey->touched.items[i].first / scale * scale;
        size_t end = tail ? total : MIN(roundup(survey->touched.items[i].end, scale), total);

        if (skip && first >= done + SHORTEST_SKIP_CELLS * scale) {
            if (reader)
                add_untouched(grid, reader, first - done, HEAT_SKIPPED);
            done = first;
            count++;
        }
        count += howmany(end - done, scale);
        for (; reader && done < end; done += scale) {
            if (done < first)
                add_untouched(grid, reader, MIN(scale, end - done), HEAT_ABSENT);
            else
                add_cell(grid, reader, MIN(scale, end - done));
        }
        done = end;
    }
    return count;
}

/* 1, 2, 3, 4, 6, 8, 12, 16, ... */
static size_t next_scale(size_t scale)
{
    return powerof2(scale) ? scale + (scale + 1) / 2 : scale / 3 * 4;
}

void heat_grid_build(struct heat_grid *grid, const struct heap_summary *heap, size_t max_cells)
{
    struct survey survey = {0};
    struct reader reader = {.region = heap->regions};
    size_t scale = 1;

    *grid = (struct heat_grid){0};
    for (size_t i = 0; i < heap->region_count; i++)
        survey_region(&survey, &heap->regions[i]);
    bool skip = survey.page_count > max_cells && survey.touched_count < survey.page_count / 2;

    while (scale * max_cells < survey.touched_count ||
           lay_out(grid, NULL, &survey, scale, skip) > max_cells)
        scale = next_scale(scale);
    grid->pages_per_cell = scale;
    if (survey.page_count)
        lay_out(grid, &reader, &survey, scale, skip);
    vec_free(&survey.touched);
}

void heat_grid_release(struct heat_grid *grid)
{
    vec_free(&grid->cells);
}

const char *heat_mark(const struct heat_cell *cell, bool utf8, bool solid)
{
    if (cell->thin)
        return utf8 ? "•" : ",";
    if (!utf8)
        return heat_looks[cell->heat].ascii;
    return solid && cell->heat <= HEAT_FULL ? "▇" : heat_looks[cell->heat].utf8;
}

struct heat_text heat_row_label(const struct heat_grid *grid, size_t first, size_t width)
{
    const struct heat_cell *cell = &grid->cells.items[first];
    const char *label = cell->region->label;
    const char *above = first >= width ? grid->cells.items[first - width].region->label : NULL;
    struct heat_text out;

    if (label && *label && (!above || strcmp(label, above) != 0)) {
        snprintf(out.text, HEAT_ROW_LABEL_WIDTH + 1, "%s", label);
        text_clean(out.text);
    } else {
        snprintf(out.text, sizeof(out.text), "0x%" PRIx64, cell->address);
    }
    return out;
}

struct heat_legend heat_legend_of(const struct heat_grid *grid)
{
    struct heat_legend legend = {0};

    for (enum heat heat = 0; heat < HEAT_COUNT; heat++) {
        struct heat_text *text = &legend.entries[legend.count].text;

        if (heat > HEAT_ABSENT && !grid->bytes[heat])
            continue;
        snprintf(text->text, sizeof(text->text), "%s: %s", heat_looks[heat].label,
                 size_text(grid->bytes[heat]).text);
        legend.entries[legend.count++].sample.heat = heat;
    }
    if (grid->has_thin) {
        legend.entries[legend.count].sample = (struct heat_cell){.heat = HEAT_HALF, .thin = true};
        legend.entries[legend.count++].text = (struct heat_text){"under half resident"};
    }
    return legend;
}

struct heat_text heat_scale_text(const struct heat_grid *grid)
{
    struct heat_text out = {"One cell is one 4 KB page"};

    if (grid->pages_per_cell > 1)
        snprintf(out.text, sizeof(out.text), "One cell is %s, the mean of %zu pages",
                 size_text((int64_t)grid->pages_per_cell * HEAP_PAGE_BYTES).text,
                 grid->pages_per_cell);
    return out;
}
