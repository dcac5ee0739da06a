#include "nmtbpf/runtime/compiled_code.h"
#include "nmtbpf/runtime/runtime.h"

/* V8 and QEMU also carry the GDB hook, so that comes last. */
// clang-format off
#define RUNTIMES(each) \
    each(hotspot_ops) each(v8_ops) each(qemu_ops) each(box64_ops) each(native_image_ops) \
    each(go_ops) each(cpython_ops) each(dotnet_ops) each(gdb_jit_ops)
// clang-format on

#define DECLARE(ops) extern const struct runtime_ops ops;
#define ADDRESS_OF(ops) &(ops),
#define TRAITS_OF(ops) &(ops).traits,

RUNTIMES(DECLARE)

const struct runtime_ops *const runtime_registry[] = {RUNTIMES(ADDRESS_OF) NULL};
const struct traits *const runtime_traits[] = {RUNTIMES(TRAITS_OF) NULL};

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

struct compiled_code runtime_read_code(const struct elf_file *file, bool is_program)
{
    struct compiled_code code = {0};

    for (const struct runtime_ops *const *ops = runtime_registry; *ops; ops++) {
        if ((*ops)->read_code && (*ops)->read_code(file, is_program, &code))
            break;
    }
    return code;
}
