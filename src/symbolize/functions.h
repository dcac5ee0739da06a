/* The functions of a file's symbol tables, by address. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

struct function {
    uint64_t start;
    const char *symbol; /* lasts as long as the file it came from */
    uint32_t size;
    uint32_t rank; /* among aliases, the lowest is shown */
};

struct function_list {
    VEC(struct function) functions;
};

/* `source` may be NULL. */
void function_list_add(struct function_list *list, struct elf_file *source);
/* Sorts, and keeps one name for each function. */
void function_list_finish(struct function_list *list);
/* The function that holds `vaddr`, or NULL. One that is merely near does not count. */
const struct function *function_list_find(const struct function_list *list, uint64_t vaddr);
