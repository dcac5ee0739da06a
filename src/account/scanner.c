#include "scanner.h"

#include "blind_watch.h"
#include "tracked_blocks.h"

#include "nmtbpf/heap/heap_watch.h"
#include "nmtbpf/ledger/headroom_watch.h"
#include "nmtbpf/ledger/inventory.h"
#include "nmtbpf/ledger/survey.h"
#include "nmtbpf/model/site_owner.h"
#include "nmtbpf/probe/gates.h"
#include "nmtbpf/runtime/object_pools.h"

/* Of processor time, for a walk that a report or an exiting process waits for. */
#define FRESH_WALK_BUDGET_MS 1000
/* A walk holds the target's mmap lock and spoils its caches, so a busy target gets fewer. */
#define ESTIMATED_WALK_SPACING 6
/* Whoever wants no probes on malloc wants the least cost: after the first, 0.25% of a core. */
#define UNCOUNTED_WALK_SPACING 16
/* While growth may yet show, or is being explained. */
#define EAGER_WALK_SPACING 2
#define EAGER_MS 15000
/* An interpreter's pools take this as it starts. Without them it maps only its stacks of frames. */
#define LEAST_POOL_BYTES (768 << 10)
/* Peaks of Rss: of a child that has filled no cgroup, and of one that has no room for a heap. */
#define SLIGHT_BYTES (16 << 20)
#define HEAPLESS_BYTES (2 << 20)

struct scanner {
    struct accountant_options options; /* the heap walks' thread reads these too */
    const struct subject *subject;
    struct mapping_table *table;
    struct event_list waiting; /* taken from the queue, and not yet applied */
    int64_t table_ns;          /* it knows of things that happened until then */
    struct survey *survey;
    struct inventory *inventory;
    struct cgroup_watch *cgroup;
    struct headroom_watch *headroom;
    struct blind_watch *blind;
    struct heap_watch *heap_watch;
    struct jit_mapping_list jit_mappings;
    struct scan scan;
};

static int list_blocks(void *context, heap_block_visitor visit, void *visit_context)
{
    const struct accountant_options *options = context;

    return subject_list_blocks((void *)options->subject, visit, visit_context);
}

static struct live_blocks count_blocks(void *context)
{
    const struct accountant_options *options = context;
    struct alloc_snapshot *now = collection_snapshot(options->collection, false);
    struct live_blocks live = {.bytes = (int64_t)now->total.live_bytes,
                               .count = (int64_t)now->total.live_count};
    struct target_status status;

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        live.category_bytes[id] = (int64_t)now->categories[id].live_bytes;
    if (target_read_status(options->subject->target, &status) == 0)
        live.process_resident_bytes = status.resident_bytes;
    alloc_snapshot_destroy(now);
    return live;
}

struct scanner *scanner_create(const struct accountant_options *options)
{
    struct scanner *scanner = mem_alloc(1, sizeof(*scanner));

    *scanner = (struct scanner){
        .options = *options,
        .subject = options->subject,
        .table = mapping_table_create(options->subject->categories),
        .survey = survey_create(),
        .inventory = inventory_create(),
        .cgroup = cgroup_watch_create(),
        .headroom = headroom_watch_create(options->subject->categories),
        .blind = blind_watch_create(options->subject),
        .scan.hugetlb_bytes = FIGURE_UNKNOWN,
    };
    scanner->heap_watch = heap_watch_create(&(struct heap_watch_options){
        .target = options->subject->target,
        .started_ms = options->subject->started_ms,
        .interval_ms = options->interval_ms,
        .context = &scanner->options,
        .list_blocks = list_blocks,
        .count_blocks = count_blocks,
    });
    return scanner;
}

static void free_residency(struct residency *residency)
{
    if (residency)
        residency_release(residency);
    free(residency);
}

void scanner_destroy(struct scanner *scanner)
{
    heap_watch_destroy(scanner->heap_watch);
    cgroup_watch_destroy(scanner->cgroup);
    headroom_watch_destroy(scanner->headroom);
    blind_watch_destroy(scanner->blind);
    inventory_destroy(scanner->inventory);
    survey_destroy(scanner->survey);
    mapping_table_destroy(scanner->table);
    heap_set_release(scanner->scan.heaps);
    free_residency(scanner->scan.residency);
    vec_free(&scanner->scan.mappings.mappings);
    vec_free(&scanner->scan.earlier.blocks);
    vec_free(&scanner->jit_mappings.mappings);
    vec_free(&scanner->waiting.events);
    free(scanner);
}

static void apply_events(struct scanner *scanner, int64_t until_ns)
{
    const struct subject *subject = scanner->subject;
    size_t kept = 0;

    notes_add_loss(
        subject->notes, "event_dropped",
        event_queues_take(scanner->options.queues, subject->bpf.epoch, &scanner->waiting));
    vec_for_each (event, &scanner->waiting.events) {
        if (kept || (int64_t)event->ended_ns > until_ns) {
            scanner->waiting.events.items[kept++] = *event;
        } else if (event->kind == EVENT_SPLIT) {
            headroom_watch_note_split(scanner->headroom, event);
        } else {
            mapping_table_apply(scanner->table, event);
            blind_watch_apply(scanner->blind, event);
            scanner->table_ns = MAX(scanner->table_ns, (int64_t)event->ended_ns);
        }
    }
    scanner->waiting.events.count = kept;
}

void scanner_catch_up(struct scanner *scanner)
{
    apply_events(scanner, INT64_MAX);
}

static struct loaded_code_list list_code(const struct image *image)
{
    struct loaded_code_list list = {0};

    vec_for_each (code, &image->code) {
        const struct module *module = code->module;

        if (module)
            vec_push(&list.code, (struct loaded_code){
                                     code->start, code->end, code->bias, module->file, module->name,
                                     module->allocators.name, module->allocators.untraced != NULL});
    }
    return list;
}

/* `input->vmas` is NULL for a scan that has failed. */
static void end_scan(struct scanner *scanner, const struct survey_input *input, int64_t until_ns)
{
    struct claim_list claims = {0};

    if (input->vmas)
        survey_claims(scanner->survey, input, &claims);
    apply_events(scanner, until_ns);
    mapping_table_end_scan(scanner->table, input->vmas, &claims);
    scanner->table_ns = MAX(scanner->table_ns, input->now_ns);
    vec_free(&claims.claims);
}

void scanner_take_maps(struct scanner *scanner, const struct image *image,
                       const struct maps_reading *maps)
{
    if (maps->began_ns < scanner->table_ns)
        return;

    struct loaded_code_list code = list_code(image);

    apply_events(scanner, maps->began_ns);
    mapping_table_begin_scan(scanner->table);
    end_scan(scanner,
             &(struct survey_input){&maps->vmas, &code, scanner->scan.heaps, maps->ended_ns},
             maps->ended_ns);
    vec_free(&code.code);
}

/* Reads smaps, and brings the mapping table in line with it. False if the process has died. */
static bool read_mappings(struct scanner *scanner, const struct image *image, bool fresh,
                          struct vma_list *vmas)
{
    struct loaded_code_list code = list_code(image);

    scanner_catch_up(scanner);
    mapping_table_begin_scan(scanner->table);

    bool alive = target_read_smaps(scanner->subject->target, vmas, NULL) == 0;
    struct survey_input input = {vmas, &code, scanner->scan.heaps, now_ns()};

    if (!alive || !survey_ask(scanner->survey, scanner->subject->target, &input, fresh))
        input.vmas = NULL;
    end_scan(scanner, &input, INT64_MAX);
    vec_free(&code.code);
    return input.vmas;
}

static bool add_large_block(void *context, uint64_t address, const struct block *block)
{
    struct large_block_list *list = context;

    vec_push(&list->blocks, (struct large_block){address, block->size, block->site,
                                                 block->category % CATEGORY_ID_LIMIT});
    return true;
}

static struct residency *measure(const struct scanner *scanner, const struct vma_list *vmas,
                                 const struct alloc_snapshot *allocations)
{
    const struct subject *subject = scanner->subject;
    struct residency *residency = mem_alloc(1, sizeof(*residency));
    struct large_block_list large = {0};

    if (allocations->total.live_bytes >= LARGE_BLOCK_BYTES && allocations->lists_blocks)
        probes_for_each_block(subject->run.probes, LARGE_BLOCKS, subject->bpf.epoch,
                              add_large_block, &large);
    residency_measure(&(struct residency_input){subject->target, vmas, &scanner->scan.mappings,
                                                &large, allocations->categories,
                                                scanner->scan.heaps, &scanner->scan.allocators,
                                                subject->from_start && !subject->forked},
                      residency);
    vec_free(&large.blocks);
    return residency;
}

static void take_inventory(struct scanner *scanner, const struct vma_list *vmas, bool fresh)
{
    const struct subject *subject = scanner->subject;
    const struct scan *scan = &scanner->scan;

    inventory_refresh(scanner->inventory,
                      &(struct inventory_input){subject->target, subject->run.probes,
                                                subject->categories, vmas, &scan->mappings,
                                                scan->scanned_ms - subject->started_ms},
                      fresh);
}

static void follow_limits(struct scanner *scanner, const struct vma_list *vmas)
{
    const struct target *target = scanner->subject->target;
    const struct scan *scan = &scanner->scan;

    cgroup_watch_refresh(scanner->cgroup, target, scan->residency->anonymous, scan->scanned_ms);
    headroom_watch_refresh(
        scanner->headroom,
        &(struct headroom_input){target, vmas, &scan->mappings, scanner->cgroup, scan->scanned_ms});
    collection_probe_splits(scanner->options.collection,
                            headroom_watch_wants_splits(scanner->headroom));
}

static void look_for_unseen_calls(struct scanner *scanner, const struct image *image,
                                  const struct vma_list *vmas, bool fresh)
{
    struct alloc_snapshot *now = collection_snapshot(scanner->options.collection, false);

    blind_watch_refresh(scanner->blind,
                        &(struct blind_input){image, vmas, &scanner->scan, now, fresh});
    alloc_snapshot_destroy(now);
}

/* False if the process has died. */
static bool take_in(struct scanner *scanner, const struct vma_list *vmas)
{
    const struct subject *subject = scanner->subject;
    struct alloc_snapshot *allocations = collection_snapshot(scanner->options.collection, false);
    struct scan *scan = &scanner->scan;
    struct target_status status;

    scanner_latest(scanner);
    survey_jit_mappings(&scan->mappings, vmas, subject->categories, &scanner->jit_mappings);
    if (allocations->coverage != CALLS_ALL)
        survey_earlier_blocks(scanner->survey, subject->categories, allocations->categories,
                              &scan->earlier);

    struct residency *residency = measure(scanner, vmas, allocations);

    alloc_snapshot_destroy(allocations);
    /* If the process died meanwhile, pagemap has said that nothing is resident. */
    if (target_read_status(subject->target, &status) || !status.resident_bytes) {
        free_residency(residency);
        return false;
    }
    free_residency(scan->residency);
    scan->residency = residency;
    scan->scanned_ms = now_ms();
    scan->minor_faults = target_minor_faults(subject->target);
    scan->peak_resident_bytes = status.peak_resident_bytes;
    scan->hugetlb_bytes = status.hugetlb_bytes < 0 ? FIGURE_UNKNOWN : status.hugetlb_bytes;
    return true;
}

static size_t walk_spacing(const struct scanner *scanner, const struct alloc_snapshot *allocations)
{
    if (!allocations->counts_calls && scanner->scan.heaps)
        return UNCOUNTED_WALK_SPACING;
    if (!allocations->estimated)
        return 1;
    return allocations->wants_walks || now_ms() - scanner->subject->started_ms < EAGER_MS
               ? EAGER_WALK_SPACING
               : ESTIMATED_WALK_SPACING;
}

static void take_walk(struct scanner *scanner, const struct image *image, bool fresh,
                      size_t processes)
{
    struct alloc_snapshot *allocations = collection_snapshot(scanner->options.collection, false);

    heap_watch_set_facts(scanner->heap_watch,
                         (struct heap_watch_facts){
                             .allocator = image->allocator,
                             .allocators = scanner->scan.allocators,
                             .blocks_tracked = allocations->lists_blocks,
                             .blocks_complete = allocations->coverage == CALLS_ALL,
                             .watches = processes * walk_spacing(scanner, allocations),
                         });
    alloc_snapshot_destroy(allocations);
    if (fresh)
        heap_watch_walk_now(scanner->heap_watch, FRESH_WALK_BUDGET_MS);
    heap_set_release(scanner->scan.heaps);
    scanner->scan.heaps = heap_watch_latest(scanner->heap_watch);
}

struct omissions {
    bool limits, walk;
};

/* A build runs thousands of small children, and each waits at its exit for its only scan. */
static struct omissions choose_omissions(const struct scanner *scanner)
{
    const struct subject *subject = scanner->subject;
    const volatile struct process_state *state = subject->bpf.state;
    struct target_status status;

    if (!scanner->options.is_child || !subject->from_start || scanner->scan.residency ||
        state->failures.mallocs || state->failures.mappings ||
        !probes_exit_registers(subject->run.probes, &subject->bpf, &(struct exit_registers){0}) ||
        target_read_status(subject->target, &status) || status.peak_resident_bytes > SLIGHT_BYTES)
        return (struct omissions){0};

    struct alloc_snapshot *calls = collection_snapshot(scanner->options.collection, false);
    bool has_no_heap = calls->coverage == CALLS_ALL && !calls->total.peak_bytes &&
                       status.peak_resident_bytes <= HEAPLESS_BYTES;

    alloc_snapshot_destroy(calls);
    return (struct omissions){.limits = true, .walk = has_no_heap};
}

void scanner_scan(struct scanner *scanner, const struct image *image, bool fresh, size_t processes)
{
    struct omissions omits = choose_omissions(scanner);
    struct vma_list vmas = {0};

    scanner->scan.allocators = image_allocators(image);
    if (!omits.walk)
        take_walk(scanner, image, fresh, processes);
    if (read_mappings(scanner, image, fresh, &vmas) && take_in(scanner, &vmas)) {
        take_inventory(scanner, &vmas, fresh);
        if (!omits.limits)
            follow_limits(scanner, &vmas);
        look_for_unseen_calls(scanner, image, &vmas, fresh);
    }
    vma_list_release(&vmas);
}

void scanner_follow_jit(struct scanner *scanner, bool fresh)
{
    jit_watch_refresh(scanner->subject->jit, &scanner->jit_mappings, fresh);
}

const struct scan *scanner_latest(struct scanner *scanner)
{
    scanner->scan.summary = mapping_table_summary(scanner->table);
    scanner->scan.mappings.mappings.count = 0;
    mapping_table_list(scanner->table, &scanner->scan.mappings);
    return &scanner->scan;
}

/* By what it has mapped, since its pools are gone by the time that it exits. */
static void note_unseen_objects(const struct scanner *scanner, struct report *report)
{
    struct categories *categories = scanner->subject->categories;

    if (!scanner->subject->from_start || !object_pools_are_off(report->target.runtime))
        return;
    for (size_t id = CATEGORY_ID_FIRST_RULE; id < categories_count(categories); id++) {
        const char *name = categories_name(categories, id);

        if (!frame_is_interpreter(&(struct frame){.module = name}) ||
            scanner->scan.summary->categories[id].peak_committed < LEAST_POOL_BYTES)
            continue;
        report_add_loss(report, "small_objects_unseen", 1);
        report_warn(report,
                    "%s keeps its small objects to itself in spite of --small-objects, so the "
                    "malloc figures leave them out; do not make it ignore its environment",
                    name);
    }
}

void scanner_report(const struct scanner *scanner, struct report *report)
{
    jit_watch_report(scanner->subject->jit, report);
    for (size_t i = 0; target_file_warning(scanner->subject->target, i); i++)
        report_warn(report, "%s", target_file_warning(scanner->subject->target, i));
    note_unseen_objects(scanner, report);
    inventory_report(scanner->inventory, report);
    survey_warn(scanner->survey, report);
    cgroup_watch_report(scanner->cgroup, report);
    headroom_watch_report(scanner->headroom, report);
    blind_watch_report(scanner->blind, report);
    if (!scanner->scan.heaps && heap_watch_is_outgrown(scanner->heap_watch))
        report_warn(report, "the heap is large, and its first walk has not ended yet; "
                            "`nmtbpf heap -p PID` walks it at full speed");
}
