/* Triggers on a fake clock. */
#include "nmtbpf/analysis/trigger.h"
#include "nmtbpf/model/headroom.h"
#include "unit.h"

#define MIB (1LL << 20)
#define PACE 100

static struct trigger_watch *watch_for(const char *first, const char *second, bool is_family)
{
    struct trigger_list list = {0};

    assert_int_equal(trigger_list_add(&list, first, NULL), 0);
    if (second)
        assert_int_equal(trigger_list_add(&list, second, NULL), 0);
    return trigger_watch_create(&list, PACE, is_family);
}

/* Two processes with `mib` each, half of it shared, or one; under a limit of 1,000 MiB. */
static struct firing observe_scan(struct trigger_watch *watch, int64_t second, int64_t scanned,
                                  int64_t mib, size_t processes)
{
    struct headroom limit = {
        .unit = "bytes", .limit = 1000 * MIB, .used = mib * MIB, .room = (1000 - mib) * MIB};
    struct report figures = {.total = {.resident_bytes = mib * MIB, .pss_bytes = mib * MIB * 3 / 4},
                             .headroom = &limit,
                             .headroom_count = 1};
    struct watched_process living[] = {{&figures, scanned * 1000}, {&figures, scanned * 1000}};
    struct firing firing;
    bool has_fired = trigger_watch_observe(watch, living, processes, second * 1000, &firing);

    assert_int_equal(has_fired, *firing.conditions != '\0');
    return firing;
}

static struct firing observe(struct trigger_watch *watch, int64_t second, int64_t mib)
{
    return observe_scan(watch, second, second, mib, 1);
}

static void conditions_are_read_or_refused(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum trigger_figure figure;
        int64_t amount;
    } good[] = {{"resident>2GiB", TRIGGER_RESIDENT, 2048 * MIB},
                {" resident > 1.5 MB", TRIGGER_RESIDENT, 3 * MIB / 2},
                {"room<2.5%", TRIGGER_ROOM_SHARE, 25000},
                {"room<200M", TRIGGER_ROOM, 200 * MIB},
                {"growth>5MiB/s", TRIGGER_GROWTH, 5 * MIB},
                {"growth>60MiB/min", TRIGGER_GROWTH, MIB}};
    static const char *const bad[] = {
        "",           "resident",      "resident>",    "resident<2G",    "resident>=2G",
        "resident>2", "resident>10%",  "resident>0MB", "resident>-1G",   "resident>2G/s",
        "room>10%",   "room<100%",     "room<%",       "room<1.2.3%",    "growth>5MiB",
        "growth>/s",  "growth>5M/day", "rss>1G",       "resident>1e9GB", "resident>1G,room<10%"};

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        struct trigger_list list = {0};

        assert_int_equal(trigger_list_add(&list, good[i].text, NULL), 0);
        assert_int_equal(list.items[0].figure, good[i].figure);
        assert_int_equal(list.items[0].amount, good[i].amount);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(trigger_list_add(&(struct trigger_list){0}, bad[i], NULL), -EINVAL);
}

static void any_text_is_a_sound_condition_or_an_error(void **state)
{
    (void)state;
    static const char *const words[] = {"resident", "room", "growth", ">",  "<", "5", "99999",
                                        ".",        "%",    "GiB",    "/s", "/", " ", "\xff"};
    struct trigger_list list = {0};
    uint64_t seed = 1;

    for (int i = 0; i < 100000; i++) {
        char text[128], *end = stpcpy(text, words[random_below(&seed, 3)]);

        for (uint64_t count = random_below(&seed, 9); count; count--)
            end = stpcpy(end, words[random_below(&seed, ARRAY_SIZE(words))]);
        if (!trigger_list_add(&list, text, NULL))
            assert_true(list.items[list.count - 1].amount > 0);
    }
    assert_int_equal(list.count, MOST_TRIGGERS);
}

static void a_trigger_is_armed_again_only_once_it_has_cleared(void **state)
{
    (void)state;
    struct trigger_watch *watch = watch_for("resident>500MiB", "room<10%", false);
    int64_t second = 0;

    assert_string_equal(observe(watch, second++, 500).conditions, "");
    assert_string_equal(observe(watch, second++, 501).figures, "resident is 501.0 MB");
    while (++second < 1000)
        assert_string_equal(observe(watch, second, second % 2 ? 490 : 510).conditions, "");
    assert_string_equal(observe(watch, second++, 950).figures, "room is 5.0%");
    assert_string_equal(observe(watch, second++, 440).conditions, "");
    assert_string_equal(observe(watch, second++, 950).conditions, "resident>500MiB, room<10%");
    for (int i = 0; i < 61; i++)
        observe(watch, second++, 490);
    assert_string_equal(observe(watch, second++, 510).conditions, "resident>500MiB");
    trigger_watch_destroy(watch);
}

static void growth_goes_by_the_times_of_the_scans(void **state)
{
    (void)state;
    struct trigger_watch *watch = watch_for("growth>5MiB/s", NULL, false);

    /* Each scan finds 40 MiB more, but they are ten seconds apart. */
    for (int64_t second = 0; second <= 100; second++)
        assert_string_equal(
            observe_scan(watch, second, second / 10 * 10, 100 + second / 10 * 40, 1).conditions,
            "");
    for (int64_t second = 101; second < 110; second++)
        assert_string_equal(observe(watch, second, 500).conditions, "");
    assert_string_equal(observe(watch, 110, 509).conditions, "");
    assert_string_equal(observe(watch, 111, 518).figures, "growth is 6.0 MB/s");
    assert_string_equal(observe(watch, 112, 527).conditions, "");
    trigger_watch_destroy(watch);
}

static void a_family_is_measured_by_its_pss(void **state)
{
    (void)state;
    struct trigger_watch *watch = watch_for("resident>700MiB", NULL, true);

    assert_string_equal(observe_scan(watch, 0, 0, 400, 2).conditions, "");
    assert_string_equal(observe_scan(watch, 1, 1, 480, 2).figures, "resident is 720.0 MB");
    trigger_watch_destroy(watch);
}

static void a_flapping_condition_keeps_to_the_budget_and_silences_no_other(void **state)
{
    (void)state;
    struct trigger_watch *watch = watch_for("resident>500MiB", "room<10%", false);
    const int64_t seconds = 24LL * 3600, full_ms = 1500, plain_ms = 50;
    int64_t spent_ms = 0, full_count = 0, second = 1;

    for (struct firing firing = {0}; second < seconds || !firing.is_affordable || second % 2;
         second++) {
        firing = observe(watch, second, second % 2 ? 600 : 100);
        if (!*firing.conditions)
            continue;
        spent_ms += firing.is_affordable ? full_ms : plain_ms;
        full_count += firing.is_affordable;
        trigger_watch_charge(watch, second * 1000,
                             (firing.is_affordable ? full_ms : plain_ms) * 1000000);
    }
    assert_in_range(spent_ms, seconds * 1000 / PACE * 9 / 10, seconds * 1000 / PACE * 105 / 100);
    assert_true(full_count > 400);

    struct firing last = observe(watch, second, 950);

    assert_string_equal(last.conditions, "room<10%");
    assert_false(last.is_affordable);
    trigger_watch_destroy(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conditions_are_read_or_refused),
        cmocka_unit_test(any_text_is_a_sound_condition_or_an_error),
        cmocka_unit_test(a_trigger_is_armed_again_only_once_it_has_cleared),
        cmocka_unit_test(growth_goes_by_the_times_of_the_scans),
        cmocka_unit_test(a_family_is_measured_by_its_pss),
        cmocka_unit_test(a_flapping_condition_keeps_to_the_budget_and_silences_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
