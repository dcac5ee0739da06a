#include "own_map.h"

#define THEN_READ ", and it writes a perf map, which nmtbpf reads too"

static const struct own_map own_maps[] = {
    {"coreclr_initialize", ".NET",
     "start it with DOTNET_PerfMapEnabled=1" THEN_READ
     "; for perf, add DOTNET_EnableWriteXorExecute=0",
     false},
    {"enif_alloc", "Erlang", "start it with ERL_FLAGS=\"+JPperf true\"" THEN_READ, false},
    {"zend_execute", "PHP", "start it with opcache.jit_debug=16" THEN_READ, true},
    {"pypy_setup_home", "PyPy",
     "it writes no perf map, but with PYPYLOG=jit-backend-addr:FILE it lists each loop's addresses",
     false},
};

const struct own_map *own_map_find(struct elf_file *file)
{
    struct elf_symbol symbol;

    for (size_t i = 0; i < ARRAY_SIZE(own_maps); i++) {
        if (elf_file_find_symbol(file, own_maps[i].symbol, &symbol))
            return &own_maps[i];
    }
    return NULL;
}

bool own_map_has_code(const struct own_map *own, const struct jit_mapping_list *list)
{
    vec_for_each (mapping, &list->mappings) {
        if (mapping->resident && (mapping->shared || !own->in_shared_memory))
            return true;
    }
    return false;
}
