/* The record that record.c keeps of the samples, and that the other files here draw their
 * conclusions from. Sums are halved now and then, so that old samples fade; hence the doubles. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/base/table.h"

struct blocks {
    double bytes, count;
};

/* The largest blocks of a site, for as long as each has been larger than the last. */
struct ascent {
    struct series_point first, before, last; /* sizes, and when they were seen */
    int steps, sightings;
    double calls;
    bool is_broken;
};

struct sampled_site {
    uint64_t id;
    struct blocks allocated; /* in the whole run: exact, then extrapolated */
    /* Live blocks that the samples no longer decide: counted exactly, or estimated earlier. */
    struct blocks carried;
    double carried_margin;
    struct ascent requests, mappings; /* apart, since a mapping may be for many blocks */
    struct series_point last_request;
    struct site_estimate estimate;
};

/* One site's samples in one class of requests. */
struct cohort {
    struct sampled_site *site;
    struct blocks sampled[SAMPLE_SOURCES];
    double freed[SAMPLE_FOCUS + 1], late_frees[SAMPLE_FOCUS + 1];
    double bursts; /* the focused ones that some of them outlived */
};

/* For how long a source has seen every call, in seconds of the target at its own pace. Probes slow
 * it down, by an amount that is only known within bounds. */
struct exposure {
    double least, most;
    double bursts;
};

/* Some bursts' windows together. */
struct windows {
    double seconds, unprobed_seconds; /* the latter is without the probes' time */
    double frees, count;
};

/* How fast the target frees, over all bursts. */
struct pace {
    double frees, seconds;
    double pause_seconds;
    double working_watch_seconds, watch_cost_seconds;  /* the former without pauses */
    double window_frees, window_seconds, cost_seconds; /* a part of those, and its probes' time */
    double fastest_sum; /* over the frees, of the most that it can have been at the time */
};

struct class_record {
    VEC(struct cohort *) cohorts;
    struct windows focus;
};

/* A site's part in what one group has grown by. */
struct credit {
    struct sampled_site *site;
    struct blocks held;
    double heap_bytes, margin_bytes;
    struct leak_suspect suspect;
};

struct inquest {
    struct growth_group group;
    VEC(struct credit) credits;
    bool is_decided;
};

typedef VEC(struct inquest) inquest_list;

struct estimator {
    struct heap_growth *growth;
    VEC(struct sampled_site *) sites;
    struct table sites_by_id, cohorts_by_key;
    struct class_record classes[SIZE_CLASSES];
    struct arena arena;

    int64_t period_began_ms, last_survey_ms;
    double probed_seconds[SAMPLE_SOURCES];
    struct windows surveys;
    struct pace pace;
    struct placements placements;
    inquest_list inquests;
};

/* Whether the target has had so little of a processor that its probes took most of that. */
bool record_is_starved(const struct estimator *estimator);
/* How many times longer the bursts have lasted than the target has worked in them; 1 unless it
 * pauses for much of the time. */
double record_idleness(const struct estimator *estimator);
/* In seconds for which the target worked, if it pauses. */
struct exposure record_exposure(const struct estimator *estimator, struct windows windows);
/* Halves the weight of all samples so far. */
void record_fade(struct estimator *estimator, int64_t at_ms);

/* Fills an inquest that has only its group. */
void inquire_into_group(const struct estimator *estimator, int64_t at_ms,
                        const struct size_rounding *rounding, struct inquest *inquest);
/* False if no site has a buffer that grows. `rate` is what the groups leave unexplained. */
bool inquire_into_buffer(const struct estimator *estimator, int64_t at_ms,
                         const struct growth_figures *growth, double rate, struct inquest *inquest);

static inline struct windows windows_times(struct windows windows, double times)
{
    return (struct windows){windows.seconds * times, windows.unprobed_seconds * times,
                            windows.frees * times, windows.count * times};
}

static inline void blocks_add(struct blocks *sum, struct blocks part, double times)
{
    sum->bytes += part.bytes * times;
    sum->count += part.count * times;
}

static inline struct blocks blocks_times(struct blocks blocks, double times)
{
    return (struct blocks){blocks.bytes * times, blocks.count * times};
}
