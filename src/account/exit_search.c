#include "exit_search.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/probe/gates.h"
#include "tracked_blocks.h"

/* Of processor time, where no limit needs the answer: as long as the last walk may take. */
#define OPTIONAL_BUDGET_MS 1000

void exit_search_release(struct exit_search *search)
{
    shared_release(search->inspection);
    *search = (struct exit_search){0};
}

static int take_held_thread(const struct subject *subject, pid_t tid, struct thread_record *thread,
                            struct error *err)
{
    struct exit_registers noted;

    if (!probes_exit_registers(subject->run.probes, &subject->bpf, &noted) ||
        noted.tid != (uint64_t)tid)
        return fail(err, -ENODATA, "it did not end through its C library, or on one thread alone");
    *thread = (struct thread_record){.stack_pointer = noted.stack_pointer, .tid = tid};
    memcpy(thread->registers, noted.kept, sizeof(noted.kept));
    return 0;
}

static int inspect(struct exit_search *search, const struct accountant_options *options,
                   const struct image *image, pid_t tid, struct error *err)
{
    int64_t deadline_ns = thread_cpu_ns() + OPTIONAL_BUDGET_MS * 1000000LL;
    struct allocator_list allocators = image_allocators(image);
    struct tracked_blocks tracked = {(void *)options->subject, subject_list_blocks, true,
                                     &allocators};
    struct thread_record held;
    struct inspect_options settings = {
        .walk = {.allocator = image->allocator,
                 .context = &deadline_ns,
                 .keep_going = options->lost == LOST_NEEDED ? NULL : heap_keep_budget},
        .finds_lost = true,
        .preview = options->preview,
        .tracked = &tracked,
        .held_thread = &held,
        .probes = options->subject->run.probes,
    };
    int rc = take_held_thread(options->subject, tid, &held, err);

    if (rc || (rc = inspect_process(options->subject->target, &settings, &search->inspection, err)))
        return rc;

    struct malloc_heaps heaps = heap_sum_malloc(search->inspection->heaps, &allocators);

    if (!heaps.none_missing || !heaps.all.heap_count)
        return fail(err, -ENOENT, "the heap of one of its allocators cannot be walked");
    if (heaps.all.partial)
        return fail(err, -EIO, "a part of its heap could not be walked");
    return search->inspection->saw_tracked ? 0 : fail(err, -EIO, "its blocks could not be listed");
}

static bool counts_every_call(struct collection *collection)
{
    struct alloc_snapshot *now = collection_snapshot(collection, false);
    bool is_exact = now->counts_calls && !now->estimated;

    alloc_snapshot_destroy(now);
    return is_exact;
}

void exit_search_run(struct exit_search *search, const struct accountant_options *options,
                     const struct image *image, pid_t tid)
{
    const struct subject *subject = options->subject;
    struct error err;

    exit_search_release(search);
    if (options->lost == LOST_UNSOUGHT || !counts_every_call(options->collection))
        return;
    search->is_whole =
        !subject->bpf.state->total.live_count || !inspect(search, options, image, tid, &err);
    search->at_ms = now_ms() - subject->started_ms;
    if (!search->is_whole && options->lost == LOST_NEEDED)
        notes_warn(subject->notes, "lost blocks could not be looked for at the exit: %s", err.text);
}

static void add_to(struct malloc_usage *usage, const struct site *site)
{
    usage->lost_bytes += site->lost_bytes;
    usage->lost_count += site->lost_count;
}

static void fill_lost(const lost_site_list *lost, struct report *report)
{
    struct table by_id = {0}, categories = {0};

    vec_for_each (site, lost)
        table_put(&by_id, site->id, site);
    report->total.malloc.lost_bytes = report->total.malloc.lost_count = 0;
    vec_for_each (site, lost) {
        report->total.malloc.lost_bytes += site->bytes;
        report->total.malloc.lost_count += site->count;
    }
    vec_for_each (category, &report->categories) {
        category->usage.malloc.lost_bytes = category->usage.malloc.lost_count = 0;
        table_put(&categories, hash_text(0, category->name), &category->usage.malloc);
    }
    vec_for_each (site, &report->sites) {
        const struct lost_site *own =
            site->kind == SITE_MALLOC ? table_get(&by_id, site->id) : NULL;
        struct malloc_usage *category = table_get(&categories, hash_text(0, site->category));

        site->lost_bytes = own ? own->bytes : 0;
        site->lost_count = own ? own->count : 0;
        if (category)
            add_to(category, site);
    }
    table_release(&by_id);
    table_release(&categories);
}

void exit_search_report(const struct exit_search *search, struct report *report)
{
    const struct inspection *inspection = search->inspection;

    /* A handler can take a process on from abort(). */
    if (!report->target.exited)
        return;
    if (search->is_whole)
        fill_lost(inspection ? &inspection->lost_sites : &(lost_site_list){0}, report);
    if (inspection) {
        struct object_summary objects = inspection->objects;

        objects.inspected_at_ms = search->at_ms;
        report->objects = arena_copy(&report->arena, &objects, sizeof(objects));
        report->storage = shared_retain(inspection);
    }
}
