#include "gate_calls.h"

#include "nmtbpf/probe/gates.h"

/* The numbers say which argument, from 1, is each enum gate_operand. */
static const struct {
    const char *name;
    enum gate_op op;
    uint8_t arguments[COOKIE_OPERANDS];
} calls[] = {
    // clang-format off
    {LOADER_HOOK, GATE_LIBRARIES, {0}},
    {"execve", GATE_EXEC, {0}}, {"execveat", GATE_EXEC, {0}}, {"fexecve", GATE_EXEC, {0}},
    {"__execve", GATE_EXEC, {0}},
    {"fork", GATE_FORK, {0}}, {"_Fork", GATE_FORK, {0}}, {"vfork", GATE_FORK, {0}},
    {"clone", GATE_FORK, {0}}, {"posix_spawn", GATE_SPAWN, {0}}, {"posix_spawnp", GATE_SPAWN, {0}},
    {"pidfd_spawn", GATE_SPAWN, {0}}, {"pidfd_spawnp", GATE_SPAWN, {0}},
    {"_exit", GATE_EXIT, {0}}, {"_Exit", GATE_EXIT, {0}}, {"abort", GATE_EXIT, {0}},
    {"exit", GATE_EXIT_BEGINS, {0}},
    {"mmap", GATE_MAP, {1, 2, 4}}, {"mremap", GATE_REMAP, {5, 3, 4}},
    {"mprotect", GATE_PROTECT, {1, 2, 3}},
    // clang-format on
};

void gate_calls_plan(struct module *module, const struct unwind_table *unwind, unsigned wanted)
{
    VEC(struct probe_request) requests = {0};
    struct elf_symbol symbol;

    /* Any other file that has these names only passes its calls on. */
    if (!module->allocators.name)
        wanted &= 1U << GATE_LIBRARIES;
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        if (!(wanted >> calls[i].op & 1) ||
            !elf_file_find_symbol(module->file, calls[i].name, &symbol) || !symbol.function)
            continue;
        vec_push(&requests, (struct probe_request){GATE_FAMILY, symbol.name, symbol.vaddr,
                                                   symbol.size, .op = calls[i].op});
        memcpy(vec_last(&requests)->arguments, calls[i].arguments, sizeof(calls[i].arguments));
    }
    probe_plan_build(module->file, unwind, requests.items, requests.count, &module->gates);
    vec_for_each (group, &module->gates.groups) {
        vec_for_each (cookie, &group->cookies)
            module->gate_ops |= 1U << (uint8_t)*cookie;
    }
    vec_free(&requests);
}
