/* Gives the arenas that no probe saw being mapped to Python's module, without waiting for a walk.
 */
#include "../homes.h"
#include "pymalloc.h"

static void claim_arenas(struct inquiry *inquiry)
{
    const struct loaded_code *module = inquiry->module;
    struct heap_source source = heap_source_of_process(inquiry->target, inquiry->vmas);
    struct heap_walk_options options = {.context = &inquiry->deadline_ns,
                                        .keep_going = heap_keep_budget};
    struct pymalloc_roots roots = {home_data(module->file, module->bias),
                                   .runtime = pymalloc_find_runtime(module->file, module->bias)};
    struct reader reader;

    reader_init(&reader, &source, &options);

    struct pymalloc_arenas arenas = pymalloc_list_arenas(&reader, &roots);

    vec_for_each (arena, &arenas.all) {
        uint64_t start = arena->entry.address;

        if (inquiry_is_anonymous(inquiry, start, arena->size))
            inquiry_add(inquiry,
                        (struct claim){start, start + arena->size, .category = module->name});
    }
    vec_free(&arenas.all);
    reader_release(&reader);
}

static bool holds_cpython(const struct loaded_code *module)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(module->file, "PyObject_Malloc", &symbol) ||
           elf_file_has_section(module->file, ".PyRuntime");
}

const struct memory_owner pymalloc_owner = {
    .lives_in = holds_cpython,
    .claim = claim_arenas,
    .pace = ASK_UNTIL_FOUND,
};
