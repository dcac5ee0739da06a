/* time_names FILE: prints the processor time, in ms, of each stage that makes and reads stacks.
 * The last stages work on 100,000 sites of 16 frames, drawn from the file's own code. */
#include "nmtbpf/analysis/turnover.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/symbolize/symbolize.h"
#include "nmtbpf/unwind/unwind.h"

#include <time.h>

#define SITES 100000
#define FRAMES 16
#define REFRESHES 20

static void lap(const char *stage, int rounds, clock_t *since)
{
    printf("%s %f\n", stage, (double)(clock() - *since) * 1000 / CLOCKS_PER_SEC / rounds);
    *since = clock();
}

static void add_sites(struct report *report, struct symbolizer *symbolizer,
                      const struct unwind_table *table)
{
    for (size_t id = 0; id < SITES; id++) {
        const struct frame **frames = arena_alloc(&report->arena, FRAMES, sizeof(*frames));

        /* As in a real program, outer frames are shared by ever more sites. */
        for (size_t i = 0; i < FRAMES; i++) {
            size_t row = (id >> i) * 7919 % table->rows.count;

            symbolizer_resolve(symbolizer, table->rows.items[row].vaddr + 1, &frames[i]);
        }
        vec_push(
            &report->sites,
            (struct site){.id = id, .live_bytes = 100, .frames = frames, .frame_count = FRAMES});
    }
}

static void watch_for_leaks(struct report *report)
{
    struct leak_detector *detector = leak_detector_create();

    for (int refresh = 0; refresh < REFRESHES; refresh++) {
        report->duration_ms += 1000;
        report->findings.count = 0;
        for (size_t i = 0; i < SITES; i += 10)
            report->sites.items[i].live_bytes += 1000;

        leak_suspect_list suspects = {0};

        leak_detector_observe(detector, report->duration_ms, report->sites.items, SITES);

        struct site_trends *trends = leak_detector_trends(detector, &(struct turnover_rates){0});

        site_trends_find_suspects(trends, report, NULL, NULL, &suspects);
        site_trends_destroy(trends);
        report_add_leaks(report, &suspects, NULL, NULL);
        vec_free(&suspects);
    }
    leak_detector_destroy(detector);
}

int main(int argc, char **argv)
{
    struct unwind_table table = {0};
    clock_t since = clock();
    struct elf_file *file;

    if (argc != 2 || elf_file_open_path(argv[1], &file) != 0)
        return 1;
    unwind_table_build(file, &table);
    lap("table", 1, &since);

    struct symbolizer *symbolizer = symbolizer_create(file, argv[1], NULL);
    struct report *report = report_create();

    add_sites(report, symbolizer, &table);
    lap("naming", 1, &since);
    vec_for_each (site, &report->sites)
        site_responsible_frame(site);
    lap("folding", 1, &since);
    watch_for_leaks(report);
    lap("leaks", REFRESHES, &since);
    report_release(report);
    symbolizer_destroy(symbolizer);
    vec_free(&table.rows);
    elf_file_close(file);
    return 0;
}
