/* A scrolling list with a cursor. Only the rows on the screen are ever put in order. */
#pragma once

#include "nmtbpf/base/vec.h"

struct row {
    int64_t key; /* the largest comes first */
    uint64_t id; /* unique, and the same from one report to the next */
    size_t index;
};

struct scroller {
    size_t cursor, first;
    int64_t step; /* asked for by keys, and not yet taken */
};

/* Takes the step, then brings the cursor into a window of `height` among `count` rows. */
void scroller_settle(struct scroller *scroller, size_t count, size_t height);

struct list {
    VEC(struct row) rows;
    struct scroller scroller;
    uint64_t selected_id;
};

/* Call it after filling `rows`. A cursor that has left the top stays with its row as the order
 * changes. Puts the rows from scroller.first in their places, and returns the end of those. */
size_t list_arrange(struct list *list, size_t height);
