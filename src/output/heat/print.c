/* The heat map as lines of text. */
#include "nmtbpf/output/heatmap.h"

#include "../environment.h"
#include "grid.h"

#include <sys/ioctl.h>

#define MOST_ROWS 16
#define MOST_CELLS_IN_A_ROW 128
#define INDENT "  "
#define RESET "\033[0m"

struct heatmap_style heatmap_style_for(FILE *stream)
{
    const char *terminal = getenv("TERM");
    struct winsize size = {0};
    bool is_terminal = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0;

    return (struct heatmap_style){
        .columns = is_terminal && size.ws_col ? size.ws_col : 80,
        .colour = is_terminal && environment_allows_colour() && terminal &&
                  strcmp(terminal, "dumb") != 0 && !starts_with(terminal, "vt"),
        .utf8 = environment_utf8_locale() != NULL,
    };
}

static void print_cells(FILE *stream, const struct heat_cell *cells, size_t count,
                        struct heatmap_style style)
{
    for (size_t i = 0; i < count; i++) {
        if (style.colour && (i == 0 || cells[i].heat != cells[i - 1].heat))
            fprintf(stream, "\033[38;5;%dm", heat_looks[cells[i].heat].xterm);
        fputs(heat_mark(&cells[i], style.utf8, style.colour), stream);
    }
    if (style.colour)
        fputs(RESET, stream);
}

static void print_legend(FILE *stream, const struct heat_grid *grid, struct heatmap_style style)
{
    struct heat_legend legend = heat_legend_of(grid);
    int used = 0;

    fprintf(stream, INDENT "%s.\n", heat_scale_text(grid).text);
    for (size_t i = 0; i < legend.count; i++) {
        int width = (int)strlen(INDENT "# ") + (int)strlen(legend.entries[i].text.text);

        if (used && used + width > style.columns) {
            fputc('\n', stream);
            used = 0;
        }
        fputs(INDENT, stream);
        print_cells(stream, &legend.entries[i].sample, 1, style);
        fprintf(stream, " %s", legend.entries[i].text.text);
        used += width;
    }
    fputc('\n', stream);
}

void heatmap_print(FILE *stream, const struct heap_summary *heap, struct heatmap_style style)
{
    int room = style.columns - HEAT_ROW_LABEL_WIDTH - (int)strlen(INDENT);
    size_t width = (size_t)MIN(MAX(room / 8 * 8, 8), MOST_CELLS_IN_A_ROW);
    struct heat_grid grid;

    heat_grid_build(&grid, heap, width * MOST_ROWS);
    for (size_t first = 0; first < grid.cells.count; first += width) {
        fprintf(stream, " %*s ", HEAT_ROW_LABEL_WIDTH, heat_row_label(&grid, first, width).text);
        print_cells(stream, grid.cells.items + first, MIN(width, grid.cells.count - first), style);
        fputc('\n', stream);
    }
    if (grid.cells.count)
        print_legend(stream, &grid, style);
    heat_grid_release(&grid);
}
