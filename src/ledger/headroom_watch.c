#include "nmtbpf/ledger/headroom_watch.h"
#include "nmtbpf/target/glance.h"

#include "mapping_sources.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"

#include <fcntl.h>

/* A thread, a library or a large block each come with a few. */
#define NOISE_MAPPINGS 32
/* Splits are probed from one part in the first of the limit, which leaves most of the way there to
 * learn from, and until one part in the second. */
#define CROWDED_FROM 4
#define CROWDED_UNTIL 8
/* Scans grow dearer, and so rarer, with the mappings. So the count is taken this many ahead. */
#define SCANS_AHEAD 8

struct gauge {
    struct headroom headroom;
    uint64_t identity;
    struct series history;
};

struct gauge_list {
    VEC(struct gauge) gauges;
    struct arena arena;
};

struct headroom_watch {
    const struct categories *categories;
    struct gauge_list list;
    int64_t mapping_count, mapping_limit;
    bool crowded;
    struct mapping_cuts cuts;
    struct mapping_source source; /* while it is crowded */
};

struct headroom_watch *headroom_watch_create(const struct categories *categories)
{
    struct headroom_watch *watch = mem_alloc(1, sizeof(*watch));

    watch->categories = categories;
    watch->mapping_count = watch->mapping_limit = FIGURE_UNKNOWN;
    return watch;
}

static void release_gauges(struct gauge_list *list)
{
    vec_free(&list->gauges);
    arena_release(&list->arena);
}

void headroom_watch_destroy(struct headroom_watch *watch)
{
    release_gauges(&watch->list);
    mapping_cuts_release(&watch->cuts);
    free(watch);
}

void headroom_watch_note_split(struct headroom_watch *watch, const struct event *event)
{
    if (watch->crowded)
        mapping_cuts_add(&watch->cuts, event);
}

struct renewal {
    const struct gauge_list *old;
    struct gauge_list list;
    int64_t now_ms;
};

/* `now` has its kind, cgroup, limit and use. Without a limit there is no gauge. */
static void add_gauge(struct renewal *renewal, struct headroom now)
{
    bool is_count = strcmp(now.kind, HEADROOM_MAPPINGS) == 0;
    struct gauge gauge = {.identity = hash_text(hash_text(0, now.kind), now.cgroup)};

    if (now.limit == FIGURE_UNKNOWN || now.used == FIGURE_UNKNOWN)
        return;
    vec_for_each (old, &renewal->old->gauges) {
        if (old->identity == gauge.identity)
            gauge.history = old->history;
    }
    now.unit = is_count ? "count" : "bytes";
    now.room = MAX(now.limit - now.used, 0);

    struct outlook outlook =
        outlook_add(&gauge.history, (struct series_point){renewal->now_ms, now.used}, now.room,
                    is_count ? NOISE_MAPPINGS : OUTLOOK_NOISE_BYTES);

    now.growth_per_minute = outlook.per_minute;
    now.time_to_limit_ms = outlook.time_to_limit_ms;
    gauge.headroom = now;
    vec_push(&renewal->list.gauges, gauge);
}

/* The number that follows `label`; unknown for "unlimited". The label begins with a line feed,
 * which the kernel lets no name of a process put there. */
static int64_t number_after(const char *text, const char *label)
{
    int64_t number = glance_number(text, label);

    return number < 0 ? FIGURE_UNKNOWN : number;
}

/* False if the process has died meanwhile. */
static bool add_resource_limits(struct renewal *renewal, const struct target *target)
{
    static const struct {
        const char *kind, *limit, *used;
    } resources[] = {{HEADROOM_ADDRESS_SPACE, "\nMax address space", "\nVmSize:"},
                     {HEADROOM_DATA, "\nMax data size", "\nVmData:"}};
    AUTO_FREE char *limits = target_read_proc(target, "limits", NULL);
    AUTO_FREE char *status = target_read_proc(target, "status", NULL);

    for (size_t i = 0; i < ARRAY_SIZE(resources); i++) {
        int64_t limit = number_after(limits, resources[i].limit);
        int64_t used_kb = number_after(status, resources[i].used);

        if (used_kb == FIGURE_UNKNOWN)
            return false;
        /* The kernel lets mappings pass a soft limit of 0 on data, for valgrind's sake. */
        if (limit > 0)
            add_gauge(renewal,
                      (struct headroom){resources[i].kind, .limit = limit, .used = used_kb * 1024});
    }
    return true;
}

static void add_cgroup_limits(struct renewal *renewal, const struct cgroup_reading *reading)
{
    vec_for_each (ceiling, &reading->ceilings) {
        char *path = arena_printf(&renewal->list.arena, "%.*s", (int)ceiling->path_length,
                                  reading->charge.path);

        add_gauge(renewal,
                  (struct headroom){ceiling->throttles ? HEADROOM_CGROUP_HIGH : HEADROOM_CGROUP,
                                    text_clean(path), .limit = ceiling->limit_bytes,
                                    .used = ceiling->held_bytes});
    }
}

static int64_t read_mapping_limit(void)
{
    AUTO_FREE char *text = NULL;

    if (file_read(AT_FDCWD, "/proc/sys/vm/max_map_count", page_size(), &text, NULL))
        return FIGURE_UNKNOWN;
    return number_after(text, "");
}

static void follow_mappings(struct headroom_watch *watch, const struct headroom_input *input)
{
    int64_t count = (int64_t)input->vmas->vmas.count;
    int64_t gain = watch->mapping_count == FIGURE_UNKNOWN ? 0 : count - watch->mapping_count;

    watch->mapping_count = count;
    watch->mapping_limit = read_mapping_limit();
    watch->crowded = watch->mapping_limit > 0 &&
                     count + SCANS_AHEAD * MAX(gain, 0) >=
                         watch->mapping_limit / (watch->crowded ? CROWDED_UNTIL : CROWDED_FROM);
    if (watch->crowded)
        watch->source =
            mapping_source_find(&watch->cuts, input->vmas, input->mappings, watch->categories);
    else
        mapping_cuts_release(&watch->cuts);
}

void headroom_watch_refresh(struct headroom_watch *watch, const struct headroom_input *input)
{
    struct renewal renewal = {&watch->list, .now_ms = input->now_ms};
    const struct cgroup_reading *cgroup = cgroup_watch_reading(input->cgroup);

    if (!add_resource_limits(&renewal, input->target)) {
        release_gauges(&renewal.list);
        return;
    }
    if (cgroup)
        add_cgroup_limits(&renewal, cgroup);
    follow_mappings(watch, input);
    add_gauge(&renewal, (struct headroom){HEADROOM_MAPPINGS, .limit = watch->mapping_limit,
                                          .used = watch->mapping_count});
    release_gauges(&watch->list);
    watch->list = renewal.list;
}

bool headroom_watch_wants_splits(const struct headroom_watch *watch)
{
    return watch->crowded;
}

void headroom_watch_report(const struct headroom_watch *watch, struct report *report)
{
    size_t count = watch->list.gauges.count;
    struct headroom *all = arena_alloc(&report->arena, count, sizeof(*all));

    for (size_t i = 0; i < count; i++) {
        all[i] = watch->list.gauges.items[i].headroom;
        all[i].cgroup = arena_strdup(&report->arena, all[i].cgroup);
    }
    if (count)
        qsort(all, count, sizeof(*all), headroom_compare);
    report->headroom = all;
    report->headroom_count = count;
    report->mapping_count = watch->mapping_count;
    report->mapping_limit = watch->mapping_limit;
    if (watch->crowded)
        report->mapping_source = arena_copy(&report->arena, &watch->source, sizeof(watch->source));
}
