#include "nmtbpf/analysis/leaks.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/runtime/runtime_memory.h"
#include "trend.h"

#include <inttypes.h>

/* Smaller leaks than these are summed in one more finding. */
#define MAX_FINDINGS 50
/* The largest sites are named, to be joined with others of the same owner. */
#define MAX_NAMED_SITES 200
#define MAX_STALL_MS (5 * 60 * 1000)
#define MIN_WARNED_PERCENT 1

/* A site that holds memory. Most never grow, and so never need a trend. */
struct watched_site {
    uint64_t id;
    struct trend_sample latest;
    struct trend *trend;
    struct growth last_growth; /* when it last was a leak, which was at leaked_ms */
    int64_t leaked_ms;
    uint32_t round;    /* in which it was last seen */
    uint32_t position; /* in that round's list */
    size_t index;      /* in that round's report */
};

struct leak_detector {
    struct table sites; /* by id */
    /* Reports list their sites in much the same order each time. Following the last one's order
     * spares most lookups in the table, which would each miss the cache. */
    VEC(struct watched_site *) listed, previous;
    uint32_t round;
};

struct leak_detector *leak_detector_create(void)
{
    return mem_alloc(1, sizeof(struct leak_detector));
}

static void free_site(struct watched_site *watched)
{
    free(watched->trend);
    free(watched);
}

void leak_detector_destroy(struct leak_detector *detector)
{
    if (!detector)
        return;
    vec_for_each (watched, &detector->listed)
        free_site(*watched);
    vec_free(&detector->listed);
    vec_free(&detector->previous);
    table_release(&detector->sites);
    free(detector);
}

/* `expected` is where the site probably was in the previous round, and moves on to the next. */
static struct watched_site *find_site(struct leak_detector *detector, uint64_t id, size_t *expected)
{
    struct watched_site *watched =
        *expected < detector->previous.count ? detector->previous.items[*expected] : NULL;

    if (!watched || watched->id != id)
        watched = table_get(&detector->sites, id);
    if (watched)
        *expected = watched->position + 1;
    return watched;
}

static struct watched_site *add_site(struct leak_detector *detector, uint64_t id,
                                     struct trend_sample sample)
{
    struct watched_site *watched = mem_alloc(1, sizeof(*watched));

    *watched = (struct watched_site){.id = id, .latest = sample};
    table_put(&detector->sites, id, watched);
    return watched;
}

static void add_sample(struct watched_site *watched, struct trend_sample sample)
{
    if (!watched->trend && sample.live_bytes > watched->latest.live_bytes) {
        watched->trend = mem_alloc(1, sizeof(*watched->trend));
        trend_start(watched->trend, watched->latest);
    }
    if (watched->trend)
        trend_add(watched->trend, sample);
    watched->latest = sample;
}

/* A site that has given everything back has leaked nothing so far. */
static void forget_emptied_sites(struct leak_detector *detector)
{
    vec_for_each (watched, &detector->previous) {
        if ((*watched)->round != detector->round)
            free_site(table_remove(&detector->sites, (*watched)->id));
    }
}

void leak_detector_observe(struct leak_detector *detector, const struct report *report)
{
    __typeof__(detector->listed) spare = detector->previous;
    size_t expected = 0;

    detector->previous = detector->listed;
    detector->listed = spare;
    detector->listed.count = 0;
    detector->round++;
    vec_for_each (site, &report->sites) {
        /* An estimate rises with the whole heap, whichever site leaks. */
        if (site->live_bytes <= 0 || site_is_estimated(report, site))
            continue;

        struct trend_sample sample = {report->duration_ms, site->live_bytes,
                                      MAX(site->allocated_bytes, 0)};
        struct watched_site *watched = find_site(detector, site->id, &expected);

        if (!watched)
            watched = add_site(detector, site->id, sample);
        else if (watched->round == detector->round)
            continue; /* the table of sites changed while it was being read */
        add_sample(watched, sample);
        watched->round = detector->round;
        watched->position = detector->listed.count;
        watched->index = site - report->sites.items;
        vec_push(&detector->listed, watched);
    }
    if (detector->sites.count != detector->listed.count)
        forget_emptied_sites(detector);
}

/* One site, or several with one owner. */
struct leak {
    struct site *site; /* the largest */
    size_t site_count, owner_frame;
    int64_t bytes, live_bytes, live_count, mean_age_ms;
    bool growing;
    struct growth growth;
};

static int largest_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    int order = COMPARE(b->bytes, a->bytes);

    return order ? order : COMPARE(a->site->id, b->site->id);
}

static bool is_same_function(const struct frame *a, const struct frame *b)
{
    return a->function && b->function && strcmp(a->function, b->function) == 0;
}

/* Whether the sites part ways only inside one call of the responsible function. */
static bool has_same_owner(const struct leak *left, const struct leak *right)
{
    const struct site *a = left->site, *b = right->site;
    size_t count = a->frame_count - left->owner_frame;

    if (!count || count != b->frame_count - right->owner_frame || a->kind != b->kind ||
        a->category != b->category)
        return false;

    const struct frame *const *ours = a->frames + left->owner_frame;
    const struct frame *const *theirs = b->frames + right->owner_frame;

    for (size_t i = 1; i < count; i++) {
        /* The frames around an inlined call have its offset, and a JIT has several copies of a
         * line. */
        bool by_line = ours[i - 1]->inlined || (!ours[i]->module && !theirs[i]->module);

        if (ours[i] != theirs[i] &&
            !(by_line && ours[i]->line == theirs[i]->line && is_same_function(ours[i], theirs[i])))
            return false;
    }
    return is_same_function(ours[0], theirs[0]);
}

static void join(struct leak *leak, const struct leak *other)
{
    if (leak->mean_age_ms >= 0 && other->mean_age_ms >= 0 && other->live_count > 0)
        leak->mean_age_ms += (other->mean_age_ms - leak->mean_age_ms) * other->live_count /
                             (leak->live_count + other->live_count);
    leak->site_count++;
    leak->bytes += other->bytes;
    leak->live_bytes += other->live_bytes;
    leak->live_count += other->live_count;
    if (leak->growing && other->growing)
        leak->growth.bytes_per_second += other->growth.bytes_per_second;
    else if (other->growing)
        leak->growth = other->growth;
    leak->growing |= other->growing;
}

/* A function that makes an object of several blocks has one leak. Returns how many are left. */
static size_t join_by_owner(struct leak *leaks, size_t count, site_namer name_site, void *context)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        size_t same = i < MAX_NAMED_SITES ? 0 : kept;

        if (i < MAX_NAMED_SITES) {
            if (name_site)
                name_site(leaks[i].site, context);
            leaks[i].owner_frame = site_responsible_frame(leaks[i].site);
        }
        while (same < kept && !has_same_owner(&leaks[same], &leaks[i]))
            same++;
        if (same < kept)
            join(&leaks[same], &leaks[i]);
        else
            leaks[kept++] = leaks[i];
    }
    qsort(leaks, MIN(kept, MAX_NAMED_SITES), sizeof(*leaks), largest_first);
    return kept;
}

static const char *describe_rate(struct report *report, const struct leak *leak)
{
    if (!leak->growing)
        return "";
    return arena_printf(&report->arena, ", rising by %s/s after %s",
                        size_text(leak->growth.bytes_per_second).text,
                        duration_text(leak->growth.for_ms).text);
}

static bool is_platform_frame(const struct frame *frame)
{
    return starts_with(frame->file, "node:") || starts_with(frame->function, "java.") ||
           starts_with(frame->function, "javax.") || starts_with(frame->function, "jdk.") ||
           starts_with(frame->function, "sun.") || starts_with(frame->function, "com.sun.");
}

static bool is_in_program(const struct report *report, const struct frame *frame)
{
    return frame->module && report->target.program &&
           strcmp(frame->module, report->target.program) == 0;
}

/* A library leaks on behalf of the application, and the cure is there: in its Java or JavaScript,
 * or else in the program's own code. Looks from frame `first` outwards. */
static const struct frame *application_frame(const struct report *report, const struct site *site,
                                             size_t first)
{
    for (size_t i = first; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        if (!frame->module && frame->function && frame->file && !is_platform_frame(frame))
            return frame;
    }
    while (first < site->frame_count && !is_in_program(report, site->frames[first]))
        first++;
    if (first == site->frame_count)
        return NULL;

    struct site rest = {.frames = site->frames + first, .frame_count = site->frame_count - first};
    const struct frame *frame = rest.frames[site_responsible_frame(&rest)];

    return frame->function && strcmp(frame->function, "_start") != 0 ? frame : NULL;
}

const char *leak_owner_text(struct report *report, const struct site *site)
{
    if (!site->frame_count)
        return "Code without a stack";

    size_t responsible = site_responsible_frame(site);
    const struct frame *owner = site->frames[responsible];
    const struct frame *caller = application_frame(report, site, responsible);

    if (!caller || caller == owner || (caller->module && is_in_program(report, owner)))
        return arena_strdup(&report->arena, frame_text(owner).text);
    return arena_printf(&report->arena, "%s, for %s,", frame_text(owner).text,
                        frame_text(caller).text);
}

static void add_finding(struct report *report, const struct leak *leak, bool at_exit)
{
    const struct site *site = leak->site;
    const char *owner = leak_owner_text(report, site);
    int64_t age_ms = leak->mean_age_ms;
    const char *count = "", *age = "";

    if (leak->live_count > 0)
        count = arena_printf(&report->arena, " in %" PRId64 " %s%s", leak->live_count,
                             site->kind == SITE_MMAP ? "mapping" : "block",
                             leak->live_count == 1 ? "" : "s");
    if (leak->site_count > 1)
        count = arena_printf(&report->arena, "%s from %zu sites", count, leak->site_count);
    if (leak->bytes != leak->live_bytes)
        count =
            arena_printf(&report->arena, "%s (%s resident)", count, size_text(leak->bytes).text);
    if (age_ms >= 0)
        age = arena_printf(&report->arena, ", %s old on average", duration_text(age_ms).text);
    else if (leak->growing)
        age_ms = leak->growth.for_ms;
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = leak->bytes,
                 .site = site - report->sites.items,
                 .bytes_per_second = leak->growing ? leak->growth.bytes_per_second : FIGURE_UNKNOWN,
                 .age_ms = age_ms,
                 .text = arena_printf(&report->arena, "%s %s %s%s%s%s%s", owner,
                                      at_exit ? "left" : "holds", size_text(leak->live_bytes).text,
                                      count, at_exit ? " at exit" : "", age,
                                      describe_rate(report, leak)),
             });
}

static void add_remainder(struct report *report, const struct leak *leaks, size_t count,
                          bool at_exit)
{
    int64_t bytes = 0;
    size_t sites = 0;

    for (size_t i = 0; i < count; i++) {
        bytes += leaks[i].bytes;
        sites += leaks[i].site_count;
    }
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_LEAK,
                 .bytes = bytes,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = FIGURE_UNKNOWN,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(&report->arena, "%zu smaller sites %s %s %s", sites,
                                      at_exit ? "left" : "hold", size_text(bytes).text,
                                      at_exit ? "at exit" : "and keep rising"),
             });
}

/* A native image maps these from the program's own file, so its frames do not give it away. */
static bool is_runtime_region(const struct site *site)
{
    return site->category && (strcmp(site->category, CATEGORY_JAVA_HEAP) == 0 ||
                              strcmp(site->category, CATEGORY_IMAGE_HEAP) == 0 ||
                              strcmp(site->category, CATEGORY_THREAD) == 0);
}

/* A JVM frees none of its own structures as it exits. Direct buffers are the application's. */
static bool is_jvm_structure(const struct site *site)
{
    const struct frame *owner =
        site->frame_count ? site->frames[site_responsible_frame(site)] : NULL;

    return owner && owner->module &&
           (strcmp(owner->module, "libjvm") == 0 || strcmp(owner->module, "libjimage") == 0) &&
           !(owner->function && starts_with(owner->function, "Unsafe_"));
}

static bool is_left_behind(struct site *site, site_namer name_site, void *context)
{
    if (name_site)
        name_site(site, context);
    /* What the runtime maps, such as heaps and stacks, is not the program's to unmap. */
    if (site->kind == SITE_MMAP && (is_runtime_region(site) || !site_maps_for_itself(site)))
        return false;
    return !site_is_runtime_owned(site) && !is_jvm_structure(site);
}

/* Before an OOM kill a process stalls while the kernel looks for memory, and its leak with it. */
static bool is_growing(struct watched_site *watched, const struct report *report,
                       struct growth *growth)
{
    if (watched->trend && trend_is_growing(watched->trend, growth)) {
        watched->last_growth = *growth;
        watched->leaked_ms = report->duration_ms;
        return true;
    }
    *growth = watched->last_growth;
    return report->target.oom_killed && watched->leaked_ms &&
           report->duration_ms - watched->leaked_ms <= MAX_STALL_MS;
}

void leak_detector_add_findings(const struct leak_detector *detector, struct report *report,
                                site_namer name_site, void *context)
{
    bool at_exit = report->target.from_start && report->target.exited;
    VEC(struct leak) leaks = {0};

    vec_for_each (watched, &detector->listed) {
        struct site *site = &report->sites.items[(*watched)->index];
        struct leak leak = {
            .site = site,
            .site_count = 1,
            .bytes = (*watched)->latest.live_bytes,
            .live_bytes = site->live_bytes,
            .live_count = MAX(site->live_count, 0),
            .mean_age_ms = site->mean_age_ms,
        };

        leak.growing = is_growing(*watched, report, &leak.growth);
        /* Runtimes reserve gigabytes once, which cost nothing until they are touched. */
        if (at_exit && !leak.growing && site->kind == SITE_MMAP && site->resident_bytes >= 0)
            leak.bytes = site->resident_bytes;
        if (at_exit ? leak.bytes && is_left_behind(site, name_site, context) : leak.growing)
            vec_push(&leaks, leak);
    }
    vec_sort(&leaks, largest_first);
    if (leaks.count)
        leaks.count = join_by_owner(leaks.items, leaks.count, name_site, context);

    size_t listed = leaks.count > MAX_FINDINGS + 1 ? MAX_FINDINGS : leaks.count;

    for (size_t i = 0; i < listed; i++) {
        if (name_site)
            name_site(leaks.items[i].site, context);
        add_finding(report, &leaks.items[i], at_exit);
    }
    if (listed < leaks.count)
        add_remainder(report, leaks.items + listed, leaks.count - listed, at_exit);
    vec_free(&leaks);
}

static double percent_of(int64_t part, int64_t whole)
{
    return whole > 0 ? 100 * (double)part / (double)whole : 0;
}

void report_warn_of_missing_stacks(struct report *report)
{
    struct stack_coverage live = report_live_stack_coverage(report);
    struct stack_coverage allocated = report_allocated_stack_coverage(report);
    double live_missing = percent_of(live.missing, live.bytes);
    double allocated_missing = percent_of(allocated.missing, allocated.bytes);
    double truncated = percent_of(live.truncated, live.bytes);

    if (MAX(live_missing, allocated_missing) >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes (%.0f%% of all allocated) lack a full stack; "
                    "build the code where those stacks end with -fasynchronous-unwind-tables or "
                    "-fno-omit-frame-pointer",
                    live_missing, allocated_missing);
    if (truncated >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes have a stack that was cut short; raise --depth to "
                    "see their outer callers",
                    truncated);
}
