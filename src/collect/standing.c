#include "standing.h"

/* Parts of the limit. */
#define MAPPINGS_SHARE 0.5
#define IDLE_DETOURS_SHARE 0.1
#define SAVINGS_MS 20000
/* Attaching is slow, so they come back only for a stretch worth this much. */
#define LEAST_STRETCH_NS (40 * NS_PER_MS)

static void set_part(const struct standing *standing, enum probe_part part, bool on)
{
    standing->collector->port.set_part(standing->collector->port.context, part, on);
}

void standing_start(struct standing *standing, const struct collector *collector,
                    struct reading now)
{
    *standing = (struct standing){
        .collector = collector,
        .last = now,
        .idle_detours = collector_budget(collector, IDLE_DETOURS_SHARE, SAVINGS_MS, now.at_ns),
    };
}

/* Scans keep the totals of mappings right without these probes, which only say who made them. */
static void pace_mappings(struct standing *standing, int64_t now_ms)
{
    struct notes *notes = standing->collector->port.notes;
    struct budget *budget = standing->collector->budget;
    struct series_point second =
        series_advance(&standing->mapping_costs,
                       (struct series_point){now_ms, standing->mappings_cost_ns}, SECOND_MS);
    /* Time before the start counts as free. */
    double share = (double)(second.amount * budget_samplers(budget)) /
                   (double)(MAX(second.at_ms, SECOND_MS) * NS_PER_MS);

    if (standing->mappings_due_ms && now_ms >= standing->mappings_due_ms &&
        budget_take_turn(budget, TURN_STANDING, now_ms * NS_PER_MS)) {
        set_part(standing, PART_MAPPINGS, true);
        standing->mappings_due_ms = 0;
    } else if (!standing->mappings_due_ms && share > MAPPINGS_SHARE * standing->collector->limit) {
        set_part(standing, PART_MAPPINGS, false);
        standing->mappings_due_ms = now_ms + MINUTE_MS;
        notes_add_loss(notes, "mapping_probes_paused", 1);
        notes_warn(notes, "the probes on mmap cost too much and were paused, so mappings made "
                          "meanwhile have no owner; --mode exact or maps keeps them on");
    }
}

static void pace_detours(struct standing *standing, int64_t now_ns, int64_t cost_ns,
                         struct pacer *budget)
{
    struct budget *shared = standing->collector->budget;

    pacer_charge(budget, now_ns, cost_ns * budget_samplers(shared));

    bool on = standing->has_detours ? pacer_is_due(budget, now_ns)
                                    : now_ns >= pacer_due_ns(budget, LEAST_STRETCH_NS) &&
                                          budget_take_turn(shared, TURN_STANDING, now_ns);

    if (on != standing->has_detours)
        set_part(standing, PART_DETOURS, on);
    standing->has_detours = on;
}

void standing_step(struct standing *standing, struct reading now, bool is_resting,
                   struct pacer *wanted)
{
    int64_t took_ns = now.at_ns - standing->last.at_ns;
    int64_t cost_ns = now.cost.ns - standing->last.cost.ns;
    int64_t detours_ns = now.cost.detours_ns - standing->last.cost.detours_ns;

    standing->probed_ns[SAMPLE_DETOUR] += standing->has_detours ? took_ns : 0;
    standing->probed_ns[SAMPLE_MAPPING] += standing->mappings_due_ms ? 0 : took_ns;
    standing->mappings_cost_ns += is_resting ? cost_ns - detours_ns : 0;
    standing->last = now;
    pace_detours(standing, now.at_ns, detours_ns, wanted ?: &standing->idle_detours);
    if (is_resting)
        pace_mappings(standing, now.at_ns / NS_PER_MS);
}

void standing_harvest(struct standing *standing, struct harvest *harvest)
{
    memcpy(harvest->probed_ns, standing->probed_ns, sizeof(harvest->probed_ns));
    memset(standing->probed_ns, 0, sizeof(standing->probed_ns));
}
