/* heap_walks repeat PID COUNT: walks a process again and again, and prints a line for each heap.
 * heap_walks list PID: prints the kind, address, size and state of every block.
 * heap_walks watch PID SECONDS: keeps it under a heap watch for that long, and until a walk has
 * ended, and prints what that cost. */
#include "nmtbpf/heap/heap_watch.h"

#include <inttypes.h>
#include <time.h>

#define MOST_SECONDS 40

static int repeat(const struct target *target, long count)
{
    const struct heap_walk_options options = {.search_files = true};
    struct error err;

    for (long i = 0; i < count; i++) {
        struct heap_set *set;

        if (heap_walk_process(target, &options, &set, &err)) {
            log_message("%s", err.text);
            return 1;
        }
        vec_for_each (heap, &set->heaps)
            printf("%s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %d\n", heap->kind->name,
                   heap->used_bytes, heap_size(heap), heap->unwalked_bytes, heap->drift_bytes,
                   heap->changing);
        vec_for_each (refusal, &set->refusals)
            log_message("%s", *refusal);
        heap_set_release(set);
    }
    return 0;
}

static void print_blocks(const struct heap_summary *heap)
{
    for (const struct heap_region *region = heap->regions;
         region < heap->regions + heap->region_count; region++) {
        for (size_t i = 0; i < region->block_count; i++)
            printf("%s %" PRIu64 " %" PRIu64 " %s\n", heap->kind->name, region->blocks[i].address,
                   (uint64_t)region->blocks[i].size, region->blocks[i].is_free ? "free" : "used");
    }
}

static int list(const struct target *target)
{
    const struct heap_walk_options options = {.list_blocks = true, .search_everywhere = true};
    struct heap_set *set;

    if (heap_walk_process(target, &options, &set, NULL))
        return 1;
    vec_for_each (heap, &set->heaps)
        print_blocks(heap);
    heap_set_release(set);
    return 0;
}

static int watch(const struct target *target, long seconds)
{
    struct heap_watch_options options = {target, now_ms(), .interval_ms = 10};
    struct heap_watch *watch = heap_watch_create(&options);
    struct heap_set *set = NULL;
    int64_t began_ns = now_ns();
    clock_t before = clock();

    heap_watch_set_facts(watch, (struct heap_watch_facts){.watches = 1});
    for (long slept = 0; slept < seconds || (!set && slept < MOST_SECONDS); slept++) {
        sleep(1);
        set = set ?: heap_watch_latest(watch);
    }

    int64_t stop_ns = now_ns();
    double share =
        (double)(clock() - before) / CLOCKS_PER_SEC / ((double)(stop_ns - began_ns) / 1e9);

    heap_watch_destroy(watch);
    printf("%f %f %zu\n", share, (double)(now_ns() - stop_ns) / 1e6, set ? set->heaps.count : 0);
    heap_set_release(set);
    return 0;
}

int main(int argc, char **argv)
{
    struct target *target;
    struct error err;

    if (argc < 3)
        return 2;
    if (target_open(atoi(argv[2]), &target, &err)) {
        log_message("%s", err.text);
        return 1;
    }

    int status = argc == 3
                     ? list(target)
                     : (strcmp(argv[1], "watch") == 0 ? watch : repeat)(target, atol(argv[3]));

    target_close(target);
    return status;
}
