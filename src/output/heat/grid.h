/* A heap's pages gathered into as many cells as a picture has room for. */
#pragma once

#include "nmtbpf/model/heap_summary.h"

/* In the order of the legend. */
enum heat {
    HEAT_FREE, /* resident, and wholly free */
    HEAT_QUARTER,
    HEAT_HALF,
    HEAT_THREE_QUARTERS,
    HEAT_FULL,
    HEAT_ABSENT,      /* free, and not resident */
    HEAT_ABSENT_USED, /* in a block, but never touched or swapped out */
    HEAT_SKIPPED,     /* a long run of HEAT_ABSENT in a single cell */
    HEAT_COUNT,
};

/* Colours darken as pages fill, so their order survives any colour blindness; what is not resident
 * differs by shape. */
struct heat_look {
    const char *label;
    const char *utf8, *ascii; /* marks that need no colour */
    uint32_t rgb;
    short xterm; /* the nearest of 256 colours */
};

extern const struct heat_look heat_looks[HEAT_COUNT];

struct heat_cell {
    enum heat heat; /* of the mean over its resident pages, if it has any */
    bool thin;      /* some of its pages are resident, but under half */
    uint64_t address;
    const struct heap_region *region;
};

struct heat_grid {
    VEC(struct heat_cell) cells;
    size_t pages_per_cell;
    int64_t bytes[HEAT_COUNT]; /* by the heat of each page, whatever cell it is in */
    bool has_thin;
};

/* Regions follow one another. `max_cells` is at least 1. */
void heat_grid_build(struct heat_grid *grid, const struct heap_summary *heap, size_t max_cells);
void heat_grid_release(struct heat_grid *grid);

/* One column of a terminal. With `solid`, colour alone tells how full a cell is. */
const char *heat_mark(const struct heat_cell *cell, bool utf8, bool solid);

struct heat_text {
    char text[96];
};

/* What to write beside the row of `width` cells that starts at cell `first`: the region's label
 * where that changes, and otherwise the address. */
struct heat_text heat_row_label(const struct heat_grid *grid, size_t first, size_t width);
#define HEAT_ROW_LABEL_WIDTH 14

struct heat_legend {
    struct {
        struct heat_cell sample;
        struct heat_text text;
    } entries[HEAT_COUNT + 1];
    size_t count;
};

struct heat_legend heat_legend_of(const struct heat_grid *grid);
/* "One cell is 16.0 KB, the mean of 4 pages". */
struct heat_text heat_scale_text(const struct heat_grid *grid);
