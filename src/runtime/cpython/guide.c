#include "objects.h"

#define MAX_ENTRIES (1 << 20)

struct python *python_create(const struct cpython_build *build, uint64_t max_entries)
{
    struct python *python = mem_alloc(1, sizeof(*python));

    python->build = *build;
    python->max_entries = max_entries;
    python->husk = (struct guided_type){"freed objects, kept for reuse", .is_husk = true};
    return python;
}

void python_destroy(struct python *python)
{
    table_release(&python->types);
    table_release(&python->shared_keys);
    vec_free(&python->modules);
    vec_free(&python->generators);
    pool_release(&python->names);
    arena_release(&python->arena);
    free(python);
}

static void *open_guide(const struct guide_host *host, const struct loaded_code *module)
{
    struct cpython_build build = {0};
    struct error why;
    int rc = cpython_build_read(module->file, module->bias, &build, &why);

    if (rc == -ENOENT)
        return NULL;

    struct python *python = python_create(&build, MAX_ENTRIES);

    python->remote = remote_create(host->target);
    rc = rc ?: cpython_build_check(&build, python->remote, &why);
    /* One that has ended has no thread, and may have left objects. */
    python->is_known = !rc || rc == -EAGAIN;
    if (!python->is_known)
        fail(&python->warning, rc, "%s, so its objects are given by size, without their names",
             why.text);
    return python;
}

static void close_guide(void *self)
{
    struct python *python = self;

    remote_destroy(python->remote);
    python_destroy(python);
}

static const char *warning(void *self)
{
    const struct python *python = self;

    return *python->warning.text ? python->warning.text : NULL;
}

const struct heap_guide cpython_guide = {
    .open = open_guide,
    .close = close_guide,
    .objects =
        &(const struct object_guide){
            .garbage_holder = "cycles that await gc.collect()",
            .immortal_holder = "immortal objects",
            .lost_hint = "missing Py_DECREF",
            .describe = python_describe,
            .list_variables = python_list_variables,
            .list_members = python_list_members,
            .name = python_name,
            .warning = warning,
        },
};
