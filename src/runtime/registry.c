#include "nmtbpf/model/exempt_allocators.h"
#include "nmtbpf/runtime/runtime.h"

extern const struct runtime_ops hotspot_ops, v8_ops, qemu_ops, box64_ops, native_image_ops, go_ops,
    cpython_ops, gdb_jit_ops;

/* V8 and QEMU also carry the GDB hook, so that comes last. */
const struct runtime_ops *const runtime_registry[] = {
    &hotspot_ops, &v8_ops,      &qemu_ops,    &box64_ops, &native_image_ops,
    &go_ops,      &cpython_ops, &gdb_jit_ops, NULL,
};

extern const struct exempt_allocator box64_malloc, cpython_mimalloc;

const struct exempt_allocator *const exempt_allocators[] = {&box64_malloc, &cpython_mimalloc, NULL};

size_t runtime_find_probes(struct elf_file *file, struct probe_request probes[RUNTIME_MAX_PROBES])
{
    struct runtime_module module = {.file = file};
    struct runtime_host no_process = {0};
    int rc = -ENOENT;

    for (size_t i = 0; rc == -ENOENT && runtime_registry[i]; i++) {
        void *self;

        if (runtime_registry[i]->open)
            rc = runtime_registry[i]->open(&no_process, &module, &self, NULL);
        if (!rc)
            runtime_registry[i]->close(self);
    }
    memcpy(probes, module.probes, sizeof(module.probes));
    return module.probe_count;
}

bool runtime_makes_own_calls(struct elf_file *file)
{
    for (const struct runtime_ops *const *ops = runtime_registry; *ops; ops++) {
        if ((*ops)->makes_own_calls && (*ops)->owner->lives_in(&(struct loaded_code){.file = file}))
            return true;
    }
    return false;
}
