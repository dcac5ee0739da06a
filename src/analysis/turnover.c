#include "nmtbpf/analysis/turnover.h"

#define SPAN_MS 10000

void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes)
{
    if (at_ms <= turnover->observed_ms)
        return;
    turnover->observed_ms = at_ms;
    turnover->used_change =
        rate_log_add(&turnover->used, (struct rate_mark){at_ms, used_bytes}, SPAN_MS);
    turnover->older_change = rate_log_add(
        &turnover->older, (struct rate_mark){at_ms, used_bytes - tracked_bytes}, SPAN_MS);
}

static bool is_turnover(const struct turnover *turnover, const struct leak_suspect *suspect)
{
    int64_t half = suspect->bytes_per_second * turnover->used_change.at_ms / 2000;

    /* An estimate's rate is its share of the heap's own growth. */
    return suspect->kind == SITE_MALLOC && !suspect->survivors &&
           turnover->used_change.amount < half && -turnover->older_change.amount > half;
}

void turnover_clear_suspects(const struct turnover *turnover, leak_suspect_list *suspects)
{
    size_t kept = 0;

    vec_for_each (suspect, suspects) {
        if (!is_turnover(turnover, suspect))
            suspects->items[kept++] = *suspect;
    }
    suspects->count = kept;
}
