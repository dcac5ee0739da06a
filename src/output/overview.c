#include "overview.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/model/set_summary.h"

#include <ctype.h>
#include <inttypes.h>

#define MOST_WARNINGS 20

struct shared_warning {
    const char *text;
    const struct report *first;
    size_t others;
};

/* Workers have the same troubles, with different figures. */
static uint64_t hash_words(const char *text)
{
    uint64_t hash = 0;

    for (; *text; text++) {
        if (isalpha((unsigned char)*text))
            hash = hash_bytes(hash, text, 1);
    }
    return hash;
}

/* The first process's are also those of the whole run, so they name no process. */
static void add_warnings(struct report *overview, const struct process_list *processes)
{
    VEC(struct shared_warning) all = {0};
    struct table places = {0};

    vec_for_each (process, processes) {
        if ((*process)->target.exited && overview->members.process_count &&
            process != processes->items)
            continue;
        vec_for_each (text, &(*process)->warnings) {
            uint64_t key = hash_words(*text);
            size_t place = (size_t)table_get(&places, key);

            if (place && all.items[place - 1].first != *process) {
                all.items[place - 1].others++;
                continue;
            }
            vec_push(&all, (struct shared_warning){*text, *process, 0});
            table_put(&places, key, (void *)all.count);
        }
    }
    for (size_t i = 0; i < MIN(all.count, MOST_WARNINGS); i++) {
        const struct shared_warning *each = &all.items[i];
        int64_t pid = each->first->target.pid;

        if (each->others)
            report_warn(overview, "pid %" PRId64 " and %zu more: %s", pid, each->others,
                        each->text);
        else if (each->first != processes->items[0])
            report_warn(overview, "pid %" PRId64 ": %s", pid, each->text);
        else
            vec_push(&overview->warnings, each->text);
    }
    if (all.count > MOST_WARNINGS)
        report_warn(overview, "%zu more warnings are shown with their processes",
                    all.count - MOST_WARNINGS);
    table_release(&places);
    vec_free(&all);
}

struct report *family_overview(const struct report *report)
{
    struct report *overview = family_as_process(report->family);
    struct process_list processes = report_processes(report);

    vec_push(&overview->children, report_retain((struct report *)report));
    overview->check = report->check;
    if (report->set)
        overview->overhead_ppm = report->set->overhead_ppm;
    if (report->set && report->set->cgroup)
        overview->target.command = overview->target.program = basename(report->set->cgroup);
    add_warnings(overview, &processes);
    vec_free(&processes);
    return overview;
}

bool process_has_left(const struct report *report, const struct report *process)
{
    return process->target.exited && report->set && report->family &&
           report->family->members.process_count > 0;
}
