#include "blind_watch.h"

#include "own_pools.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/heap/heap.h"
#include "nmtbpf/runtime/runtime.h"
#include "nmtbpf/target/glance.h"

/* Blocks that an allocator uses itself, and those in caches that a walk cannot see into. */
#define WALK_SLACK_BYTES (2 << 20)
/* Size classes round a request up by a quarter at most. */
#define ROUNDING_PART 4

/* A figure's growth. At most `ceiling` of it was there when tracking began, so one scan says as
 * much of a launched program as two. */
struct baseline {
    int64_t ceiling;
    bool is_set;
};

struct blind_watch {
    const struct subject *subject;
    struct own_pools *pools;
    struct baseline outside, unknown, walked_bytes;
    int64_t anonymous_bytes, first_peak_bytes; /* as of the last scan, and of the start */
    int64_t untraced_bytes; /* resident in the walked heaps of allocators without probes */
    int64_t most_explained_bytes, grown_bytes;
    const char *walked_kind; /* of the heap that has most of the next */
    int64_t unexplained_bytes;
};

static int64_t growth_of(struct baseline *baseline, int64_t figure)
{
    if (!baseline->is_set)
        *baseline = (struct baseline){MIN(baseline->ceiling, figure), true};
    return MAX(figure - baseline->ceiling, 0);
}

static int64_t status_bytes(const char *status, const char *label)
{
    int64_t kb = glance_number(status, label);

    return 1024 * MAX(kb, 0);
}

struct blind_watch *blind_watch_create(const struct subject *subject)
{
    struct blind_watch *watch = mem_alloc(1, sizeof(*watch));
    AUTO_FREE char *status = target_read_proc(subject->target, "status", NULL);
    /* A process that runs on may add to these before the first scan. */
    bool is_held = subject->from_start && status;
    int64_t data = is_held ? status_bytes(status, "\nVmData:") : INT64_MAX;

    *watch = (struct blind_watch){
        .subject = subject,
        .pools = own_pools_create(subject),
        .outside.ceiling = status_bytes(status, "\nRssAnon:") + status_bytes(status, "\nRssShmem:"),
        .unknown.ceiling = data,
        .walked_bytes.ceiling = data,
        .anonymous_bytes = FIGURE_UNKNOWN,
        .first_peak_bytes = status_bytes(status, "\nVmHWM:"),
        .grown_bytes = FIGURE_UNKNOWN,
    };
    return watch;
}

void blind_watch_destroy(struct blind_watch *watch)
{
    own_pools_destroy(watch->pools);
    free(watch);
}

void blind_watch_apply(struct blind_watch *watch, const struct event *event)
{
    own_pools_apply(watch->pools, event);
}

/* Whether it is the heap of an allocator that a runtime carries for its own objects. */
static bool is_runtimes(const struct image *image, const struct heap_summary *heap)
{
    struct elf_symbol symbol;

    for (const struct runtime_ops *const *ops = runtime_registry; *ops; ops++) {
        const char *carried = (*ops)->traits.exempt.allocator;

        if (!carried || strcmp(carried, heap->kind->allocator) != 0)
            continue;
        vec_for_each (module, &image->modules) {
            if (strstr(heap->name, basename((*module)->path)) &&
                elf_file_find_symbol((*module)->file, (*ops)->traits.exempt.marker, &symbol))
                return true;
        }
    }
    return false;
}

/* The used blocks of all mallocs. */
struct used_blocks {
    int64_t bytes, count;
    struct heap_size_class sizes[HEAP_SIZE_CLASSES];
    const struct heap_summary *largest;
    bool partial;
};

static void add_used_blocks(struct used_blocks *used, const struct heap_summary *heap)
{
    used->bytes += heap->used_bytes;
    used->count += heap->used_count;
    used->partial |= heap->partial;
    for (size_t i = 0; i < HEAP_SIZE_CLASSES; i++) {
        used->sizes[i].used_bytes += heap->sizes[i].used_bytes;
        used->sizes[i].used_count += heap->sizes[i].used_count;
    }
    if (!used->largest || heap->used_bytes > used->largest->used_bytes)
        used->largest = heap;
}

/* The least that so many of them can come to. */
static int64_t smallest_blocks(const struct used_blocks *used, int64_t count)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < HEAP_SIZE_CLASSES && count > 0; i++) {
        int64_t taken = MIN(count, used->sizes[i].used_count);

        if (taken > 0)
            bytes += used->sizes[i].used_bytes / used->sizes[i].used_count * taken;
        count -= taken;
    }
    return bytes;
}

/* The heaps must have both more blocks and more bytes than were traced, since alignment can swell
 * the bytes. They are held against the peak, since calls go on during a walk. */
static void weigh_walk(struct blind_watch *watch, const struct blind_input *input)
{
    const struct heap_set *set = input->scan->heaps;
    int64_t peak = (int64_t)input->allocations->total.peak_bytes;
    struct used_blocks used = {0};

    vec_for_each (heap, &set->heaps) {
        if (heap->kind->allocator && !is_runtimes(input->image, heap))
            add_used_blocks(&used, heap);
    }
    /* A first walk that has lost its way would make later ones look like growth. */
    if (!watch->walked_bytes.is_set && (used.partial || set->malloc_refused) &&
        watch->walked_bytes.ceiling > WALK_SLACK_BYTES)
        return;

    int64_t unexplained = growth_of(&watch->walked_bytes, used.bytes) - peak - peak / ROUNDING_PART;

    unexplained = MIN(unexplained, smallest_blocks(&used, used.count - set->live.count));
    if (used.largest && unexplained > MAX(watch->unexplained_bytes, WALK_SLACK_BYTES)) {
        watch->unexplained_bytes = unexplained;
        watch->walked_kind = used.largest->kind->name;
    }
}

void blind_watch_refresh(struct blind_watch *watch, const struct blind_input *input)
{
    const struct alloc_snapshot *allocations = input->allocations;
    const struct residency *residency = input->scan->residency;
    int64_t unknown = residency->categories[CATEGORY_ID_UNKNOWN].mapped.resident;
    struct malloc_heaps heaps = heap_sum_malloc(input->scan->heaps, &input->scan->allocators);

    watch->anonymous_bytes = residency->anonymous;
    watch->untraced_bytes = heaps.all.resident_bytes - heaps.traced.resident_bytes;
    /* Where calls are known to be missed, the heap has reason to outgrow them. */
    if (!allocations->counts_calls || allocations->coverage == CALLS_SOME || allocations->estimated)
        return;
    own_pools_refresh(watch->pools, input, growth_of(&watch->unknown, unknown));
    if (input->scan->heaps)
        weigh_walk(watch, input);
}

/* Between two scans, the kernel's peak shows what has come and gone. As much of that counts as
 * malloc's peak leaves over, and as was mapped beyond what is now. */
static void measure_growth(struct blind_watch *watch, const struct report *report)
{
    const struct usage *total = &report->total;
    const struct category *shared = report_find_category(report, CATEGORY_SHARED_MEMORY);
    const struct category *untracked = report_find_category(report, CATEGORY_MALLOC_UNTRACKED);

    if (watch->anonymous_bytes == FIGURE_UNKNOWN || total->resident_bytes == FIGURE_UNKNOWN)
        return;

    int64_t heap = total->resident_bytes - total->mmap.resident_bytes -
                   (untracked ? MIN(untracked->usage.resident_bytes, watch->untraced_bytes) : 0);
    int64_t outside =
        MAX(watch->anonymous_bytes - heap, 0) + (shared ? shared->usage.resident_bytes : 0);
    int64_t files = MAX(total->resident_bytes - heap - outside, 0);

    watch->most_explained_bytes =
        MAX(watch->most_explained_bytes, files + MAX(heap, total->malloc.peak_bytes));
    watch->grown_bytes = MAX(watch->grown_bytes, growth_of(&watch->outside, outside));
    if (total->peak_resident_bytes <= watch->first_peak_bytes)
        return;

    int64_t unmapped = total->mmap.peak_committed_bytes - total->mmap.committed_bytes;
    int64_t at_peak =
        MIN(outside + unmapped, total->peak_resident_bytes - watch->most_explained_bytes);

    watch->grown_bytes = MAX(watch->grown_bytes, growth_of(&watch->outside, at_peak));
}

static int largest_first(const void *left, const void *right)
{
    return COMPARE(((const struct unseen_heap *)right)->bytes,
                   ((const struct unseen_heap *)left)->bytes);
}

void blind_watch_report(struct blind_watch *watch, struct report *report)
{
    struct arena *arena = &report->arena;
    struct outside_malloc *outside = arena_alloc(arena, 1, sizeof(*outside));
    unseen_heap_list unseen = {0};

    measure_growth(watch, report);
    own_pools_list(watch->pools, watch->grown_bytes, arena, &unseen);
    if (watch->walked_kind)
        vec_push(&unseen,
                 (struct unseen_heap){
                     watch->walked_kind, "walk", watch->unexplained_bytes,
                     arena_printf(arena, "a %s heap has %s in blocks that no traced call explains",
                                  watch->walked_kind, size_text(watch->unexplained_bytes).text)});
    vec_sort(&unseen, largest_first);
    *outside = (struct outside_malloc){
        watch->grown_bytes, report->target.allocator_traced,
        arena_copy(arena, unseen.items, unseen.count * sizeof(*unseen.items)), unseen.count};
    report->outside_malloc = outside;
    /* Otherwise there is a warning already, or nothing was to be traced. */
    if (report->target.allocator_traced && unseen.count) {
        report->target.allocator_traced = false;
        report_warn(report, "allocations may have gone unseen: %s", unseen.items->text);
    }
    vec_free(&unseen);
}
