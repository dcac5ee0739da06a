/* Made-up services on a fake clock, with every call counted. TREND_SEEDS=FIRST prints how 300 seeds
 * from there fare. */
#include "made_sites.h"
#include "nmtbpf/analysis/turnover.h"
#include "unit.h"

#include <math.h>

#define STEP_MS 100
#define MAX_STREAMS 6
#define FOREVER INT32_MAX

struct made_block {
    int64_t size, dies_ms;
    struct site *site; /* NULL if it is older than the attach */
};

/* The blocks that one function allocates. */
struct stream {
    const char *function;
    double per_second;
    int64_t size;
    int64_t life_ms, spread_ms; /* a block lives for the first, and up to the second more */
    size_t paths;               /* taken at random; 0 is 1 */
    int64_t tier_ms;            /* if set, the paths are taken in turn, each for so long */
    int64_t gust_ms;            /* if set, it runs in the first fifth of each such time */
    int64_t sweep_ms;           /* if set, all its blocks are freed at that period */
    int64_t from_ms, until_ms;  /* after the service's start; 0 for no end */
    double factor;              /* if set, they are items of one array that grows by it */
    size_t first_site;
    struct made_block array;
    int64_t filled;
};

struct service {
    struct stream streams[MAX_STREAMS];
    int64_t attach_ms, now_ms, used_bytes, tracked_bytes;
    uint64_t seed;
    VEC(struct made_block) blocks;
    struct report *figures;
    struct leak_detector *detector;
    struct class_census census;
    struct turnover turnover;
};

static void start(struct service *service)
{
    struct report *report = service->figures = report_create();

    service->detector = leak_detector_create();
    report->total.resident_bytes = 150 << 20;
    report->target.program = "app";
    for (struct stream *stream = service->streams; stream->function; stream++) {
        stream->first_site = report->sites.count;
        stream->paths = MAX(stream->paths, 1);
        for (size_t path = 0; path < stream->paths; path++) {
            const char *stack = arena_printf(
                &report->arena, stream->tier_ms ? "!%s@a.js:1 < path%zu" : "%s < path%zu",
                stream->function, path);

            vec_push(&report->sites, made_site(&report->arena, stack));
            vec_last(&report->sites)->id = report->sites.count;
        }
    }
}

static void end(struct service *service)
{
    leak_detector_destroy(service->detector);
    report_release(service->figures);
    vec_free(&service->blocks);
}

static void count(struct service *service, struct made_block block, int sign)
{
    service->used_bytes += sign * block.size;
    service->census.bytes[size_class(block.size)] += sign * block.size;
    if (!block.site)
        return;
    service->tracked_bytes += sign * block.size;
    block.site->resident_bytes = block.site->live_bytes += sign * block.size;
    block.site->live_count += sign;
    block.site->allocated_bytes += sign > 0 ? block.size : 0;
    block.site->allocated_count += sign > 0;
}

static struct site *pick_site(struct service *service, const struct stream *stream)
{
    size_t path = stream->tier_ms
                      ? MIN((size_t)(service->now_ms / stream->tier_ms), stream->paths - 1)
                      : random_below(&service->seed, stream->paths);

    return service->now_ms < service->attach_ms
               ? NULL
               : &service->figures->sites.items[stream->first_site + path];
}

static void allocate(struct service *service, const struct stream *stream)
{
    int64_t life_ms =
        stream->sweep_ms
            ? stream->sweep_ms - service->now_ms % stream->sweep_ms
            : stream->life_ms + (int64_t)random_below(&service->seed, stream->spread_ms + 1);
    struct made_block block = {stream->size, service->now_ms + life_ms, pick_site(service, stream)};

    count(service, block, 1);
    if (life_ms < FOREVER)
        vec_push(&service->blocks, block);
}

static void append(struct service *service, struct stream *stream)
{
    struct made_block *array = &stream->array;

    stream->filled += stream->size;
    if (stream->filled > array->size) {
        count(service, *array, -1);
        *array = (struct made_block){(int64_t)((double)stream->filled * stream->factor), FOREVER,
                                     pick_site(service, stream)};
        count(service, *array, 1);
    }
    if (array->site)
        array->site->resident_bytes = stream->filled;
}

static void step(struct service *service)
{
    size_t kept = 0;

    service->now_ms += STEP_MS;
    for (struct stream *stream = service->streams; stream->function; stream++) {
        double mean = stream->per_second * STEP_MS / 1000 * (stream->gust_ms ? 5 : 1);

        if (service->now_ms < stream->from_ms ||
            (stream->until_ms && service->now_ms > stream->until_ms) ||
            (stream->gust_ms && service->now_ms % stream->gust_ms >= stream->gust_ms / 5))
            continue;
        /* Arrivals at random, as requests come. */
        while ((mean += log((double)(1 + random_below(&service->seed, 1 << 20)) / (1 << 20))) > 0)
            stream->factor ? append(service, stream) : allocate(service, stream);
    }
    vec_for_each (block, &service->blocks) {
        if (block->dies_ms <= service->now_ms)
            count(service, *block, -1);
        else
            service->blocks.items[kept++] = *block;
    }
    service->blocks.count = kept;
}

/* Runs until so many seconds after the attach, and gives the report of that moment. */
static struct report *run_to(struct service *service, int64_t seconds)
{
    const struct report *figures = service->figures;
    leak_suspect_list suspects = {0};

    while (service->now_ms < service->attach_ms + 1000 * seconds) {
        step(service);

        int64_t at_ms = service->now_ms - service->attach_ms;

        if (at_ms < 0 || at_ms % 1000)
            continue;
        if (service->attach_ms)
            turnover_observe(&service->turnover, at_ms, service->used_bytes, service->tracked_bytes,
                             &service->census);
        leak_detector_observe(service->detector, at_ms, figures->sites.items, figures->sites.count);
    }

    struct site_trends *trends = leak_detector_trends(service->detector, &service->turnover.rates);
    struct report *report = report_copy(figures, NULL);

    site_trends_find_suspects(trends, report, NULL, NULL, &suspects);
    report_add_leaks(report, &suspects, NULL, NULL);
    site_trends_destroy(trends);
    vec_free(&suspects);
    return report;
}

static bool is_leak(const struct finding *finding)
{
    return strcmp(finding->owner->function, "leak") == 0;
}

static int64_t held_by(const struct service *service, const struct stream *stream)
{
    int64_t bytes = 0;

    for (size_t path = 0; path < stream->paths; path++)
        bytes += service->figures->sites.items[stream->first_site + path].live_bytes;
    return bytes;
}

/* At every refresh between the two, the only finding is the first stream, if that is named "leak".
 */
static void expect_once(struct service service, int64_t from, int64_t to)
{
    const struct stream *leak = service.streams;
    size_t expected = strcmp(leak->function, "leak") == 0;

    start(&service);
    for (int64_t second = from; second <= to; second += 1 + second / 100) {
        struct report *report = run_to(&service, second);
        const struct finding *found = report->findings.items;

        if (report->findings.count != expected || (expected && !is_leak(found)))
            fail_msg("%s of %ld B: %zu findings after %ld s: %s", leak->function, leak->size,
                     report->findings.count, second, found ? found->text : "");
        if (expected) {
            double rate = leak->per_second * (double)leak->size;

            assert_in_range(found->bytes, held_by(&service, leak) * 0.99, held_by(&service, leak));
            assert_in_range(found->bytes_per_second, rate * 0.6, rate * 1.4);
        }
        report_release(report);
    }
    end(&service);
}

static void expect(struct service service, int64_t from, int64_t to)
{
    for (service.seed = 1; service.seed <= 3; service.seed++)
        expect_once(service, from, to);
}

#define SERVICE(attach, ...) ((struct service){{__VA_ARGS__}, .attach_ms = (attach)})
#define LEAK(rate, bytes, ...)                                                                     \
    {                                                                                              \
        "leak", rate, bytes, .life_ms = FOREVER, __VA_ARGS__                                       \
    }
#define CHURN                                                                                      \
    {                                                                                              \
        "churn", 300, 2000, 100, .spread_ms = 500                                                  \
    }

static void a_leak_is_one_steady_finding_whatever_its_shape(void **state)
{
    (void)state;
    expect(SERVICE(0, LEAK(100, 4096, .paths = 1024), CHURN), 8, 60);
    expect(SERVICE(0, LEAK(5, 256, .paths = 200), CHURN), 25, 600);
    expect(SERVICE(0, LEAK(50, 32768, .paths = 4, .tier_ms = 9000), CHURN), 8, 300);
    expect(SERVICE(0, LEAK(100, 256, .gust_ms = 5000), CHURN), 25, 300);
    expect(SERVICE(3000, LEAK(100, 10000, .factor = 2), CHURN), 15, 200);
    expect(SERVICE(0, LEAK(100, 10000, .factor = 1.5, .paths = 5), CHURN), 10, 200);
}

static void what_comes_and_goes_is_no_leak(void **state)
{
    (void)state;
    expect(SERVICE(60000, {"cache", 170, 4000, .life_ms = 40000}, CHURN), 1, 200);
    expect(SERVICE(60000, {"cache", 170, 4000, 0, 50000, .paths = 500}), 1, 200);
    expect(SERVICE(0, {"table", 100, 300, 2000, 6000, .paths = 1024}), 32, 200);
    expect(SERVICE(0, {"table", 100, 300, 20000, .paths = 2, .tier_ms = 40000}), 30, 200);
    expect(SERVICE(0, {"batch", 100, 256, .sweep_ms = 17000}), 17, 1000);
    expect(SERVICE(0, {"batch", 100, 256, .sweep_ms = 16000, .paths = 9}), 17, 1000);
    /* A heap that only fragments: small blocks give way to large ones. */
    expect(SERVICE(0, {"small", 20000, 1100, 0, 200000, .until_ms = 500},
                   {"large", 25, 2200, .life_ms = FOREVER}),
           15, 40);
}

static void a_leak_is_told_from_a_table_that_turns_over_beside_it(void **state)
{
    (void)state;
    expect(SERVICE(60000, LEAK(100, 10000), {"table", 1000, 400, .life_ms = 50000}), 10, 45);
    expect(SERVICE(60000, LEAK(100, 2000), {"table", 1000, 800, .life_ms = 50000}), 20, 45);
}

static void a_virtual_machines_own_growth_counts_only_once_it_is_large(void **state)
{
    (void)state;
    struct service service = SERVICE(0, {"libjvm!grow", 100, 2000, .life_ms = FOREVER});

    start(&service);
    for (size_t large = 0; large <= 1; large++) {
        struct report *report = run_to(&service, 20 + 35 * (int64_t)large);

        assert_int_equal(report->findings.count, large);
        report_release(report);
    }
    end(&service);
}

static double between(uint64_t *seed, double least, double most)
{
    return least * pow(most / least, (double)random_below(seed, 1000) / 1000);
}

/* Two in three have a leak. Whatever else they allocate is at its level within ten seconds, or was
 * before the attach. */
static struct service random_service(uint64_t seed)
{
    struct service service = {.seed = seed * 7919};
    struct stream *stream = service.streams;
    uint64_t *dice = &service.seed;

    service.attach_ms = random_below(dice, 2) ? 40000 : 0;
    if (seed % 3) {
        uint64_t shape = random_below(dice, 5);

        *stream++ = (struct stream)LEAK(
            between(dice, 10, 300), (int64_t)between(dice, 16, 1 << 20),
            .paths = (size_t)between(dice, 1, 1000),
            .gust_ms = shape == 0 ? 500 * (1 + random_below(dice, 8)) : 0,
            .tier_ms = shape == 1 ? 7000 : 0, .factor = shape == 2 && !service.attach_ms ? 2 : 0);
    }
    for (size_t i = 0; i < 3; i++) {
        int64_t longest_ms = (int64_t)between(dice, 100, service.attach_ms ? 40000 : 10000);
        int64_t spread_ms = random_below(dice, 2) ? longest_ms : 0;

        *stream++ = (struct stream){(const char *[]){"a", "b", "c"}[i],
                                    between(dice, 5, 300),
                                    (int64_t)between(dice, 16, 16384),
                                    longest_ms - spread_ms,
                                    spread_ms,
                                    .paths = (size_t)between(dice, 1, 100),
                                    .sweep_ms = random_below(dice, 6) ? 0 : MIN(longest_ms, 12000)};
    }
    return service;
}

static void random_services_are_judged_rightly_within_30_s(void **state)
{
    (void)state;
    const char *chosen = getenv("TREND_SEEDS");
    uint64_t first = chosen ? strtoull(chosen, NULL, 10) : 0;
    size_t right = 0, accused = 0;

    for (uint64_t seed = first; seed < first + 300; seed++) {
        struct service service = random_service(seed);
        double rate = service.streams->per_second * (double)service.streams->size;

        start(&service);

        struct report *report = run_to(&service, 30);
        bool found = false, accuses = false;

        vec_for_each (finding, &report->findings) {
            found |= is_leak(finding) && fabs((double)finding->bytes_per_second - rate) < rate / 4;
            accuses |= !is_leak(finding);
        }
        right += found;
        accused += accuses;
        report_release(report);
        end(&service);
    }
    if (chosen)
        print_message("%zu of 200 leaks found; of 300 services, %zu accuse others\n", right,
                      accused);
    assert_in_range(right, 190, 200);
    assert_in_range(accused, 0, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leak_is_one_steady_finding_whatever_its_shape),
        cmocka_unit_test(what_comes_and_goes_is_no_leak),
        cmocka_unit_test(a_leak_is_told_from_a_table_that_turns_over_beside_it),
        cmocka_unit_test(a_virtual_machines_own_growth_counts_only_once_it_is_large),
        cmocka_unit_test(random_services_are_judged_rightly_within_30_s),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
