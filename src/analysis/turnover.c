#include "nmtbpf/analysis/turnover.h"

#define SPAN_MS 10000

static const struct series_plan plan = {.first_slot_ms = 200, .widest_slot_ms = 200};

/* By the line through all recent walks: two alone differ by the churn between them, and a turnover
 * that has ended must not go on clearing sites. */
static struct series_line add_and_fit(struct series *series, struct series_point point)
{
    series_add(series, plan, point);

    size_t count = series_count_since(series, point.at_ms - SPAN_MS);

    return count < 2 ? (struct series_line){0} : series_fit(series, count);
}

void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes)
{
    turnover->used_line = add_and_fit(&turnover->used, (struct series_point){at_ms, used_bytes});
    turnover->older_line =
        add_and_fit(&turnover->older, (struct series_point){at_ms, used_bytes - tracked_bytes});
}

static bool is_turnover(const struct turnover *turnover, const struct leak_suspect *suspect)
{
    const struct series_line *older = &turnover->older_line;
    double half = (double)suspect->bytes_per_second / 2;
    /* A walk and the probes' count are not of one instant, so churn makes their difference swing.
     */
    bool shrinks = -older->rate * (double)older->span_ms / 1000 > 2 * older->noise;

    /* An estimate's rate is its share of the heap's own growth. */
    return suspect->kind == SITE_MALLOC && !suspect->survivors && turnover->used_line.rate < half &&
           shrinks && -older->rate > half;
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
