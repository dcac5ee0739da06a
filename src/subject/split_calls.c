#include "split_calls.h"

void split_calls_plan(struct module *module, const struct unwind_table *unwind)
{
    static const char *const names[] = {"madvise", "mprotect", "pkey_mprotect", "munmap",
                                        "mlock",   "mlock2",   "munlock"};
    struct probe_request requests[ARRAY_SIZE(names)];
    struct elf_symbol symbol;
    size_t count = 0;

    /* Any other file that has these names only passes its calls on. */
    for (size_t i = 0; module->allocators.name && i < ARRAY_SIZE(names); i++) {
        if (elf_file_find_symbol(module->file, names[i], &symbol) && symbol.function)
            requests[count++] = (struct probe_request){
                SPLIT_FAMILY, symbol.name, symbol.vaddr, symbol.size,
                .arguments = {[SPLIT_ADDRESS] = 1,
                              [SPLIT_LENGTH] = 2,
                              [SPLIT_ADVICE] = strcmp(names[i], "madvise") == 0 ? 3 : 0}};
    }
    probe_plan_build(module->file, unwind, requests, count, &module->splits);
}
