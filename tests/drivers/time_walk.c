/* time_walk PID rough|exact|list: prints the least processor seconds of five walks, the blocks that
 * one found, and the peak of its own memory. */
#include "nmtbpf/heap/heap.h"

#include <inttypes.h>
#include <sys/resource.h>

int main(int argc, char **argv)
{
    struct target *target;
    struct heap_set *last = NULL;
    int64_t least_ns = INT64_MAX, blocks = 0;
    struct rusage usage;

    if (argc != 3 || target_open(atoi(argv[1]), &target, NULL))
        return 2;
    for (int i = 0; i < 5; i++) {
        const struct heap_walk_options options = {.roughly = strcmp(argv[2], "rough") == 0,
                                                  .list_blocks = strcmp(argv[2], "list") == 0};
        int64_t before = thread_cpu_ns();

        heap_set_release(last);
        if (heap_walk_process(target, &options, &last, NULL))
            return 1;
        least_ns = MIN(least_ns, thread_cpu_ns() - before);
    }
    vec_for_each (heap, &last->heaps)
        blocks += heap->used_count + heap->free_count;
    getrusage(RUSAGE_SELF, &usage);
    printf("%f %" PRId64 " %ld\n", (double)least_ns / 1e9, blocks, usage.ru_maxrss * 1024);
    heap_set_release(last);
    target_close(target);
    return 0;
}
