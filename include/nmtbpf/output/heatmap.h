/* How full each page of a heap is, as a picture. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdbool.h>
#include <stdio.h>

struct heap_summary;

struct heatmap_style {
    int columns;
    bool colour, utf8;
};

/* What suits `stream`, going by the terminal, the locale and NO_COLOR. */
struct heatmap_style heatmap_style_for(FILE *stream);

/* Prints one heap's map, with its scale and legend, in at most a screenful. */
void heatmap_print(FILE *stream, const struct heap_summary *heap, struct heatmap_style style);

/* An output_writer (file.h) for a `const struct report *`: all of its heaps in one picture. */
int heatmap_write_png(FILE *stream, const void *report, struct error *err);
