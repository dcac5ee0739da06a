#pragma once

#include "../calls.h"

#define MUSL_INNER_MALLOC "__libc_malloc_impl"

bool musl_find_stripped(const struct elf_file *file, uint64_t malloc_vaddr, uint64_t free_vaddr,
                        struct stripped_functions *found);
