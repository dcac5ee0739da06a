#include "internal.h"

#include "nmtbpf/syscalls.h"

struct books {
    bool by_syscalls;
};

struct books *books_create(void)
{
    return mem_alloc(1, sizeof(struct books));
}

void books_destroy(struct books *books)
{
    free(books);
}

/* A launched program has not loaded its libraries yet, so it is asked whether it needs any. */
static bool bypasses_libc(const struct process *process)
{
    bool is_static = false;

    vec_for_each (entry, &process->modules) {
        const struct module *module = *entry;

        vec_for_each (placement, &module->plan.placements) {
            if (!placement->failed && strcmp(placement->family, MAPPING_FAMILY) == 0)
                return false;
        }
        if (target_runs_file(process->target, elf_file_fd(module->file)))
            is_static = elf_file_is_static(module->file) && !module->allocators.is_loader;
    }
    return is_static;
}

void process_trace_syscalls(struct process *process)
{
    if (!bypasses_libc(process))
        return;

    int rc = probes_trace_syscalls(process->tracker->probes, &process->bpf);

    process->books->by_syscalls = !rc;
    if (rc)
        process_warn(
            process,
            "the program has no C library to probe, and the kernel refused the system-call "
            "tracepoint (%s), so its new mappings count as " CATEGORY_UNKNOWN,
            strerror(-rc));
}
