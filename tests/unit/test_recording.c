/* Recordings of made-up services, whose reports carry a fake clock. */
#include "unit.h"

#include "../../src/record/thinning.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/record/recorder.h"
#include "nmtbpf/record/recording.h"

#include <dirent.h>
#include <fcntl.h>
#include <time.h>

#define MIB (1LL << 20)
#define SECOND 1000LL
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NEW_YEAR 1798761600000 /* 2027-01-01T00:00:00Z */

enum {
    SESSIONS,
    TILES,
    BUFFERS,
    OWNERS
};

static const struct frame owners[OWNERS] = {{.function = "open_session", .module = "app"},
                                            {.function = "load_tile", .module = "app"},
                                            {.function = "fill_buffer", .module = "app"}};
static const struct frame *const stacks[OWNERS] = {owners, owners + 1, owners + 2};

struct service {
    char folder[32];
    struct recorder *recorder;
    int64_t pid, wall_ms, age_ms, held[OWNERS], unowned, margin;
    int64_t before_attach;
    const struct frame *leak; /* the owner of a finding */
    const char *trigger;
    bool oom_killed;
    struct recording recording;
    struct timeline timeline;
};

static int set_up(void **state)
{
    struct service *service = *state = mem_alloc(1, sizeof(*service));

    *service = (struct service){.folder = "/tmp/nmtbpf-recording-XXXXXX",
                                .pid = 100,
                                .wall_ms = NEW_YEAR,
                                .unowned = 50 * MIB,
                                .recording = {.fd = -1}};
    setenv("TZ", "UTC0", 1);
    tzset();
    return !mkdtemp(service->folder);
}

/* Returns the bytes that there were. */
static int64_t walk_folder(const struct service *service, bool removes)
{
    DIR *dir = opendir(service->folder);
    int64_t bytes = 0;
    struct stat info;

    assert_non_null(dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (!fstatat(dirfd(dir), entry->d_name, &info, 0) && S_ISREG(info.st_mode))
            bytes += info.st_size;
        if (removes)
            unlinkat(dirfd(dir), entry->d_name, 0);
    }
    closedir(dir);
    return bytes;
}

static void forget(struct service *service)
{
    timeline_release(&service->timeline);
    recording_close(&service->recording);
    service->recording = (struct recording){.fd = -1};
}

static int tear_down(void **state)
{
    AUTO_FREE struct service *service = *state;

    recorder_close(service->recorder);
    forget(service);
    walk_folder(service, true);
    return rmdir(service->folder);
}

static void start_recorder(struct service *service, int64_t keep_bytes)
{
    struct recorder_options options = {.folder = service->folder, .keep_bytes = keep_bytes};

    recorder_close(service->recorder);
    service->age_ms = 0;
    assert_int_equal(recorder_open(&options, &service->recorder, NULL), 0);
}

static void snapshot_after(struct service *service, int64_t ms)
{
    struct report *report = report_create();
    int64_t owned = 0;

    report->target = (struct report_target){.pid = service->pid,
                                            .command = "app",
                                            .program = "app",
                                            .exited = service->oom_killed,
                                            .oom_killed = service->oom_killed};
    report->mode = "exact";
    report->started_at = "";
    report->estimated = service->margin;
    report->trigger = service->trigger;
    report->taken_at = service->wall_ms += ms;
    report->duration_ms = service->age_ms += ms;
    for (size_t i = 0; i < OWNERS; i++) {
        owned += service->held[i];
        vec_push(&report->sites, (struct site){.category = "app",
                                               .live_bytes = service->held[i],
                                               .resident_bytes = service->held[i],
                                               .live_margin_bytes = service->margin,
                                               .frames = &stacks[i],
                                               .frame_count = 1});
    }
    vec_push(&report->categories,
             (struct category){"app", {.resident_bytes = owned, .malloc = {.live_bytes = owned}}});
    vec_push(&report->categories,
             (struct category){"Unknown", {.resident_bytes = service->unowned}});
    report->total.resident_bytes = report->total.peak_resident_bytes = owned + service->unowned;
    vec_push(&report->categories, (struct category){CATEGORY_MALLOC_BEFORE_ATTACH,
                                                    {.resident_bytes = service->before_attach}});
    report->total.resident_bytes += service->before_attach;
    if (service->leak)
        vec_push(&report->findings,
                 (struct finding){.kind = FINDING_LEAK,
                                  .text = "a leak",
                                  .category = "app",
                                  .owner = service->leak,
                                  .site = FIGURE_UNKNOWN,
                                  .resident_bytes = service->held[service->leak - owners]});
    assert_true(recorder_add(service->recorder, report, RECORD_PERIODIC));
    service->trigger = NULL;
    report_release(report);
}

/* So many snapshots, ten seconds apart, before each of which `*figure` rises by `bytes`. */
static void grow(struct service *service, int count, int64_t *figure, int64_t bytes)
{
    for (int i = 0; i < count; i++) {
        *figure += bytes;
        snapshot_after(service, 10 * SECOND);
    }
}

static void rest(struct service *service, int count)
{
    grow(service, count, &service->unowned, 0);
}

static void read_back(struct service *service)
{
    forget(service);
    assert_int_equal(recording_open(service->folder, &service->recording, NULL), 0);
    timeline_init(&service->timeline, &service->recording);
    assert_int_equal(service->recording.warnings.count, 0);
}

/* Returns that many events of the kind, and checks that there are no more. */
static const struct timeline_event *const *events(struct service *service, const char *kind,
                                                  size_t count)
{
    const struct timeline_event **found =
        arena_alloc(&service->timeline.arena, service->timeline.events.count, sizeof(*found));
    size_t seen = 0;

    vec_for_each (event, &service->timeline.events) {
        if (strcmp(event->kind, kind) == 0)
            found[seen++] = event;
    }
    assert_int_equal(seen, count);
    return found;
}

static void assert_only_cause(const struct timeline_event *event, int owner)
{
    assert_int_equal(event->cause_count, 1);
    assert_string_equal(event->causes->owner->function, owners[owner].function);
}

static void test_a_week_stays_within_keep_and_tells_its_incidents(void **state)
{
    struct service *service = *state;
    const int64_t keep = MIB, step = 10 * MINUTE;

    start_recorder(service, keep);
    for (int64_t at = step; at <= 7 * DAY; at += step) {
        service->held[SESSIONS] += at > DAY && at <= DAY + 2 * HOUR ? 10 * MIB : 0;
        service->held[TILES] += at > 4 * DAY && at <= 4 * DAY + HOUR ? 30 * MIB : 0;
        service->held[BUFFERS] = at == 2 * DAY ? 40 * MIB : 0;
        service->trigger = at == 3 * DAY ? "room<10%" : NULL;
        snapshot_after(service, step);
        if (at % (6 * HOUR) == 0)
            assert_in_range(walk_folder(service, false), 1, keep);
    }
    read_back(service);
    assert_in_range(service->timeline.points.count, 200, 256);
    assert_int_equal(service->timeline.points.items->at_ms, NEW_YEAR + step);
    assert_int_equal(events(service, "trigger", 1)[0]->at_ms, NEW_YEAR + 3 * DAY);

    const struct timeline_event *const *growth = events(service, "growth", 3);

    assert_only_cause(growth[0], SESSIONS);
    assert_int_equal(growth[0]->at_ms, NEW_YEAR + DAY);
    assert_int_equal(growth[0]->until_ms, NEW_YEAR + DAY + 2 * HOUR);
    assert_only_cause(growth[1], BUFFERS);
    assert_int_equal(growth[1]->until_ms, NEW_YEAR + 2 * DAY);
    assert_only_cause(growth[2], TILES);
    assert_int_equal(growth[2]->bytes, 180 * MIB);
}

struct shelf {
    struct kept all[MOST_SNAPSHOTS + 1];
    size_t count;
};

static void shelve(struct shelf *shelf, struct kept kept, int64_t keep)
{
    shelf->all[shelf->count++] = kept;
    for (size_t i; (i = thinning_choose(shelf->all, shelf->count, keep)) < shelf->count;) {
        assert_true(i + 1 < shelf->count);
        memmove(shelf->all + i, shelf->all + i + 1, (--shelf->count - i) * sizeof(kept));
    }
}

static void test_a_week_of_large_snapshots_thins_with_age(void **state)
{
    AUTO_FREE struct shelf *shelf = mem_alloc(1, sizeof(*shelf));
    uint64_t seed = 1;
    int64_t bytes = 0;
    size_t alarms = 0, peaks = 0;

    (void)state;
    for (int64_t at = 0; at <= 7 * DAY; at += 10 * SECOND)
        shelve(shelf,
               (struct kept){.entry = {.bytes = MIB + (int64_t)random_below(&seed, 2 * MIB)},
                             .elapsed_ms = at,
                             .height = (at % DAY == HOUR ? 600 : 500) * MIB +
                                       (int64_t)random_below(&seed, MIB),
                             .is_alarm = at % DAY == 5 * HOUR},
               RECORDER_DEFAULT_KEEP);
    for (const struct kept *kept = shelf->all; kept < shelf->all + shelf->count; kept++) {
        bytes += kept->entry.bytes;
        alarms += kept->is_alarm;
        peaks += kept->height >= 600 * MIB;
        if (kept > shelf->all)
            assert_in_range(kept->elapsed_ms - kept[-1].elapsed_ms, 10 * SECOND,
                            MAX((7 * DAY - kept[-1].elapsed_ms) / 4, 10 * SECOND));
    }
    assert_in_range(bytes, RECORDER_DEFAULT_KEEP * 0.95, RECORDER_DEFAULT_KEEP);
    assert_int_equal(alarms, 7);
    assert_int_equal(peaks, 7);
}

static void test_alarms_without_end_leave_room_and_small_snapshots_are_counted(void **state)
{
    AUTO_FREE struct shelf *shelf = mem_alloc(1, sizeof(*shelf));
    size_t plain = 0;

    (void)state;
    for (int64_t i = 0; i < 2LL * MOST_SNAPSHOTS; i++)
        shelve(shelf,
               (struct kept){.entry = {.bytes = 1},
                             .elapsed_ms = i * SECOND,
                             .is_alarm = i % 8,
                             .height = i == 8 ? MIB : 0},
               RECORDER_DEFAULT_KEEP);
    assert_int_equal(shelf->count, MOST_SNAPSHOTS);
    for (size_t i = 0; i < shelf->count; i++)
        plain += !shelf->all[i].is_alarm;
    assert_in_range(plain, MOST_SNAPSHOTS / 5, MOST_SNAPSHOTS / 4);
    shelve(shelf, (struct kept){.entry = {.bytes = 1}, .elapsed_ms = DAY}, 3LL * 4096);
    assert_int_equal(shelf->count, 2);
    assert_int_equal(shelf->all[0].height, MIB);
}

/* At one rate and with no pause, the total is a straight line. */
static void test_incidents_that_run_into_each_other_stay_apart(void **state)
{
    struct service *service = *state;

    for (uint64_t seed = 1; seed <= 12; seed++) {
        uint64_t dice = seed;
        int first = 3 + (int)random_below(&dice, 12), second = 3 + (int)random_below(&dice, 12);
        int pause = seed % 2 ? 0 : (int)random_below(&dice, 5);
        int64_t rate = (2 + (int64_t)random_below(&dice, 8)) * MIB;

        walk_folder(service, true);
        service->held[SESSIONS] = service->held[TILES] = 0;
        start_recorder(service, 64 * MIB);
        rest(service, 3);
        grow(service, first, &service->held[SESSIONS], rate);
        rest(service, pause);
        grow(service, second, &service->held[TILES], rate);
        rest(service, 2);
        read_back(service);

        const struct timeline_event *const *growth = events(service, "growth", 2);

        assert_only_cause(growth[0], SESSIONS);
        assert_int_equal(growth[0]->point, 2);
        assert_int_equal(growth[0]->bytes, first * rate);
        assert_only_cause(growth[1], TILES);
        assert_int_equal(growth[1]->point, 2 + first + pause);
        assert_int_equal(growth[1]->causes->bytes, second * rate);
    }
}

static void test_a_site_that_moves_within_its_margin_is_not_accused(void **state)
{
    struct service *service = *state;

    start_recorder(service, MIB);
    service->margin = 8 * MIB;
    service->held[TILES] = 20 * MIB;
    rest(service, 1);
    service->held[TILES] += 10 * MIB;
    grow(service, 1, &service->unowned, 30 * MIB);
    read_back(service);

    const struct timeline_event *growth = events(service, "growth", 1)[0];

    assert_int_equal(growth->cause_count, 1);
    assert_null(growth->causes->owner);
    assert_string_equal(growth->causes->category, "Unknown");
}

static void test_blocks_that_replace_those_from_before_the_attach_are_no_growth(void **state)
{
    struct service *service = *state;

    start_recorder(service, MIB);
    service->before_attach = 40 * MIB;
    rest(service, 1);
    for (int i = 0; i < 4; i++) {
        service->before_attach -= 10 * MIB;
        service->held[BUFFERS] += 10 * MIB;
        service->leak = i > 1 ? &owners[SESSIONS] : NULL;
        grow(service, 1, &service->held[SESSIONS], 3 * MIB);
    }
    read_back(service);

    const struct timeline_event *growth = events(service, "growth", 1)[0];

    assert_only_cause(growth, SESSIONS);
    assert_int_equal(growth->causes->bytes, 12 * MIB);
    assert_int_equal(growth->finding_count, 1);
}

/* As sampling does: it names a cause late, and forgets it once the growth has stopped. */
static void test_late_and_revised_estimates_give_one_span_for_each_incident(void **state)
{
    struct service *service = *state;

    start_recorder(service, MIB);
    service->margin = 30 * MIB;
    service->before_attach = MIB;
    rest(service, 2);
    for (int owner = SESSIONS; owner <= TILES; owner++) {
        grow(service, 1, &service->before_attach, 4 * MIB);
        service->before_attach -= service->held[owner] = 4 * MIB;
        service->leak = &owners[owner];
        grow(service, 3, &service->held[owner], 8 * MIB);
        service->before_attach += service->held[owner];
        service->held[owner] = 0;
        service->leak = NULL;
        grow(service, 1, &service->before_attach, 2 * MIB);
        rest(service, 1);
    }
    read_back(service);

    const struct timeline_event *const *growth = events(service, "growth", 2);

    for (int owner = SESSIONS; owner <= TILES; owner++) {
        assert_only_cause(growth[owner], owner);
        assert_int_equal(growth[owner]->bytes, 30 * MIB);
    }
}

static void test_a_finding_is_told_once_though_memory_stays_level(void **state)
{
    struct service *service = *state;

    start_recorder(service, MIB);
    rest(service, 2);
    service->leak = &owners[TILES];
    grow(service, 3, &service->held[TILES], 1000);
    service->leak = NULL;
    rest(service, 2);
    read_back(service);
    events(service, "growth", 0);
    assert_int_equal(events(service, "finding", 1)[0]->point, 2);
    assert_int_equal(events(service, "finding", 1)[0]->bytes, 3000);
}

static void test_a_slow_leak_is_found_beneath_ups_and_downs(void **state)
{
    struct service *service = *state;

    start_recorder(service, 64 * MIB);
    for (int i = 0; i <= 40; i++) {
        service->held[BUFFERS] = i % 2 ? 100 * MIB : 0;
        grow(service, 1, &service->held[SESSIONS], MIB / 4);
    }
    read_back(service);
    assert_only_cause(events(service, "overall", 1)[0], SESSIONS);
}

static void test_restarts_are_no_growth_and_no_fall(void **state)
{
    struct service *service = *state;

    start_recorder(service, MIB);
    service->held[SESSIONS] = 200 * MIB;
    rest(service, 2);
    /* What was counted before is now nobody's. */
    start_recorder(service, MIB);
    service->unowned += service->held[SESSIONS] + 30 * MIB;
    service->held[SESSIONS] = 0;
    rest(service, 2);
    service->oom_killed = true;
    rest(service, 1);
    start_recorder(service, MIB);
    service->oom_killed = false;
    service->pid++;
    service->unowned = 5 * MIB;
    rest(service, 2);
    read_back(service);
    events(service, "growth", 0);
    events(service, "fall", 0);
    assert_int_equal(events(service, "start", 3)[2]->point, 5);
    assert_int_equal(events(service, "oom", 1)[0]->point, 4);
    assert_int_equal(vec_last(&service->timeline.points)->elapsed_ms, MINUTE);
}

static int64_t point_at(struct service *service, const char *text)
{
    struct when when;
    size_t index = 0;

    assert_true(when_parse(text, &when));
    return recording_find(&service->recording, when, &index, NULL) ?: (int64_t)index;
}

static void test_a_clock_that_is_set_back_changes_no_order(void **state)
{
    struct service *service = *state;

    start_recorder(service, 128 << 10);
    for (int i = 0; i < 60; i++) {
        service->wall_ms -= i == 50 ? DAY : i == 55 ? 365 * DAY : 0;
        if (i == 55)
            start_recorder(service, 128 << 10);
        grow(service, 1, &service->held[SESSIONS], 2 * MIB);
    }
    read_back(service);
    for (size_t i = 1; i < service->timeline.points.count; i++) {
        const struct timeline_point *point = &service->timeline.points.items[i];

        assert_true(point->elapsed_ms > point[-1].elapsed_ms);
        assert_true(point->resident_bytes > point[-1].resident_bytes);
    }
    assert_int_equal(vec_last(&service->timeline.points)->resident_bytes, 170 * MIB);
    assert_non_null(strstr(events(service, "clock", 2)[0]->text, "set back by 24h00m"));
    assert_non_null(strstr(events(service, "growth", 2)[0]->text, "108.0 MB in 9m00s"));
    assert_int_equal(point_at(service, "-20s"), service->timeline.points.count - 3);
}

static void assert_span(struct service *service, const char *from, const char *to, int rc,
                        size_t first, size_t last)
{
    struct when ends[2] = {0};
    size_t indexes[2] = {0};

    assert_true((!from || when_parse(from, &ends[0])) && (!to || when_parse(to, &ends[1])));
    assert_int_equal(recording_find_span(&service->recording, ends[0], ends[1], indexes, NULL), rc);
    if (!rc)
        assert_memory_equal(indexes, ((size_t[]){first, last}), sizeof(indexes));
}

static void test_times_lead_to_their_snapshots(void **state)
{
    static const char *const bad[] = {"",
                                      "now",
                                      "25:00",
                                      "14:61",
                                      "14",
                                      "14:05x",
                                      "14:05:",
                                      "-",
                                      "--5m",
                                      "10m",
                                      "2027-02-30T00:00:00Z"};
    struct service *service = *state;

    start_recorder(service, MIB);
    service->wall_ms += 700 - HOUR;
    /* Snapshot N is N hours after New Year in Greenwich, and the last is at 06:00 on the 2nd. */
    for (int i = 0; i <= 30; i++) {
        service->held[TILES] = i == 7 ? 9 * MIB : 0;
        snapshot_after(service, HOUR);
    }
    read_back(service);
    assert_int_equal(point_at(service, "end"), 30);
    assert_int_equal(point_at(service, "peak"), 7);
    assert_int_equal(point_at(service, "-2h"), 28);
    assert_int_equal(point_at(service, "05:10"), 29);
    assert_int_equal(point_at(service, "06:45:30"), 7);
    assert_int_equal(point_at(service, "2027-01-01T05:00:00+02:00"), 3);
    assert_int_equal(point_at(service, "-31h"), -ERANGE);
    assert_int_equal(point_at(service, "2027-01-02T06:02:00Z"), -ERANGE);
    assert_span(service, NULL, NULL, 0, 0, 30);
    assert_span(service, "-99h", "-1h", 0, 0, 29);
    assert_span(service, "05:00", "07:00", 0, 29, 30);
    assert_span(service, "23:00", "01:00", 0, 23, 25);
    assert_span(service, "12:00", "10:00", -EINVAL, 0, 0);
    assert_span(service, "2027-02-01T00:00:00Z", NULL, -ERANGE, 0, 0);
    setenv("TZ", "EAST-3", 1);
    tzset();
    assert_int_equal(point_at(service, "12:00"), 9);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(when_parse(bad[i], &(struct when){0}));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_week_stays_within_keep_and_tells_its_incidents),
        TEST(test_a_week_of_large_snapshots_thins_with_age),
        TEST(test_alarms_without_end_leave_room_and_small_snapshots_are_counted),
        TEST(test_incidents_that_run_into_each_other_stay_apart),
        TEST(test_a_site_that_moves_within_its_margin_is_not_accused),
        TEST(test_blocks_that_replace_those_from_before_the_attach_are_no_growth),
        TEST(test_late_and_revised_estimates_give_one_span_for_each_incident),
        TEST(test_a_finding_is_told_once_though_memory_stays_level),
        TEST(test_a_slow_leak_is_found_beneath_ups_and_downs),
        TEST(test_restarts_are_no_growth_and_no_fall),
        TEST(test_a_clock_that_is_set_back_changes_no_order),
        TEST(test_times_lead_to_their_snapshots),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
