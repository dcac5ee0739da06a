#include "nmtbpf/analysis/turnover.h"

#include <math.h>

#define SPAN_MS 10000
/* Every subset of them is tried. */
#define MAX_MATCHED 10
/* Rates over spans that differ, of blocks with and without their headers, agree to about this. */
#define MATCH_TOLERANCE 0.2

static const struct series_plan plans[] = {{.first_slot_ms = 200, .widest_slot_ms = 200},
                                           {.first_slot_ms = 200}};

/* By the line through all walks of the span: two alone differ by the churn between them, and a
 * turnover that has ended must not go on clearing sites. */
static struct series_line add_and_fit(struct series *series, size_t span, struct series_point point)
{
    series_add(series, plans[span], point);

    int64_t span_ms =
        span ? MAX((point.at_ms - series->slots.origin_ms) / 4 * 3, SPAN_MS) : SPAN_MS;
    size_t count = series_count_since(series, point.at_ms - span_ms);

    return count < 2 ? (struct series_line){0} : series_fit(series, count);
}

void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes)
{
    for (size_t span = 0; span < ARRAY_SIZE(plans); span++)
        turnover->rates.spans[span] = (struct turnover_span){
            add_and_fit(&turnover->used[span], span, (struct series_point){at_ms, used_bytes}),
            add_and_fit(&turnover->older[span], span,
                        (struct series_point){at_ms, used_bytes - tracked_bytes}),
        };
}

/* In bytes a second. A walk and the probes' count are not of one instant, so churn makes their
 * difference swing. */
static double shrinking(const struct series_line *older)
{
    bool is_clear =
        older->highest_rate < 0 && -older->rate * (double)older->span_ms / 1000 > 2 * older->noise;

    return is_clear ? -older->rate : 0;
}

/* Whether older blocks shrink by enough for the cause to be replacing them. */
static bool may_replace(const struct turnover_span *lines, const struct leak_suspect *cause)
{
    return cause->kind == SITE_MALLOC && shrinking(&lines->older) > (double)cause->bytes_per_second / 2;
}

/* How fast the heap surely grows beyond what the causes explain that cannot be turnover. */
static double unexplained_growth(const struct turnover_span *lines, const leak_suspect_list *causes)
{
    double rate = lines->used.rate - 1000 * lines->used.noise / (double)MAX(lines->used.span_ms, 1);

    vec_for_each (cause, causes) {
        if (cause->kind == SITE_MALLOC && !may_replace(lines, cause))
            rate -= (1 + MATCH_TOLERANCE) * (double)cause->bytes_per_second;
    }
    return rate;
}

static int fastest_malloc_first(const void *left, const void *right)
{
    const struct leak_suspect *a = left, *b = right;

    return COMPARE(a->kind != SITE_MALLOC, b->kind != SITE_MALLOC)
               ?: COMPARE(b->bytes_per_second, a->bytes_per_second);
}

/* A bit for each of the fastest suspects. */
struct matches {
    unsigned in_all, in_some;
};

/* Finds the sets of suspects that together rise by as much as is `lost`. */
static struct matches match(const leak_suspect_list *suspects, double lost)
{
    struct matches matches = {~0U, 0};
    size_t count = 0;

    while (count < MIN(suspects->count, MAX_MATCHED) && suspects->items[count].kind == SITE_MALLOC)
        count++;
    for (unsigned set = 1; set < 1U << count; set++) {
        double sum = 0;

        for (size_t i = 0; i < count; i++)
            sum += set >> i & 1 ? (double)suspects->items[i].bytes_per_second : 0;
        if (fabs(sum - lost) <= MATCH_TOLERANCE * lost) {
            matches.in_all &= set;
            matches.in_some |= set;
        }
    }
    matches.in_all &= matches.in_some;
    return matches;
}

void turnover_clear_suspects(const struct turnover_rates *rates, double falling,
                             leak_suspect_list *suspects)
{
    bool is_blind = rates->attached && !rates->spans[0].used.span_ms;
    size_t kept = 0;

    vec_sort(suspects, fastest_malloc_first);

    const struct turnover_span *spans = rates->spans;
    double lost = shrinking(&spans[1].older) + falling;
    double unexplained[] = {unexplained_growth(&spans[0], suspects),
                            unexplained_growth(&spans[1], suspects)};
    struct matches matches = match(suspects, lost);

    for (size_t i = 0; i < suspects->count; i++) {
        struct leak_suspect cause = suspects->items[i];
        unsigned bit = i < MAX_MATCHED ? 1U << i : 0;
        bool is_turnover = matches.in_all & bit;

        for (size_t span = 0; span < ARRAY_SIZE(unexplained); span++)
            is_turnover |= may_replace(&spans[span], &cause) &&
                           unexplained[span] < (double)cause.bytes_per_second / 2;
        cause.unsure = (is_blind && cause.kind == SITE_MALLOC) ||
                       (matches.in_some ? matches.in_some & bit : may_replace(&spans[1], &cause));
        if (!is_turnover)
            suspects->items[kept++] = cause;
    }
    suspects->count = kept;
}
