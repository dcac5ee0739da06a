/* The functions of an ELF file of a kind that the host never loads, and elf_file.h refuses: a JIT's
 * relocatable object, or an emulated program of any word size and byte order. */
#pragma once

#include "nmtbpf/base/arena.h"
#include "nmtbpf/base/vec.h"
#include "nmtbpf/target/opener.h"

struct elf_function {
    uint64_t start, size;
    const char *name; /* mangled */
};

struct elf_code_segment {
    uint64_t offset, size, vaddr;
};

/* Zeroed, it is empty. */
struct elf_functions {
    VEC(struct elf_function) functions; /* by address */
    VEC(struct elf_code_segment) segments;
    struct arena arena;
};

/* Both return false if it is not ELF. A relocatable object has its sections' addresses filled in.
 */
bool elf_functions_read_image(char *image, size_t size, struct elf_functions *out);
bool elf_functions_read_file(struct target_file *file, struct elf_functions *out);
void elf_functions_release(struct elf_functions *functions);

/* The function that holds the byte at this offset in the file, and how far into it that is. */
const struct elf_function *elf_functions_at_offset(const struct elf_functions *functions,
                                                   uint64_t file_offset, uint64_t *distance);
