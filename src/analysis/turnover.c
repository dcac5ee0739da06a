#include "nmtbpf/analysis/turnover.h"

#include <math.h>

#define SPAN_MS 10000
/* Every subset of them is tried. */
#define MAX_MATCHED 10
/* Rates over spans that differ, of blocks with and without their headers, agree to about this. */
#define MATCH_TOLERANCE 0.2
/* Of two causes that share a holder and a type, one of which leaks, each has half. */
#define PILED_SHARE 0.7
#define MIN_HELD_BLOCKS 8
/* The most that a heap adds to a small request. */
#define OVERHEAD_BYTES 32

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
                      int64_t tracked_bytes, const struct class_census *census)
{
    struct turnover_rates *rates = &turnover->rates;

    if (census && !rates->has_sizes)
        turnover->first = *census;
    rates->has_sizes = census;
    for (size_t i = 0; census && i < SIZE_CLASSES; i++)
        rates->grown_bytes[i] = census->bytes[i] - turnover->first.bytes[i];
    for (size_t span = 0; span < ARRAY_SIZE(plans); span++)
        rates->spans[span] = (struct turnover_span){
            add_and_fit(&turnover->used[span], span, (struct series_point){at_ms, used_bytes}),
            add_and_fit(&turnover->older[span], span,
                        (struct series_point){at_ms, used_bytes - tracked_bytes}),
        };
    rates->measured_ms = at_ms - turnover->older[1].points[0].at_ms;
    rates->older_lost_bytes = turnover->older[1].points[0].amount - (used_bytes - tracked_bytes);
}

void turnover_observe_resident(struct turnover *turnover, const struct report *report)
{
    int64_t tracked_bytes = 0;

    if (report->resident_sampled_at_ms == FIGURE_UNKNOWN)
        return;
    vec_for_each (site, &report->sites)
        tracked_bytes += MAX(site->resident_bytes, 0);
    turnover_observe(turnover, report->resident_sampled_at_ms,
                     report->total.resident_bytes + MAX(report->total.swap_bytes, 0), tracked_bytes,
                     NULL);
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
static bool may_replace(const struct turnover_span *lines, const struct rising_cause *cause)
{
    return shrinking(&lines->older) > (double)cause->bytes_per_second / 2;
}

/* How fast the heap surely grows beyond what the causes explain that cannot be turnover. */
static double unexplained_growth(const struct turnover_span *lines, const rising_cause_list *causes)
{
    double rate = lines->used.rate - 1000 * lines->used.noise / (double)MAX(lines->used.span_ms, 1);

    vec_for_each (cause, causes) {
        if (!may_replace(lines, cause))
            rate -= (1 + MATCH_TOLERANCE) * (double)cause->bytes_per_second;
    }
    return rate;
}

static int fastest_first(const void *left, const void *right)
{
    const struct rising_cause *a = left, *b = right;

    return COMPARE(b->bytes_per_second, a->bytes_per_second);
}

/* A bit for each of the fastest causes that is in a set which together rises by what is `lost`. A
 * cause too slow to matter to the sum is in such a set only if `with_slow`. */
static unsigned match(const rising_cause_list *causes, double lost, bool with_slow)
{
    size_t count = 0;
    unsigned matched = 0;

    while (count < MIN(causes->count, MAX_MATCHED) &&
           (with_slow || (double)causes->items[count].bytes_per_second > MATCH_TOLERANCE * lost))
        count++;
    for (unsigned set = 1; set < 1U << count; set++) {
        double sum = 0;

        for (size_t i = 0; i < count; i++)
            sum += set >> i & 1 ? (double)causes->items[i].bytes_per_second : 0;
        matched |= fabs(sum - lost) <= MATCH_TOLERANCE * lost ? set : 0;
    }
    return matched;
}

/* What it should have added to the heap between the first walk and the last. */
static int64_t expected_of(const struct turnover_rates *rates, const struct rising_cause *cause)
{
    return MIN(cause->bytes, cause->bytes_per_second * rates->measured_ms / 1000);
}

enum answer {
    NOT_KNOWN,
    GROWS,
    DOES_NOT_GROW
};

/* Blocks of the cause's sizes should have grown by its bytes, and by those of others of such sizes.
 */
static enum answer ask_sizes(const struct turnover_rates *rates, const rising_cause_list *causes,
                             const struct rising_cause *cause)
{
    int64_t least = cause->smallest_bytes / 2, most = 2 * cause->largest_bytes + OVERHEAD_BYTES;
    int64_t own = expected_of(rates, cause), grown = 0, others = 0;

    if (!rates->has_sizes || !own)
        return NOT_KNOWN;
    for (uint32_t index = size_class(least); index <= size_class(most); index++)
        grown += rates->grown_bytes[index];
    vec_for_each (other, causes) {
        if (other != cause && other->largest_bytes >= least && other->smallest_bytes <= most)
            others += expected_of(rates, other);
    }
    /* Where no older block has gone, its blocks only vary too much in size to be found. */
    if (grown < own / 4)
        return rates->older_lost_bytes > own / 2 || rates->spans[1].older.noise > (double)own / 4
                   ? DOES_NOT_GROW
                   : NOT_KNOWN;
    /* Small blocks take up to twice what was asked for. */
    return grown - others > own / 2 && grown < 3 * (own + others) && others < 4 * own ? GROWS
                                                                                      : NOT_KNOWN;
}

/* Its blocks pile up under some holder while the whole heap grows, or lie under one that is flat. A
 * single buffer's does not grow either while it is being filled. */
static enum answer ask_holders(const struct holder_trends *holders,
                               const struct rising_cause *cause)
{
    if (!holders || !holders->span_ms || !cause->holding.bytes)
        return NOT_KNOWN;

    int64_t own = MIN(cause->bytes_per_second * holders->span_ms / 1000, cause->holding.bytes);

    if (cause->holding.bytes < cause->bytes / 4 ||
        cause->holding.bytes < MIN_HELD_BLOCKS * cause->largest_bytes)
        return NOT_KNOWN;
    /* What is replaced during an inspection may be under no holder, or be counted twice. */
    if ((double)MIN(cause->holding.grown_bytes, holders->grown_bytes) >= PILED_SHARE * (double)own)
        return cause->renewed_per_second * holders->longest_ms / 1000 < own / 2 ? GROWS : NOT_KNOWN;
    return cause->holding.grown_bytes < own / 4 && cause->holding.bytes > cause->bytes / 2
               ? DOES_NOT_GROW
               : NOT_KNOWN;
}

void turnover_judge(const struct turnover_rates *rates, double falling, rising_cause_list *causes)
{
    const struct turnover_span *spans = rates->spans;
    double doubtful = 0;
    double unexplained[] = {unexplained_growth(&spans[0], causes),
                            unexplained_growth(&spans[1], causes)};

    vec_for_each (cause, causes)
        doubtful += may_replace(&spans[1], cause) ? (double)cause->bytes_per_second : 0;
    vec_sort(causes, fastest_first);

    unsigned replace_older = match(causes, shrinking(&spans[1].older), true);
    unsigned replace_others = match(causes, falling, false);

    for (size_t i = 0; i < causes->count; i++) {
        const struct rising_cause *cause = &causes->items[i];
        unsigned bit = i < MAX_MATCHED ? 1U << i : 0;
        enum answer by_sizes = ask_sizes(rates, causes, cause);
        enum answer by_holders = ask_holders(rates->holders, cause);
        bool by_rates = replace_older ? replace_older & bit || !bit
                                      : may_replace(&spans[1], cause) &&
                                            unexplained[1] < (1 - MATCH_TOLERANCE) * doubtful;

        for (size_t span = 0; span < ARRAY_SIZE(unexplained); span++)
            by_rates |= may_replace(&spans[span], cause) &&
                        unexplained[span] < (double)cause->bytes_per_second / 2;
        /* A heap that fragments grows in one size by what it loses in another. */
        if (by_sizes == GROWS)
            by_rates &= cause->bytes_per_second > shrinking(&spans[1].older) / 2 &&
                        spans[1].used.rate < (double)cause->bytes_per_second / 2;
        *cause->is_turnover = by_holders == NOT_KNOWN
                                  ? replace_others & bit || by_sizes == DOES_NOT_GROW || by_rates
                                  : by_holders == DOES_NOT_GROW;
    }
}
