#include "modules.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/runtime/runtime.h"

static void read_module(struct module_registry *registry, struct module *module, bool is_program)
{
    struct unwind_table table = {0};
    struct probe_request jit[RUNTIME_MAX_PROBES];

    unwind_table_build(module->file, &table);
    allocators_find(module->file, module->name, is_program, registry->with_malloc,
                    &module->allocators);
    for (size_t i = 0, count = runtime_find_probes(module->file, jit); i < count; i++)
        vec_push(&module->allocators.requests, jit[i]);
    for (size_t i = 0, count = runtime_find_tag_probes(module->file, jit);
         registry->with_malloc && i < count; i++)
        vec_push(&module->allocators.requests, jit[i]);
    probe_plan_build(module->file, &table, module->allocators.requests.items,
                     module->allocators.requests.count, &module->plan);
    module->rules_matched = arena_alloc(&registry->arena, registry->rules->count, sizeof(bool));
    module->rule = rule_set_match_module(registry->rules, module->name, module->rules_matched);
    rule_set_mark_functions(registry->rules, module->symbolizer, &table, module->rules_matched);
    module->rows_dropped = probes_load_rows(registry->probes, module->id, &table) != 0;
    module->rows = module->rows_dropped ? 0 : table.rows.count;
    vec_free(&table.rows);
}

/* `program` is NULL for a library. A program that was started through a link goes by that name. */
static struct module *add_module(struct module_registry *registry, const struct target *target,
                                 struct elf_file *file, const char *path, const char *program)
{
    struct module *module = arena_alloc(&registry->arena, 1, sizeof(*module));
    const char *name = basename(path);
    AUTO_FREE char *named =
        mem_printf("%.*s%s", (int)(name - path), path, program ? program : name);

    module->id = ++registry->count;
    module->file = file;
    module->symbolizer = symbolizer_create(file, named, target);
    module->name = symbolizer_module(module->symbolizer);
    module->path = text_clean(arena_strdup(&registry->arena, path));
    read_module(registry, module, program != NULL);
    registry->by_id[module->id] = module;
    return module;
}

/* A signal handler that allocates can have interrupted it. */
static int load_vdso(struct module_registry *registry, const struct target *target,
                     struct module **out)
{
    struct elf_file *file;

    if (!registry->vdso && registry->count < PROBES_MAX_MODULES && elf_file_open_vdso(&file) == 0)
        registry->vdso = add_module(registry, target, file, "linux-vdso.so.1", NULL);
    *out = registry->vdso;
    return *out ? 0 : -ENOEXEC;
}

int module_registry_load(struct module_registry *registry, const struct target *target,
                         const struct vma *vma, struct module **out)
{
    if (strcmp(vma->path, "[vdso]") == 0)
        return load_vdso(registry, target, out);

    AUTO_CLOSE_FILE struct target_file *source = NULL;
    struct elf_file *file;
    int rc = target_open_mapped(target, vma, &source);

    if (rc)
        return rc == -EINVAL ? -ENOEXEC : rc;

    AUTO_FREE char *program = target_runs_file(target, source) ? target_program(target) : NULL;
    uint64_t identity = hash_text(target_file_identity(source), program);

    *out = table_get(&registry->by_identity, identity);
    if (*out) {
        target_file_take_up(elf_file_source((*out)->file), source);
        return 0;
    }
    if (registry->count == PROBES_MAX_MODULES)
        return -ENOSPC;
    rc = elf_file_open(source, ELF_CODE, &file);
    source = NULL;
    if (rc)
        return rc;
    *out = add_module(registry, target, file, vma->path, program);
    table_put(&registry->by_identity, identity, *out);
    return 0;
}

void module_registry_unmap(struct module_registry *registry, struct module *module)
{
    /* Links outlast the mapping, and hold the file anyway. */
    if (module && --module->mappings == 0 && !module->plan.groups.count && module != registry->vdso)
        symbolizer_let_go(module->symbolizer, &registry->names_budget);
}

void module_registry_release(struct module_registry *registry)
{
    for (size_t id = 1; id <= registry->count; id++) {
        struct module *module = registry->by_id[id];

        probe_plan_release(&module->plan);
        vec_free(&module->allocators.requests);
        symbolizer_destroy(module->symbolizer);
        elf_file_close(module->file);
    }
    table_release(&registry->by_identity);
    arena_release(&registry->arena);
}
