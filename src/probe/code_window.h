/* Reads code a few KB at a time. Each read of a file also checks that the file is unchanged, which
 * costs more than decoding an instruction does. */
#pragma once

#include "nmtbpf/elf/elf_file.h"

#define CODE_WINDOW_BYTES 2048

/* Zeroed, it is empty. */
struct code_window {
    uint64_t vaddr;
    size_t size;
    uint8_t bytes[CODE_WINDOW_BYTES];
};

/* As elf_file_read, of a few bytes, and always of the same file. */
size_t code_window_read(struct code_window *window, const struct elf_file *file, uint64_t vaddr,
                        void *buffer, size_t size);
