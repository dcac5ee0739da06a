/* Caches fill whatever room there is and give it back on demand, so growth is that of the rest of
 * the charge. */
#include "nmtbpf/ledger/cgroup.h"

#include <math.h>

#define WINDOW_MS 60000
#define MIN_SAMPLES 3
#define MAX_TIME_TO_LIMIT_MS 1e15

static const struct series_plan plan = {.first_slot_ms = 1000, .widest_slot_ms = 1000};

struct outlook outlook_add(struct series *history, struct series_point used, int64_t room,
                           int64_t noise)
{
    struct outlook outlook = {FIGURE_UNKNOWN, FIGURE_UNKNOWN};

    series_add(history, plan, used);
    if (history->slots.count < MIN_SAMPLES)
        return outlook;

    struct series_line line =
        series_fit(history, MAX(series_count_since(history, used.at_ms - WINDOW_MS), MIN_SAMPLES));

    outlook.per_minute =
        fabs(line.rate) * (double)line.span_ms / 1000 < (double)noise ? 0 : llround(60 * line.rate);
    if (outlook.per_minute > 0 && room != FIGURE_UNKNOWN)
        outlook.time_to_limit_ms =
            (int64_t)MIN(1000 * (double)room / line.rate, MAX_TIME_TO_LIMIT_MS);
    return outlook;
}

void charge_history_add(struct series *history, int64_t at_ms, struct cgroup_charge *charge)
{
    struct series_point held = {at_ms, charge->charged_bytes - MAX(charge->reclaimable_bytes, 0)};
    struct outlook outlook = outlook_add(history, held, charge->room_bytes, OUTLOOK_NOISE_BYTES);

    charge->bytes_per_second =
        outlook.per_minute == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : outlook.per_minute / 60;
    charge->time_to_limit_ms = outlook.time_to_limit_ms;
}
