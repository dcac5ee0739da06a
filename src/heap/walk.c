#include "homes.h"

#include "nmtbpf/base/text.h"

#include <stdarg.h>

bool heap_keep_budget(void *deadline, const char *step, uint64_t done, uint64_t total)
{
    (void)step, (void)done, (void)total;
    return thread_cpu_ns() < *(const int64_t *)deadline;
}

int compare_ranges(const void *left, const void *right)
{
    return COMPARE(((const struct heap_range *)left)->start,
                   ((const struct heap_range *)right)->start);
}

void walk_refuse(struct walk *walk, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    vec_push(&walk->set->refusals, arena_strdup(&walk->set->arena, text_clean(text)));
}

bool walk_should_retry(const struct walk *walk, const struct heap_draft *draft, int attempt)
{
    const struct heap_summary *heap = &draft->summary;

    return attempt < WALK_ATTEMPTS && !walk->reader.failure && !walk->reader.met_swap &&
           heap->changing && heap->unwalked_bytes > heap_size(heap) / 100;
}

static const char *explain_doubt(struct walk *walk, const struct heap_summary *heap)
{
    struct arena *arena = &walk->set->arena;
    struct size_text unwalked = size_text(heap->unwalked_bytes);
    struct size_text drift = size_text(heap->drift_bytes);

    if (heap->unwalked_bytes && walk->reader.met_swap)
        return arena_printf(arena, "%s was not walked, to leave its pages in swap", unwalked.text);
    if (heap->unwalked_bytes && heap->changing)
        return arena_printf(arena, "%s changed too fast to be walked, and shows as full",
                            unwalked.text);
    if (heap->unwalked_bytes)
        return arena_printf(arena,
                            "%s holds no valid blocks, and shows as full; the heap is damaged, or "
                            "other code owns a part of it",
                            unwalked.text);
    if (heap->drift_bytes && !heap->changing)
        return arena_printf(arena,
                            "its blocks differ from the allocator's own counters by %s although "
                            "it is idle; it may be damaged",
                            drift.text);
    if (heap->drift_bytes > heap_size(heap) / 20)
        return arena_printf(arena, "it changed by %s during the walk, so the figures are rough",
                            drift.text);
    return NULL;
}

void walk_finish(struct walk *walk, struct heap_draft *draft)
{
    struct heap_summary *heap = &draft->summary;

    heap->partial = heap->unwalked_bytes > 0;
    heap->header_bytes = heap->used_count * heap->kind->rounding.header;
    if (!heap->note)
        heap->note = explain_doubt(walk, heap);
    walk->reader.met_swap = false;
    walk->bytes_left -= MIN(walk->bytes_left, (uint64_t)heap_size(heap));
    draft_finish(draft, &walk->reader, walk->set);
}

static int largest_first(const void *left, const void *right)
{
    return COMPARE(heap_size(right), heap_size(left));
}

static void run_walker(struct walk *walk, const struct heap_walker *walker)
{
    struct heap_set *set = walk->set;
    size_t heaps = set->heaps.count, ranges = set->malloc_ranges.count;
    size_t refusals = set->refusals.count;
    bool whole = true;

    if (walker->home)
        homes_walk(walk, walker->home);
    else
        walker->walk_all(walk);
    set->malloc_refused |= walker->kind.allocator && set->refusals.count > refusals;
    for (size_t i = heaps; i < set->heaps.count; i++)
        whole &= !set->heaps.items[i].partial;
    for (size_t i = ranges; whole && i < set->malloc_ranges.count; i++)
        vec_push(&set->whole_ranges, set->malloc_ranges.items[i]);
}

int heap_walk_source(const struct heap_source *source, const struct heap_walk_options *options,
                     struct heap_set **out)
{
    struct walk walk = {.source = source,
                        .options = options,
                        .set = heap_set_create(),
                        .bytes_left = WALK_MAX_BYTES};

    reader_init(&walk.reader, source, options);
    homes_find(&walk);
    for (size_t i = 0; heap_walkers[i] && !walk.reader.failure; i++) {
        if (!source->is_file || heap_walkers[i]->in_file)
            run_walker(&walk, heap_walkers[i]);
    }

    int rc = walk.reader.failure;

    vec_sort(&walk.set->heaps, largest_first);
    vec_sort(&walk.set->malloc_ranges, compare_ranges);
    reader_release(&walk.reader);
    vec_free(&walk.arenas);
    if (rc)
        heap_set_release(walk.set);
    else
        *out = walk.set;
    return rc;
}

int heap_walk_process(const struct target *target, const struct heap_walk_options *options,
                      struct heap_set **out, struct error *err)
{
    struct vma_list maps = {0};
    int pid = target_pid(target);
    int rc = target_read_maps(target, &maps, err);

    if (rc)
        return rc;

    struct heap_source source = heap_source_of_process(target, &maps);

    rc = heap_walk_source(&source, options, out);
    vma_list_release(&maps);
    if (!rc && !process_has_memory(target)) {
        heap_set_release(*out);
        *out = NULL;
        rc = -ESRCH;
    }
    if (rc == -ESRCH || rc == -ENOENT)
        return fail(err, -ESRCH, "process %d exited while its heap was being read", pid);
    if (rc == -EPERM || rc == -EACCES)
        return fail(err, rc, "no permission to read the memory of process %d; run nmtbpf with sudo",
                    pid);
    if (rc)
        return fail(err, rc, "cannot read the heap of process %d: %s", pid, error_text(-rc));
    return 0;
}

int heap_walk_file(const char *path, const struct heap_walk_options *options, struct heap_set **out,
                   struct error *err)
{
    struct heap_file file;
    int rc = heap_file_open(&file, path, err);

    if (!rc) {
        struct heap_source source = heap_source_of_file(&file);

        rc = heap_walk_source(&source, options, out);
        if (rc)
            error_set(err, "cannot read %s: %s", path, error_text(-rc));
    }
    heap_file_close(&file);
    return rc;
}
