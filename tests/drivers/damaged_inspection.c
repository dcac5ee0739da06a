/* damaged_inspection PID ROUNDS: inspects a real process while its blocks seem to be corrupt.
 * Prints how many bytes have a type in an undamaged inspection, and then the fewest and the most
 * in a damaged one. */
#include "damage.h"
#include "nmtbpf/inspect/inspect.h"

#include <inttypes.h>

/* It is called once the heaps have been walked, which would refuse much of the damage. */
static int begin_damage(void *spacing, heap_block_visitor visit, void *context)
{
    (void)visit, (void)context;
    words_per_fault = *(unsigned *)spacing;
    return -ENOENT;
}

static int64_t typed_bytes(const struct target *target, unsigned spacing)
{
    struct tracked_blocks none = {&spacing, begin_damage, .allocators = NULL};
    struct inspect_options options = {.finds_lost = true, .preview = true, .tracked = &none};
    struct inspection *inspection;
    struct error err;

    words_per_fault = 0;
    if (inspect_process(target, &options, &inspection, &err)) {
        log_message("%s", err.text);
        exit(1);
    }

    int64_t bytes = inspection->objects.typed_bytes;

    shared_release(inspection);
    return bytes;
}

int main(int argc, char **argv)
{
    struct target *target;

    if (argc != 3 || target_open((pid_t)strtol(argv[1], NULL, 10), &target, NULL))
        return 2;

    int64_t whole = typed_bytes(target, 0), fewest = whole, most = 0;

    for (unsigned round = 0; round < strtoul(argv[2], NULL, 10); round++) {
        seed = round;

        int64_t bytes = typed_bytes(target, 16U << round % 8);

        fewest = MIN(fewest, bytes);
        most = MAX(most, bytes);
    }
    printf("%" PRId64 " %" PRId64 " %" PRId64 "\n", whole, fewest, most);
    target_close(target);
    return 0;
}
