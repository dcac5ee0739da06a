/* The services of tests/support/growing.py that leak blocks or nothing, for the fake clock. */
#pragma once

#include "fake_service.h"

#define KIB 1024.0
#define SERVICE_MS 28500

static inline double draw_chance(struct rig *rig)
{
    return (double)random_below(&rig->seed, 1 << 20) / (1 << 20);
}

/* Each factor is as likely as any other. */
static inline double draw_between(struct rig *rig, double least, double most)
{
    return least * pow(most / least, draw_chance(rig));
}

static inline struct source draw_sizes(struct rig *rig, double size)
{
    return (struct source){(uint64_t)size,
                           .most = draw_chance(rig) < 1.0 / 3 ? (uint64_t)(size * 1.5) : 0};
}

static inline struct source draw_churn(struct rig *rig, double size)
{
    struct source churn = draw_sizes(rig, size);

    churn.life_ms = draw_between(rig, 1, 300000);

    double most = MIN(MIN(40 * KIB * KIB / size, 100000) / churn.life_ms,
                      MIN(30 * KIB * KIB / size, 50000) / 1000);

    churn.per_ms = draw_between(rig, most / 30, most);
    churn.at_random = draw_chance(rig) < 0.5;
    churn.is_steady = draw_chance(rig) < 0.75;
    return churn;
}

/* The first source leaks, except for a third of the seeds. */
static inline struct rig *draw_service(uint64_t seed)
{
    static const char *const allocators[] = {"glibc", "jemalloc", "mimalloc", "tcmalloc"};
    struct rig *rig = rig_start("burst", seed * 7919);
    struct source *sources = rig->sources;
    bool is_shared = draw_chance(rig) + draw_chance(rig) < 0.53;
    double size = draw_between(rig, 16, is_shared ? 64 * KIB : 16 * KIB * KIB);
    double rate = draw_between(rig, MAX(100 * KIB, size / 5), MIN(4 * KIB * KIB, 20000 * size));
    size_t allocator = random_below(&rig->seed, ARRAY_SIZE(allocators));

    rig->collector.rounding = &heap_kind_of_allocator(allocators[allocator])->rounding;
    rig->detour_share = 0.02 * (double)allocator;
    rig->walk_ms = 1000 + 500 * (int64_t)random_below(&rig->seed, 4);
    sources[0] = draw_sizes(rig, size);
    sources[0].per_ms = seed % 3 ? rate / size / 1000 : 0;
    sources[0].life_ms = FOR_EVER;
    sources[0].paths = 1 << 3 * random_below(&rig->seed, 4);
    sources[1] = (struct source){size, 9 * is_shared * sources[0].per_ms, .most = sources[0].most,
                                 .paths = sources[0].paths, .is_of_first = true};
    sources[2] = (struct source){32, draw_between(rig, 50, 400), .most = 432};
    sources[2].life_ms = draw_between(rig, 1, 100);
    for (size_t i = 1 + random_below(&rig->seed, 3); i > 0; i--)
        sources[2 + i] = draw_churn(rig, draw_between(rig, 16, KIB * KIB));
    if (draw_chance(rig) < 1.0 / 3)
        sources[6] = draw_churn(rig, size);

    int64_t gust_ms = draw_chance(rig) < 0.2 ? 2000 + (int64_t)random_below(&rig->seed, 4000) : 0;

    for (size_t i = draw_chance(rig) < 0.5 ? FAKE_SITES : 2; i-- > 0;)
        sources[i].gust_ms = gust_ms;
    return rig;
}

enum outcome {
    OUTCOME_RIGHT,
    OUTCOME_RATE_OFF,
    OUTCOME_UNEXPLAINED,
    OUTCOME_ACCUSED,
    OUTCOMES,
};

static inline enum outcome judge_service(const struct rig *rig, bool *margin_holds)
{
    const struct source *leak = &rig->sources[0];
    struct leak_suspect blamed[FAKE_SITES] = {0};
    unsigned accused = rig_blame(rig, blamed), guilty = leak->per_ms > 0;
    double rate = 500 * leak->per_ms * (double)(leak->size + (leak->most ?: leak->size));
    double error = fabs((double)blamed->bytes_per_second - rate);

    *margin_holds = !(accused & 1) || error <= (double)blamed->margin_bytes_per_second;
    if (accused != guilty)
        return accused & ~guilty ? OUTCOME_ACCUSED : OUTCOME_UNEXPLAINED;
    return error <= rate / 4 ? OUTCOME_RIGHT : OUTCOME_RATE_OFF;
}
