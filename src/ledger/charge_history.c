/* The page cache fills whatever room there is and gives it back on demand, so growth is that of the
 * rest of the charge. */
#include "nmtbpf/ledger/cgroup.h"

#define SAMPLE_SPACING_MS 900
#define WINDOW_MS 60000
#define MIN_SAMPLES 3
/* The kernel charges each CPU in batches, so a smaller change may be no change at all. */
#define NOISE_BYTES (1 << 20)
#define MAX_TIME_TO_LIMIT_MS 1e15

static void remember(struct charge_history *history, struct charge_sample sample)
{
    size_t old = history->count == CHARGE_HISTORY_SAMPLES;

    if (history->count &&
        sample.at_ms - history->samples[history->count - 1].at_ms < SAMPLE_SPACING_MS)
        return;
    while (history->count - old >= MIN_SAMPLES &&
           sample.at_ms - history->samples[old].at_ms > WINDOW_MS)
        old++;
    history->count -= old;
    memmove(history->samples, history->samples + old, history->count * sizeof(sample));
    history->samples[history->count++] = sample;
}

/* By least squares, in bytes a millisecond. */
static double slope_of(const struct charge_history *history)
{
    const struct charge_sample *first = history->samples;
    double count = (double)history->count, t = 0, b = 0, tt = 0, tb = 0;

    for (const struct charge_sample *sample = first; sample < first + history->count; sample++) {
        double ms = (double)(sample->at_ms - first->at_ms);
        double bytes = (double)(sample->bytes - first->bytes);

        t += ms;
        b += bytes;
        tt += ms * ms;
        tb += ms * bytes;
    }
    return (count * tb - t * b) / (count * tt - t * t);
}

void charge_history_add(struct charge_history *history, int64_t at_ms,
                        struct cgroup_reading *reading)
{
    struct cgroup_charge *charge = &reading->charge;

    remember(history, (struct charge_sample){at_ms, charge->charged_bytes -
                                                        MAX(charge->page_cache_bytes, 0)});
    if (history->count < MIN_SAMPLES)
        return;

    double slope = slope_of(history);
    double change =
        slope * (double)(history->samples[history->count - 1].at_ms - history->samples[0].at_ms);

    charge->bytes_per_second =
        change > -NOISE_BYTES && change < NOISE_BYTES ? 0 : (int64_t)(slope * 1000);
    if (charge->bytes_per_second > 0 && reading->room_bytes != FIGURE_UNKNOWN)
        charge->time_to_limit_ms =
            (int64_t)MIN((double)reading->room_bytes / slope, MAX_TIME_TO_LIMIT_MS);
}
