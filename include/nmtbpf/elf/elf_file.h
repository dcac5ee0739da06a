/* An ELF file that the target controls. A damaged one yields less, never a crash.
 * "vaddr" is an address as the file numbers it; the process's is that plus the load bias.
 * Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct elf_file;

/* Takes `fd`, also on failure, and keeps it, so that the file outlasts its name on disk.
 * Refuses anything but a 64-bit executable or library. */
int elf_file_open(int fd, struct elf_file **out, struct error *err);
/* The same for a debug file, which may also have the type of an object. */
int elf_file_open_debug(int fd, struct elf_file **out, struct error *err);
/* The same for an image in memory. Takes `image`, a malloc block. */
int elf_file_open_image(void *image, size_t size, struct elf_file **out, struct error *err);
/* The kernel's vDSO. Every 64-bit process has the same one, so this reads nmtbpf's own. */
int elf_file_open_vdso(struct elf_file **out);
/* Accepts NULL. */
void elf_file_close(struct elf_file *file);

/* -1 for an image. */
int elf_file_fd(const struct elf_file *file);
/* False once the file has been truncated or overwritten in place. From then on nothing more is
 * read from it, so its new content is never taken for the old. */
bool elf_file_is_intact(const struct elf_file *file);
/* Hex, or NULL. */
const char *elf_file_build_id(const struct elf_file *file);
uint64_t elf_file_entry(const struct elf_file *file);
bool elf_file_has_interpreter(const struct elf_file *file);
/* Whether it needs no library. */
bool elf_file_is_static(const struct elf_file *file);
bool elf_file_has_section(const struct elf_file *file, const char *name);

/* The load bias, given that an executable mapping of `file_offset` begins at `address`. */
bool elf_file_bias(const struct elf_file *file, uint64_t address, uint64_t file_offset,
                   uint64_t *bias);
/* The vaddrs that the loadable segments span, .bss included. */
void elf_file_extent(const struct elf_file *file, uint64_t *start, uint64_t *end);
/* The same for the first loadable segment from `*index` on, which it moves past that. */
bool elf_file_next_segment(const struct elf_file *file, size_t *index, uint64_t *start,
                           uint64_t *end);
bool elf_file_offset_of(const struct elf_file *file, uint64_t vaddr, uint64_t *file_offset);
/* Returns how many bytes were read: fewer than `size` at the end of the segment. */
size_t elf_file_read(const struct elf_file *file, uint64_t vaddr, void *buffer, size_t size);

/* Nothing larger is read into memory. */
#define ELF_MAX_SECTION_BYTES ((size_t)1 << 30)

/* A section's size once decompressed; 0 if it is absent, empty or too large. */
size_t elf_file_section_size(const struct elf_file *file, const char *name);
/* Fills `buffer`, whose `size` is what elf_file_section_size gave. */
bool elf_file_read_section(const struct elf_file *file, const char *name, void *buffer,
                           size_t size);
/* A section followed by a NUL, for the caller to free; or NULL. */
void *elf_file_load_section(const struct elf_file *file, const char *name, size_t *size);

struct elf_range {
    uint64_t vaddr, size;
};

bool elf_file_section_range(const struct elf_file *file, const char *name, struct elf_range *range);
/* The first segment of a PT_* type. */
bool elf_file_segment_range(const struct elf_file *file, uint32_t type, struct elf_range *range);
/* How many bytes of the file follow `vaddr` in its segment. */
uint64_t elf_file_bytes_at(const struct elf_file *file, uint64_t vaddr);
bool elf_file_is_code(const struct elf_file *file, uint64_t vaddr);

struct elf_symbol {
    const char *name; /* mangled, without a version; lasts as long as the file */
    uint64_t vaddr, size;
    bool function; /* else data */
    bool exported; /* defined in .dynsym */
    bool local;
    bool weak;
};

typedef bool (*elf_symbol_visitor)(const struct elf_symbol *symbol, void *context);

/* A symbol that the file defines, in .dynsym or .symtab. A global one wins over a local one, and
 * the default version over an old one. Thread-local data and indirect functions are left out, here
 * and below, since their values are not their addresses. */
bool elf_file_find_symbol(struct elf_file *file, const char *name, struct elf_symbol *symbol);
/* An exported address in code that has no type, as hand-written assembly leaves it; or 0. */
uint64_t elf_file_find_label(struct elf_file *file, const char *name);
/* Every defined function and object, until `visit` returns false. */
void elf_file_for_each_symbol(struct elf_file *file, elf_symbol_visitor visit, void *context);
/* The name of the symbol whose address the loader stores in the GOT slot at `vaddr`, or NULL. */
const char *elf_file_slot_symbol(struct elf_file *file, uint64_t vaddr);

/* The symbols of any ELF file, whatever its machine, word size, byte order and type: an object that
 * a JIT made, or an emulator's guest. In a relocatable object, a vaddr includes its section's
 * address. Names last for the visit alone. Each returns false if it was given no ELF file. */
bool elf_foreign_image_symbols(void *image, size_t size, elf_symbol_visitor visit, void *context);
bool elf_foreign_file_symbols(int fd, elf_symbol_visitor visit, void *context);
