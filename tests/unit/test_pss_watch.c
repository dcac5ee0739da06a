/* The peak of a family's Pss, from /proc files that the test writes. */
#include "../../src/account/pss_watch.h"

#include "unit.h"

#include <sys/mman.h>

#define MB (1LL << 20)
#define SHARERS 5

static int file_of(char *text)
{
    int fd = memfd_create("proc", 0);

    assert_true(dprintf(fd, "%s", text) > 0);
    free(text);
    return fd;
}

struct family {
    struct pss_watch watch;
    struct pss_process processes[SHARERS];
};

/* In MB. `counted` is what `status` has. It has taken 1,000 faults. */
static struct pss_process *show(struct pss_process *process, int pss, int resident, int counted)
{
    process->rollup_fd = file_of(mem_printf("\nRss: %d kB\nPss: %d kB", resident << 10, pss << 10));
    process->status_fd =
        file_of(mem_printf("\nVmHWM: %d kB\nVmRSS: %d kB", counted << 10, counted << 10));
    process->stat_fd = file_of(mem_strdup("7 (a) b) S 1 7 7 0 -1 4194368 1000 0"));
    return process;
}

static void sample(struct family *family, struct pss_process *const *each)
{
    pss_watch_sample(&family->watch, each, SHARERS, 25);
    for (size_t i = 0; i < SHARERS; i++)
        pss_process_close(each[i]);
}

/* They share 40 MB, and have 5 MB each. */
static void sample_sharers(struct family *family)
{
    struct pss_process *each[SHARERS];

    *family = (struct family){0};
    for (size_t i = 0; i < SHARERS; i++)
        each[i] = show(&family->processes[i], 13, 45, 45);
    sample(family, each);
}

static void end(struct family *family, size_t index, int64_t pss, int64_t resident, int64_t faults)
{
    struct usage last = {
        .pss_bytes = pss, .resident_bytes = resident, .peak_resident_bytes = resident};

    pss_watch_note_end(&family->watch, &family->processes[index], &last, 1000 + faults, 30);
}

static int64_t margin(const struct family *family)
{
    struct report report = {0};

    pss_watch_report(&family->watch, &report);
    assert_int_equal(report.members.peak_pss_bytes, 65 * MB);
    return report.members.peak_pss_margin_bytes;
}

static void pages_left_by_ended_sharers_are_no_growth(void **state)
{
    struct family family;

    (void)state;
    sample_sharers(&family);
    for (int64_t i = 0; i < SHARERS; i++)
        end(&family, i, 5 * MB + 40 * MB / (SHARERS - i), 45 * MB, 0);
    assert_int_equal(margin(&family), 0);
}

static void pages_copied_after_the_last_sample_may_have_raised_the_peak(void **state)
{
    struct family family;

    (void)state;
    sample_sharers(&family);
    end(&family, 0, 21 * MB, 45 * MB, 10 * MB / (int64_t)page_size());
    assert_int_equal(margin(&family), 8 * MB);
}

static void huge_pages_taken_after_the_last_sample_may_have_raised_the_peak(void **state)
{
    struct family family;

    (void)state;
    sample_sharers(&family);
    end(&family, 0, 33 * MB, 65 * MB, 10);
    assert_int_equal(margin(&family), 20 * MB);
}

/* The kernel lets smaps_rollup be read while munmap takes the pages away. */
static void a_sample_during_the_fall_of_a_spike_keeps_its_height(void **state)
{
    struct family family;
    struct pss_process *each[SHARERS];

    (void)state;
    sample_sharers(&family);
    for (size_t i = 0; i < SHARERS; i++)
        each[i] = show(&family.processes[i], 13, 45, i ? 45 : 75);
    sample(&family, each);
    assert_int_equal(margin(&family), 30 * MB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_left_by_ended_sharers_are_no_growth),
        cmocka_unit_test(pages_copied_after_the_last_sample_may_have_raised_the_peak),
        cmocka_unit_test(huge_pages_taken_after_the_last_sample_may_have_raised_the_peak),
        cmocka_unit_test(a_sample_during_the_fall_of_a_spike_keeps_its_height),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
