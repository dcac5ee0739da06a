/* An ELF file that the target controls. A damaged one yields less, never a crash.
 * "vaddr" is an address as the file numbers it; the process's is that plus the load bias.
 * Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct elf_file;

/* Takes `fd`, also on failure, and keeps it, so that the file outlasts its name on disk.
 * Refuses anything but a 64-bit executable or library. */
int elf_file_open(int fd, struct elf_file **out, struct error *err);
void elf_file_close(struct elf_file *file);

int elf_file_fd(const struct elf_file *file);
/* Hex, or NULL. */
const char *elf_file_build_id(const struct elf_file *file);
uint64_t elf_file_entry(const struct elf_file *file);
bool elf_file_has_interpreter(const struct elf_file *file);
bool elf_file_has_section(const struct elf_file *file, const char *name);

/* The load bias, given that an executable mapping of `file_offset` begins at `address`. */
bool elf_file_bias(const struct elf_file *file, uint64_t address, uint64_t file_offset,
                   uint64_t *bias);
/* The vaddrs that the loadable segments span, .bss included. */
void elf_file_extent(const struct elf_file *file, uint64_t *start, uint64_t *end);
bool elf_file_offset_of(const struct elf_file *file, uint64_t vaddr, uint64_t *file_offset);
/* Returns how many bytes were read: fewer than `size` at the end of the segment. */
size_t elf_file_read(const struct elf_file *file, uint64_t vaddr, void *buffer, size_t size);

struct elf_symbol {
    const char *name; /* mangled, without a version; lasts as long as the file */
    uint64_t vaddr, size;
    bool function; /* else data */
    bool exported; /* defined in .dynsym */
};

/* A symbol that the file defines, in .dynsym or .symtab. A global one wins over a local one. */
bool elf_file_find_symbol(struct elf_file *file, const char *name, struct elf_symbol *symbol);
/* Every defined function and object, until `visit` returns false. */
void elf_file_for_each_symbol(struct elf_file *file,
                              bool (*visit)(const struct elf_symbol *symbol, void *context),
                              void *context);
/* The name of the symbol whose address the loader stores in the GOT slot at `vaddr`, or NULL. */
const char *elf_file_slot_symbol(struct elf_file *file, uint64_t vaddr);
