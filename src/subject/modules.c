#include "gate_calls.h"
#include "split_calls.h"

#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/runtime/runtime.h"

#include <pthread.h>

struct entry {
    struct module module;
    pthread_mutex_t lock; /* of the count, and held while the file is being let go */
    size_t mappings;      /* in all processes */
};

struct module_registry {
    struct module_options options;
    struct table by_identity;
    struct entry *vdso;
    struct arena arena;
    size_t count;
    struct entry *_Atomic by_id[PROBES_MAX_MODULES + 1];

    /* Letting go of a file reads names, which no held thread should wait for. */
    struct mailbox *closer;
    size_t names_budget; /* its own */
};

struct module_registry *module_registry_create(const struct module_options *options)
{
    struct module_registry *registry = mem_alloc(1, sizeof(*registry));

    registry->options = *options;
    registry->names_budget = SYMBOLIZER_BUDGET_BYTES;
    registry->closer = mailbox_start("closer", registry, NULL);
    return registry;
}

static void read_module(struct module_registry *registry, struct module *module)
{
    const struct module_options *options = &registry->options;
    struct unwind_table table = {0};
    struct probe_request jit[RUNTIME_MAX_PROBES];

    module->troubles =
        file_tables_read(module->file, module->is_program, module->symbolizer, &table);
    if (!options->with_malloc)
        module->troubles.allocator = NULL;
    allocators_find(module->file, module->name, module->is_program, options->with_malloc,
                    &module->allocators);
    for (size_t i = 0, count = runtime_find_probes(module->file, jit); i < count; i++)
        vec_push(&module->allocators.requests, jit[i]);
    for (size_t i = 0, count = runtime_find_tag_probes(module->file, jit);
         options->with_malloc && i < count; i++)
        vec_push(&module->allocators.requests, jit[i]);
    probe_plan_build(module->file, &table, module->allocators.requests.items,
                     module->allocators.requests.count, &module->plan);
    gate_calls_plan(module, &table, options->gate_ops);
    split_calls_plan(module, &table);
    module->makes_own_calls = runtime_makes_own_calls(module->file);
    module->rules_matched = arena_alloc(&registry->arena, options->rules->count, sizeof(bool));
    module->rule = rule_set_match_module(options->rules, module->name, module->rules_matched);
    rule_set_mark_functions(options->rules, module->symbolizer, &table, module->rules_matched);
    module->rows_dropped = probes_load_rows(options->probes, module->id, &table) != 0;
    module->rows = module->rows_dropped ? 0 : table.rows.count;
    vec_free(&table.rows);
}

/* `program` is NULL for a library. A program that was started through a link goes by that name. */
static struct entry *add_module(struct module_registry *registry, const struct target *target,
                                struct elf_file *file, const char *path, const char *program)
{
    struct entry *entry = arena_alloc(&registry->arena, 1, sizeof(*entry));
    struct module *module = &entry->module;
    const char *name = basename(path);
    AUTO_FREE char *named =
        mem_printf("%.*s%s", (int)(name - path), path, program ? program : name);

    pthread_mutex_init(&entry->lock, NULL);
    entry->mappings = 1;
    module->id = ++registry->count;
    module->file = file;
    module->is_program = program;
    module->symbolizer = symbolizer_create(file, named, target);
    module->name = symbolizer_module(module->symbolizer);
    module->path = text_clean(arena_strdup(&registry->arena, path));
    read_module(registry, module);
    downloads_add(registry->options.downloads, module->symbolizer);
    registry->by_id[module->id] = entry;
    return entry;
}

/* A signal handler that allocates can have interrupted it. */
static int take_vdso(struct module_registry *registry, const struct target *target,
                     const struct module **out)
{
    struct elf_file *file;

    if (!registry->vdso && registry->count < PROBES_MAX_MODULES && elf_file_open_vdso(&file) == 0)
        registry->vdso = add_module(registry, target, file, "linux-vdso.so.1", NULL);
    if (!registry->vdso)
        return -ENOEXEC;
    *out = &registry->vdso->module;
    return 0;
}

int module_registry_take(struct module_registry *registry, const struct target *target,
                         const char *program, const struct vma *vma, const struct module **out)
{
    if (strcmp(vma->path, "[vdso]") == 0)
        return take_vdso(registry, target, out);

    AUTO_CLOSE_FILE struct target_file *source = NULL;
    struct elf_file *file;
    int rc = target_open_mapped(target, vma, &source);

    if (rc)
        return rc == -EINVAL ? -ENOEXEC : rc;

    if (!target_runs_file(target, source))
        program = NULL;

    uint64_t identity = hash_text(target_file_identity(source), program);
    struct entry *entry = table_get(&registry->by_identity, identity);

    if (entry) {
        pthread_mutex_lock(&entry->lock);
        entry->mappings++;
        target_file_take_up(elf_file_source(entry->module.file), source);
        pthread_mutex_unlock(&entry->lock);
        *out = &entry->module;
        return 0;
    }
    if (registry->count == PROBES_MAX_MODULES)
        return -ENOSPC;
    rc = elf_file_open(source, ELF_CODE, &file);
    source = NULL;
    if (rc)
        return rc;
    entry = add_module(registry, target, file, vma->path, program);
    table_put(&registry->by_identity, identity, entry);
    *out = &entry->module;
    return 0;
}

void module_registry_take_again(struct module_registry *registry, const struct module *module)
{
    struct entry *entry = registry->by_id[module->id];

    pthread_mutex_lock(&entry->lock);
    entry->mappings++;
    pthread_mutex_unlock(&entry->lock);
}

static void on_drop(void *owner, void *message)
{
    struct module_registry *registry = owner;
    struct entry *entry = *(struct entry **)message;

    pthread_mutex_lock(&entry->lock);
    if (--entry->mappings == 0)
        symbolizer_let_go(entry->module.symbolizer, &registry->names_budget);
    pthread_mutex_unlock(&entry->lock);
}

void module_registry_drop(struct module_registry *registry, const struct module *module)
{
    struct entry *entry = module ? registry->by_id[module->id] : NULL;

    if (entry && entry != registry->vdso)
        mailbox_post(registry->closer, on_drop, entry);
}

const struct module *module_registry_get(const struct module_registry *registry, uint64_t id)
{
    const struct entry *entry = id <= PROBES_MAX_MODULES ? registry->by_id[id] : NULL;

    return entry ? &entry->module : NULL;
}

void module_registry_destroy(struct module_registry *registry)
{
    if (!registry)
        return;
    mailbox_destroy(registry->closer);
    for (size_t id = 1; id <= registry->count; id++) {
        struct module *module = &registry->by_id[id]->module;

        probe_plan_release(&module->plan);
        probe_plan_release(&module->gates);
        probe_plan_release(&module->splits);
        vec_free(&module->allocators.requests);
        symbolizer_destroy(module->symbolizer);
        elf_file_close(module->file);
    }
    table_release(&registry->by_identity);
    arena_release(&registry->arena);
    free(registry);
}
