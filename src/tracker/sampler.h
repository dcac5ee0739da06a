/* Decides when a process has its allocator probes. All of it runs on the main thread. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/base/series.h"
#include "nmtbpf/probe/probes.h"

#define MINUTE_MS 60000

enum sampler_phase {
    SAMPLER_OFF,     /* the mode is fixed, or tracking has ended */
    SAMPLER_EXACT,   /* in auto mode, while that is cheap */
    SAMPLER_LEAVING, /* the allocator probes are on their way out */
    SAMPLER_RESTING,
    SAMPLER_WINDOW,
    SAMPLER_WATCH,
};

/* The clock and the meter at one moment. */
struct reading {
    int64_t at_ns;
    struct probe_cost cost;
};

struct sampler {
    enum sampler_phase phase;
    struct reading phase_began, burst_began;
    struct series second_costs; /* of this phase */
    int64_t burst_due_ms, mappings_due_ms, long_watch_due_ms;
    int64_t long_watch_pause_ms, long_watch_allowance_ns;
    double resting_share; /* of a core, that the other probes take */
    unsigned seed;

    struct burst burst;
    struct malloc_counters before_window;
    int64_t survivor_bytes, survivors_fell_ns; /* during a long watch */
    uint64_t retired_count;                    /* the live count when blocks were last retired */
};

struct process;

/* Gives the process the allocator probes that its mode starts with. */
int sampler_start(struct process *process, struct error *err);
/* Does what is due. Returns when it wants to be called again, or INT64_MAX. */
int64_t sampler_step(struct process *process);
void sampler_stop(struct process *process);
