/* The page cache fills whatever room there is and gives it back on demand, so growth is that of the
 * rest of the charge. */
#include "nmtbpf/ledger/cgroup.h"

#include <math.h>

#define WINDOW_MS 60000
#define MIN_SAMPLES 3
/* The kernel charges each CPU in batches, so a smaller change may be no change at all. */
#define NOISE_BYTES (1 << 20)
#define MAX_TIME_TO_LIMIT_MS 1e15

static const struct series_plan plan = {.first_slot_ms = 1000, .widest_slot_ms = 1000};

void charge_history_add(struct series *history, int64_t at_ms, struct cgroup_reading *reading)
{
    struct cgroup_charge *charge = &reading->charge;
    struct series_point held = {at_ms, charge->charged_bytes - MAX(charge->page_cache_bytes, 0)};

    series_add(history, plan, held);
    if (history->slots.count < MIN_SAMPLES)
        return;

    struct series_line line =
        series_fit(history, MAX(series_count_since(history, at_ms - WINDOW_MS), MIN_SAMPLES));

    charge->bytes_per_second =
        fabs(line.rate) * (double)line.span_ms / 1000 < NOISE_BYTES ? 0 : (int64_t)line.rate;
    if (charge->bytes_per_second > 0 && reading->room_bytes != FIGURE_UNKNOWN)
        charge->time_to_limit_ms =
            (int64_t)MIN(1000 * (double)reading->room_bytes / line.rate, MAX_TIME_TO_LIMIT_MS);
}
