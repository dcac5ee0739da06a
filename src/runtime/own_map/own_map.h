/* Runtimes whose code only they can name, and the option that makes each of them do so. */
#pragma once

#include "nmtbpf/runtime/runtime_set.h"

struct own_map {
    const char *symbol; /* that the runtime's file exports */
    const char *runtime, *cure;
    bool in_shared_memory; /* its code is; other code in the process is some library's */
};

/* NULL unless the file holds such a runtime. */
const struct own_map *own_map_find(struct elf_file *file);
/* Whether any of the mappings may hold that runtime's code. */
bool own_map_has_code(const struct own_map *own, const struct jit_mapping_list *list);
