#include "list.h"

void scroller_settle(struct scroller *scroller, size_t count, size_t height)
{
    int64_t cursor = MIN((int64_t)scroller->cursor + scroller->step, (int64_t)count - 1);

    height = MAX(height, 1);
    scroller->cursor = (size_t)MAX(cursor, 0);
    scroller->step = 0;
    scroller->first = MIN(scroller->first, count > height ? count - height : 0);
    scroller->first = MIN(scroller->first, scroller->cursor);
    if (scroller->cursor >= scroller->first + height)
        scroller->first = scroller->cursor + 1 - height;
}

static inline bool precedes(const struct row *a, const struct row *b)
{
    return a->key != b->key ? a->key > b->key : a->id < b->id;
}

static int in_order(const void *a, const void *b)
{
    return precedes(b, a) - precedes(a, b);
}

/* Quickselect: afterwards no row from `split` on precedes one before it. */
static void split_at(struct row *rows, size_t count, size_t split)
{
    int64_t low = 0, high = (int64_t)count - 1, wanted = (int64_t)split;
    uint64_t seed = 1;

    while (split && split < count && low < high) {
        seed = seed * 6364136223846793005ULL + 1;
        struct row pivot = rows[low + (int64_t)((seed >> 33) % (uint64_t)(high - low + 1))];
        int64_t left = low, right = high;

        while (left <= right) {
            while (precedes(&rows[left], &pivot))
                left++;
            while (precedes(&pivot, &rows[right]))
                right--;
            if (left <= right) {
                struct row swapped = rows[left];

                rows[left++] = rows[right];
                rows[right--] = swapped;
            }
        }
        if (wanted >= left)
            low = left;
        else if (wanted <= right)
            high = right;
        else
            return;
    }
}

static void follow_selection(struct list *list)
{
    vec_for_each (selected, &list->rows) {
        if (selected->id != list->selected_id)
            continue;
        list->scroller.cursor = 0;
        vec_for_each (row, &list->rows)
            list->scroller.cursor += precedes(row, selected);
        return;
    }
}

size_t list_arrange(struct list *list, size_t height)
{
    struct row *rows = list->rows.items;
    size_t count = list->rows.count;

    if (list->scroller.cursor)
        follow_selection(list);
    scroller_settle(&list->scroller, count, height);
    if (!count)
        return 0;
    size_t first = list->scroller.first, end = MIN(first + MAX(height, 1), count);

    split_at(rows, count, end);
    split_at(rows, end, first);
    qsort(rows + first, end - first, sizeof(*rows), in_order);
    list->selected_id = rows[list->scroller.cursor].id;
    return end;
}
