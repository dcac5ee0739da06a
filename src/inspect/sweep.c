#include "sweep.h"

/* It stays in the processor's cache between the read and the look. */
#define WINDOW_BYTES (256 << 10)
#define PAGE_WORK 64

struct sweep sweep_begin(const struct target *target, struct effort *effort)
{
    return (struct sweep){target, effort, .window = mem_buffer(WINDOW_BYTES)};
}

void sweep_release(struct sweep *sweep)
{
    free(sweep->window);
}

/* Reads the run of resident pages that has `from`. Returns where to go on if there is none. */
static uint64_t fill(struct sweep *sweep, uint64_t from, const struct sweep_range *range)
{
    uint64_t page = page_size(), base = align_down(from, page);
    uint64_t stop = MIN(base + WINDOW_BYTES, range->limit);
    size_t pages = (align_up(stop, page) - base) / page, alike = 1;
    uint8_t states[WINDOW_BYTES / HEAP_PAGE_BYTES];
    ssize_t got = target_page_states(sweep->target, base, pages, states);

    sweep->start = sweep->end = from;
    while (!got && alike < pages && states[alike] == states[0])
        alike++;
    stop = MIN(stop, base + alike * page);
    if (!got && states[0] == PAGE_ABSENT)
        return alike < pages || stop >= range->end
                   ? stop
                   : target_next_present(sweep->target, stop, range->end, NULL);
    if (!got)
        got = states[0] == PAGE_SWAPPED
                  ? -EINSWAP
                  : target_read_some(sweep->target, from, sweep->window, stop - from);
    if (got > 0)
        sweep->end += got;
    else if (got == -EINSWAP)
        sweep->met_swap = true;
    else if (got != -EFAULT)
        sweep->effort->failure = (int)got;
    return stop;
}

bool sweep_fetch(struct sweep *sweep, struct sweep_range *range, struct piece *piece)
{
    while (range->at < range->end && effort_spend(sweep->effort, PAGE_WORK)) {
        uint64_t at = range->at, context = WORDS_BEFORE * WORD_BYTES;
        bool goes_on = at > range->start && at >= sweep->start + context && at < sweep->end;
        uint64_t next = fill(sweep, goes_on ? at - context : at, range);

        if (sweep->end <= at) {
            range->at = MAX(next, at + WORD_BYTES);
            continue;
        }

        uint64_t stop = MIN(sweep->end, range->end);
        size_t words = (stop - at) / WORD_BYTES, before = (at - sweep->start) / WORD_BYTES;
        /* The last words are given again with what follows them. */
        size_t after = stop < range->end && words > WORDS_AFTER + WORDS_BEFORE ? WORDS_AFTER : 0;

        *piece = (struct piece){at, sweep->window + before, words - after, before, after};
        range->at = after ? at + piece->count * WORD_BYTES : stop;
        return effort_spend(sweep->effort, piece->count * WORD_BYTES);
    }
    return false;
}
