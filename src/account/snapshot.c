/* From a snapshot to a report: names, and the findings that need them. */
#include "snapshot.h"

#include "nmtbpf/analysis/finding_log.h"
#include "nmtbpf/analysis/headroom_callers.h"
#include "nmtbpf/analysis/heap_verdicts.h"
#include "nmtbpf/analysis/object_verdicts.h"
#include "nmtbpf/model/folding.h"

#include <pthread.h>

struct finding_memory {
    struct shared shared;
    pthread_mutex_t lock;
    const struct finding_log *log;
};

struct account_snapshot {
    struct shared shared;
    struct report *figures;
    struct site_trends *trends;
    leak_suspect_list suspects; /* that the way of counting has found */
    struct growth_evidence growth;
    struct series anonymous;
    int64_t began_ms, ended_ms, minor_faults;
    struct object_evidence objects;
    struct heap_set *heaps;
    const struct holder_trends *holders, *trends_holders; /* which `trends` points to */
    const struct image *image;
    struct stack_source *stacks;
    struct finding_memory *memory;
    const struct finding_log *log; /* the memory's, when the snapshot was made */
};

static void destroy_memory(void *self)
{
    struct finding_memory *memory = self;

    shared_release(memory->log);
    free(memory);
}

struct finding_memory *finding_memory_create(void)
{
    struct finding_memory *memory = mem_alloc(1, sizeof(*memory));

    *memory = (struct finding_memory){.shared = SHARED(destroy_memory),
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    return memory;
}

static void destroy(void *self)
{
    struct account_snapshot *snapshot = self;

    report_release(snapshot->figures);
    site_trends_destroy(snapshot->trends);
    vec_free(&snapshot->suspects);
    shared_release(snapshot->objects.samples);
    heap_set_release(snapshot->heaps);
    shared_release(snapshot->holders);
    shared_release(snapshot->trends_holders);
    shared_release(snapshot->image);
    shared_release(snapshot->stacks);
    shared_release(snapshot->memory);
    shared_release(snapshot->log);
    free(snapshot);
}

const struct account_snapshot *snapshot_create(struct report *figures, struct site_trends *trends,
                                               const struct growth_evidence *growth,
                                               const struct series *anonymous,
                                               const struct observation *observation,
                                               struct stack_source *stacks,
                                               struct finding_memory *memory)
{
    struct account_snapshot *snapshot = mem_alloc(1, sizeof(*snapshot));
    struct heap_set *heaps = observation->scan->heaps;
    int64_t started_ms = observation->now_ms - figures->duration_ms;

    *snapshot = (struct account_snapshot){
        .shared = SHARED(destroy),
        .figures = figures,
        .trends = trends,
        .suspects = observation->allocations->suspects,
        .growth = *growth,
        .anonymous = *anonymous,
        .began_ms = observation->fate.began_ms - started_ms,
        .ended_ms = observation->fate.ended_ms - started_ms,
        .minor_faults = observation->scan->minor_faults,
        .objects = observation->allocations->objects,
        .heaps = heaps ? heap_set_retain(heaps) : NULL,
        .holders = shared_retain(observation->holders),
        .trends_holders = shared_retain(observation->holders),
        .image = shared_retain(observation->image),
        .stacks = shared_retain(stacks),
        .memory = shared_retain(memory),
    };
    pthread_mutex_lock(&memory->lock);
    snapshot->log = shared_retain(memory->log);
    pthread_mutex_unlock(&memory->lock);
    vec_unshare(&snapshot->suspects);
    shared_retain(snapshot->objects.samples);
    return snapshot;
}

static bool has_warning(const struct report *report, const char *text)
{
    vec_for_each (warning, &report->warnings) {
        if (strcmp(*warning, text) == 0)
            return true;
    }
    return false;
}

void snapshot_add_inspection(const struct account_snapshot *waiting,
                             const struct holder_trends *holders)
{
    struct account_snapshot *snapshot = (struct account_snapshot *)waiting;

    if (holders == snapshot->holders) {
        report_warn(
            snapshot->figures,
            "the heap was not inspected for this snapshot: none could be read within the "
            "time and memory allowed; `nmtbpf inspect -p PID` takes the time that it needs");
        return;
    }
    shared_release(snapshot->holders);
    snapshot->holders = shared_retain(holders);
    vec_for_each (warning, &holders->inspection->warnings) {
        if (!has_warning(snapshot->figures, *warning))
            report_warn(snapshot->figures, "%s", *warning);
    }
}

const struct report *account_figures(const struct account_snapshot *snapshot)
{
    return snapshot->figures;
}

struct process_life snapshot_life(const struct account_snapshot *snapshot)
{
    return (struct process_life){snapshot->trends, &snapshot->anonymous, snapshot->began_ms,
                                 snapshot->ended_ms};
}

int64_t snapshot_minor_faults(const struct account_snapshot *snapshot)
{
    return snapshot->minor_faults;
}

static void name_site(struct site *site, void *context)
{
    const struct account_snapshot *snapshot = context;

    snapshot->stacks->name(snapshot->stacks, snapshot->image, site);
}

static bool pins_pages(const struct heap_set *set, const struct site *site)
{
    vec_for_each (heap, &set->heaps) {
        for (size_t i = 0; i < heap->pin_count; i++) {
            if (site->id == heap->pins[i].site_id)
                return true;
        }
    }
    return false;
}

static void warn_of_downloads(const struct image *image, struct report *report)
{
    vec_for_each (module, &image->modules) {
        const char *trouble =
            (*module)->symbolizer ? symbolizer_download_trouble((*module)->symbolizer) : NULL;

        if (trouble)
            report_warn(report, "debuginfod gave no names for %s: %s", (*module)->name, trouble);
    }
}

static void add_findings(const struct account_snapshot *snapshot, struct report *report)
{
    leak_suspect_list accused = {0}, candidates = {0};

    suspects_sort_out(report, &snapshot->suspects, name_site, (void *)snapshot, &accused,
                      &candidates);
    site_trends_find_suspects(snapshot->trends, report, name_site, (void *)snapshot, &accused);
    report_add_leaks(report, &accused, name_site, (void *)snapshot);
    if (snapshot->heaps)
        report_add_heaps(report, snapshot->heaps);
    report_add_growth(report, &snapshot->growth, &accused, &candidates);
    /* Those that the figures have are from the exit, and so the latest. */
    if (report->objects)
        report_add_objects(report, report->objects, report->objects->inspected_at_ms, name_site,
                           (void *)snapshot);
    else if (snapshot->holders)
        report_add_objects(report, &snapshot->holders->inspection->objects,
                           snapshot->holders->at_ms, name_site, (void *)snapshot);
    report_name_holders(report, snapshot->holders);
    report_add_small_objects(report, &snapshot->objects, snapshot->holders, name_site,
                             (void *)snapshot);
    vec_free(&accused);
    vec_free(&candidates);
}

struct report *account_report(const struct account_snapshot *snapshot, bool all_names)
{
    struct report *report = report_copy(snapshot->figures, snapshot);

    vec_for_each (site, &report->sites) {
        if (all_names || (snapshot->heaps && pins_pages(snapshot->heaps, site)))
            name_site(site, (void *)snapshot);
    }
    add_findings(snapshot, report);
    report_add_headroom_callers(report, name_site, (void *)snapshot);
    report_warn_of_missing_stacks(report);
    warn_of_downloads(snapshot->image, report);
    report_sort(report);
    report_add_past(report, snapshot->log);
    return report;
}

void account_remember(const struct account_snapshot *snapshot, const struct report *report)
{
    struct finding_memory *memory = snapshot->memory;
    struct report *own = report ? NULL : account_report(snapshot, false);

    pthread_mutex_lock(&memory->lock);

    const struct finding_log *earlier = memory->log;

    memory->log = finding_log_advance(earlier, report ?: own);
    pthread_mutex_unlock(&memory->lock);
    shared_release(earlier);
    report_release(own);
}
