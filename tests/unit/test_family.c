/* Recycled workers on a fake clock, and the pages that a fork left shared. */
#include "nmtbpf/account/family_watch.h"
#include "nmtbpf/analysis/family.h"
#include "nmtbpf/analysis/turnover.h"
#include "nmtbpf/analysis/unsharing.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/output/report_json.h"
#include "unit.h"

#include <sys/mman.h>

#define MIB (1LL << 20)
#define BEAT_MS 1000
#define MOST_BLOCKS 4096

enum shape {
    LEAK,
    RARE_LEAK,       /* one request in twenty */
    LEAK_AFTER_LOAD, /* at the site that also warms up */
    SCRIPT_LEAK,     /* its interpreter frees it at the exit */
    WARM_UP,
    SLOW_WARM_UP,
    LATE_WARM_UP,
    FAREWELL, /* made just before the exit */
    RING,
    KEYED_CACHE,
    EVICTING_CACHE,
    BATCH,
    BUFFER,
    SHAPES,
    RESULT, /* native code builds it, and frees it before the exit */
};

struct worker {
    int64_t made_ms[MOST_BLOCKS], bytes[MOST_BLOCKS];
    int64_t allocated_bytes, allocated_count;
    uint64_t seed;
};

static void put(struct worker *worker, int64_t slot, int64_t at_ms)
{
    worker->made_ms[slot] = at_ms;
    worker->bytes[slot] = 2000 + (int64_t)random_below(&worker->seed, 8000);
    worker->allocated_bytes += worker->bytes[slot];
    worker->allocated_count++;
}

/* Request `i` of `count`. `part` is between a tenth and a half of those. */
static void serve(struct worker *worker, enum shape shape, int64_t i, int64_t count, int64_t part,
                  int64_t at_ms)
{
    int64_t key = (int64_t)random_below(&worker->seed, part / 2 + 1);

    if (shape == BATCH && i % part == 0)
        memset(worker->bytes, 0, sizeof(worker->bytes));
    if (shape == LEAK || shape == SCRIPT_LEAK || shape == LEAK_AFTER_LOAD || shape == BATCH ||
        shape == RESULT || (shape == RARE_LEAK && !random_below(&worker->seed, 20)) ||
        (shape == SLOW_WARM_UP && i < part + count / 5))
        put(worker, i, at_ms);
    if (shape == RING || shape == BUFFER)
        put(worker, shape == RING ? i % part : 0, at_ms);
    if (shape == EVICTING_CACHE || (shape == KEYED_CACHE && !worker->bytes[key]))
        put(worker, key, at_ms);

    bool loads = i == (shape == WARM_UP || shape == LEAK_AFTER_LOAD ? 0
                       : shape == LATE_WARM_UP                      ? count - part
                       : shape == FAREWELL                          ? count - 1
                                                                    : -1);

    for (int64_t slot = 0; loads && slot < part; slot++)
        put(worker, MOST_BLOCKS - 1 - slot, at_ms);
}

static struct site site_of(const struct worker *worker, enum shape shape, int64_t at_ms)
{
    static const struct frame native = {.function = "serve", .module = "app", .offset = 0x10};
    static const struct frame script = {"serve", NULL, "/srv/app.py", .line = 3};
    static const struct frame *const frames[] = {&native, &script};
    struct site site = {.id = 1,
                        .category = "app",
                        .allocated_bytes = worker->allocated_bytes,
                        .allocated_count = worker->allocated_count,
                        .lost_bytes = FIGURE_UNKNOWN,
                        .frames = &frames[shape == SCRIPT_LEAK],
                        .frame_count = 1};

    for (size_t i = 0; i < MOST_BLOCKS; i++) {
        site.live_bytes += worker->bytes[i];
        site.live_count += worker->bytes[i] > 0;
        site.mean_age_ms += worker->bytes[i] ? at_ms - worker->made_ms[i] : 0;
    }
    site.mean_age_ms /= MAX(site.live_count, 1);
    site.resident_bytes = site.live_bytes;
    return site;
}

struct service {
    enum shape shape;
    uint64_t seed;
    int64_t requests, part, request_ms;
    struct family_join *join;
    int64_t left_bytes;
};

static void end_worker(struct service *service, struct leak_detector *detector, struct site site,
                       int64_t at_ms)
{
    struct report *report = report_create();
    struct family_member member = {0};

    leak_detector_observe(detector, at_ms, &site, 1);
    report->target = (struct report_target){
        .pid = 7, .program = "app", .from_start = true, .forked = true, .exited = true};
    report->duration_ms = at_ms;
    vec_push(&report->sites, site);
    report_add_leaks(report, &(leak_suspect_list){0}, NULL, NULL);
    service->left_bytes += site.live_bytes;

    struct site_trends *trends = leak_detector_trends(detector, &(struct turnover_rates){0});

    family_member_update(service->join, &member, report);
    family_join_add_ended(service->join, &member,
                          &(struct process_life){.sites = trends,
                                                 .anonymous = &(struct series){.slots.count = 0},
                                                 .ended_ms = at_ms});
    family_member_release(&member);
    site_trends_destroy(trends);
    report_release(report);
}

static void run_worker(struct service *service)
{
    AUTO_FREE struct worker *worker = mem_alloc(1, sizeof(*worker));
    struct leak_detector *detector = leak_detector_create();
    int64_t count = service->requests * (85 + (int64_t)random_below(&service->seed, 31)) / 100;
    int64_t at_ms = 0, beat_ms = (int64_t)random_below(&service->seed, BEAT_MS);

    worker->seed = random_below(&service->seed, UINT32_MAX);
    for (int64_t i = 0; i < count; i++) {
        at_ms += (int64_t)random_below(&service->seed, 2 * service->request_ms + 1);
        for (; beat_ms < at_ms; beat_ms += BEAT_MS) {
            struct site site = site_of(worker, service->shape, beat_ms);

            leak_detector_observe(detector, beat_ms, &site, 1);
        }
        serve(worker, service->shape, i, count, service->part, at_ms);
    }
    if (service->shape == SCRIPT_LEAK || service->shape == RESULT)
        memset(worker->bytes, 0, sizeof(worker->bytes));
    end_worker(service, detector, site_of(worker, service->shape, at_ms + 1), at_ms + 1);
    leak_detector_destroy(detector);
}

/* Workers live from 1 to 8 s, and a script's from 3 s. */
static struct service start_service(enum shape shape, uint64_t seed)
{
    struct service service = {.shape = shape, .seed = seed * SHAPES + shape};
    int64_t least_ms = shape == SCRIPT_LEAK ? 3000 : 1000;
    int64_t life_ms = least_ms + (int64_t)random_below(&service.seed, 8000 - least_ms);

    service.request_ms = 5 + (int64_t)random_below(&service.seed, 6);
    service.requests = life_ms / service.request_ms;
    service.part = service.requests * (10 + (int64_t)random_below(&service.seed, 41)) / 100;
    service.join = family_join_create();
    return service;
}

static struct report *report_of(const struct service *service)
{
    struct report *family = family_create();

    family->duration_ms = 60000;
    family_join_report(service->join, NULL, 0, family);
    return family;
}

/* The guilty must be accused in the end, and the innocent at no time. */
static bool is_accused(enum shape shape, uint64_t seed)
{
    struct service service = start_service(shape, seed);
    bool accused = false;

    for (int workers = 1; workers <= 24; workers++) {
        run_worker(&service);

        struct report *family = report_of(&service);

        assert_int_equal(family->members.ended_count, workers);
        assert_int_equal(family->sites.count, 1);
        assert_int_equal(family->sites.items->live_bytes, service.left_bytes);
        assert_true(family->findings.count <= 1);
        /* The first two are told what they left at their exit, like any process. */
        accused = (accused && shape >= WARM_UP) ||
                  (family->findings.count && (workers > 2 || !family->findings.items->pid));
        report_release(family);
    }
    family_join_destroy(service.join);
    return accused;
}

static void test_only_what_rises_to_the_end_is_a_leak(void **state)
{
    unsigned long wrong[SHAPES] = {0}, all = 0;
    unsigned long first = strtoul(getenv("FAMILY_FIRST") ?: "0", NULL, 10);
    unsigned long seeds = strtoul(getenv("FAMILY_COUNT") ?: "20", NULL, 10);

    (void)state;
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        for (uint64_t seed = first; seed < first + seeds; seed++)
            wrong[shape] += is_accused(shape, seed) != (shape < WARM_UP);
        if (wrong[shape])
            print_message("shape %d: %lu of %lu wrong\n", shape, wrong[shape], seeds);
        all += wrong[shape] > (shape < WARM_UP ? seeds / 10 : seeds / 100);
    }
    assert_int_equal(all, 0);
}

static void test_what_is_freed_in_the_end_is_growth(void **state)
{
    struct service service = start_service(RESULT, 0);

    (void)state;
    service.requests = 800;
    for (int i = 0; i < 10; i++)
        run_worker(&service);

    struct report *family = report_of(&service);

    assert_int_equal(family->findings.count, 1);
    assert_int_equal(family->findings.items->kind, FINDING_GROWTH);
    assert_non_null(strstr(family->findings.items->text, "comes from serve"));
    report_release(family);
    family_join_destroy(service.join);
}

static char *json_of(const struct report *report)
{
    mem_text text = {0};
    FILE *out = mem_text_open(&text);

    report_write_json(out, report, NULL);
    fclose(out);
    return text.items;
}

static int read_back(const char *text, struct report **out)
{
    AUTO_CLOSE int fd = memfd_create("report", 0);
    struct error err;

    assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
    return report_read_json(fd, out, &err);
}

static void test_a_family_is_read_back(void **state)
{
    struct service service = start_service(LEAK, 1);
    struct report *report, *loaded;

    (void)state;
    assert_int_equal(report_load("tests/samples/version-1-children.json", &report, NULL), 0);
    assert_null(report->family);
    for (int i = 0; i < 20; i++)
        run_worker(&service);
    report->family = report_of(&service);
    family_join_destroy(service.join);
    family_add_usage(report->family, report);
    family_add_usage(report->family, report);
    family_complete(report);
    assert_int_equal(report->family->total.resident_bytes, 2 * report->total.resident_bytes);

    AUTO_FREE char *text = json_of(report);

    assert_int_equal(read_back(text, &loaded), 0);

    AUTO_FREE char *again = json_of(loaded);

    assert_string_equal(again, text);
    assert_int_equal(loaded->family->sites.items->ended_bytes, service.left_bytes);
    assert_int_equal(loaded->family->findings.count, 1);
    report_release(loaded);

    /* A family's findings point into its own sites. */
    report->family->findings.items->site = 1;

    AUTO_FREE char *damaged = json_of(report);

    assert_int_equal(read_back(damaged, &loaded), -EINVAL);
    report_release(report);
}

static void test_two_findings_of_one_process_count_it_once(void **state)
{
    static const struct frame owner = {.function = "serve", .module = "app"};
    struct family_join *join = family_join_create();
    struct report *process = report_create(), *family = family_create();
    struct family_member member = {0};

    (void)state;
    process->target = (struct report_target){.pid = 7, .program = "app"};
    for (int i = 0; i < 2; i++)
        vec_push(&process->findings,
                 (struct finding){
                     .bytes = MIB, .site = FIGURE_UNKNOWN, .owner = &owner, .text = "grows"});
    family_member_update(join, &member, process);
    family_join_report(join, (const struct family_member *[]){&member}, 1, family);
    assert_int_equal(family->findings.count, 1);
    assert_int_equal(family->findings.items->bytes, 2 * MIB);
    assert_int_equal(family->findings.items->process_count, 1);
    family_member_release(&member);
    report_release(process);
    report_release(family);
    family_join_destroy(join);
}

/* Each sample is of resident, private and faulted megabytes. */
static int64_t unshared_megabytes(const int64_t (*samples)[3], size_t count)
{
    struct unsharing watch = {0};
    struct report *report = report_create();

    for (size_t i = 0; i < count; i++)
        unsharing_observe(&watch,
                          (struct sharing_sample){1000 * (int64_t)i, samples[i][0] * MIB,
                                                  samples[i][1] * MIB, samples[i][2] * MIB});
    unsharing_report(&watch, report);

    int64_t bytes = report->findings.count ? report->findings.items->bytes : 0;

    report_release(report);
    return bytes / MIB;
}

#define UNSHARED(...)                                                                              \
    unshared_megabytes((const int64_t[][3]){__VA_ARGS__},                                          \
                       ARRAY_SIZE(((const int64_t[][3]){__VA_ARGS__})))

static void test_only_copies_are_unshared(void **state)
{
    (void)state;
    assert_int_equal(UNSHARED({200, 0, 0}, {200, 50, 50}, {200, 120, 120}), 120);
    /* It copies on between the reading of its pages and that of its faults. */
    assert_int_equal(UNSHARED({200, 0, 0}, {200, 50, 100}, {200, 120, 120}), 120);
    /* It also grows. */
    assert_int_equal(UNSHARED({200, 0, 0}, {300, 150, 150}), 50);
    /* It only grows, or churns. */
    assert_int_equal(UNSHARED({200, 0, 0}, {300, 100, 100}, {200, 0, 900}, {350, 150, 2000}), 0);
    /* Its parent ends. */
    assert_int_equal(UNSHARED({200, 0, 0}, {200, 200, 1}), 0);
    /* It frees what it shares. */
    assert_int_equal(UNSHARED({200, 10, 0}, {20, 10, 500}), 0);
    /* A busy master, whose one worker ends and is replaced. */
    assert_int_equal(UNSHARED({200, 0, 0}, {200, 200, 300}, {200, 0, 600}), 0);
    /* A worker warms up. */
    assert_int_equal(UNSHARED({200, 0, 0}, {200, 12, 12}), 0);
}

static void test_copies_on_the_way_out_are_no_finding(void **state)
{
    (void)state;
    for (int64_t at_ms = 1000; at_ms <= 9000; at_ms += 8000) {
        struct unsharing watch = {0};
        struct report *report = report_create();

        report->target.exited = true;
        report->duration_ms = 10000;
        unsharing_observe(&watch, (struct sharing_sample){.resident_bytes = 100 * MIB});
        unsharing_observe(&watch, (struct sharing_sample){at_ms, 100 * MIB, 50 * MIB, 50 * MIB});
        unsharing_observe(&watch, (struct sharing_sample){9900, 100 * MIB, 90 * MIB, 90 * MIB});
        unsharing_report(&watch, report);
        assert_int_equal(report->findings.count, at_ms == 1000);
        report_release(report);
    }
}

static void test_a_family_stays_while_its_children_are_in_no_report(void **state)
{
    struct family_watch *watch = family_watch_create(1000, false);

    (void)state;
    for (int step = 0; step < 3; step++) {
        struct report *report = report_create();

        if (step == 1)
            vec_push(&report->children, report_create());
        family_watch_report(watch, report);
        assert_int_equal(report->family != NULL, step > 0);
        report_release(report);
    }
    family_watch_destroy(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_what_rises_to_the_end_is_a_leak),
        cmocka_unit_test(test_what_is_freed_in_the_end_is_growth),
        cmocka_unit_test(test_a_family_is_read_back),
        cmocka_unit_test(test_two_findings_of_one_process_count_it_once),
        cmocka_unit_test(test_only_copies_are_unshared),
        cmocka_unit_test(test_copies_on_the_way_out_are_no_finding),
        cmocka_unit_test(test_a_family_stays_while_its_children_are_in_no_report),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
