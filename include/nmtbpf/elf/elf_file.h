/* An ELF file that the target controls. A damaged one yields less, never a crash.
 * Once it has been truncated or overwritten in place, nothing more is read from it.
 * "vaddr" is an address as the file numbers it; the process's is that plus the load bias.
 * Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/elf/elf_view.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct elf_file;

enum elf_use {
    ELF_CODE,    /* an executable or a library */
    ELF_NAMES,   /* a debug file, which may also have the type of an object */
    ELF_HEADERS, /* the same, without reading its symbols */
};

/* Takes `source`, also on failure. The headers and symbols are read now, and so outlast it.
 * -ENOEXEC for anything but a 64-bit file of this machine's; or an error of the opener's. */
int elf_file_open(struct target_file *source, enum elf_use use, struct elf_file **out);
/* An executable or a library, by a path as nmtbpf sees it. */
int elf_file_open_path(const char *path, struct elf_file **out);
/* A copy of an image in memory. */
int elf_file_open_image(const void *image, size_t size, struct elf_file **out);
/* The kernel's vDSO. Every 64-bit process has the same one, so this reads nmtbpf's own. */
int elf_file_open_vdso(struct elf_file **out);
/* Accepts NULL. */
void elf_file_close(struct elf_file *file);
struct target_file *elf_file_close_keeping_source(struct elf_file *file);

struct target_file *elf_file_source(const struct elf_file *file);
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
/* The program's thread-local variable that has the byte at `offset` from a thread's pointer. Its
 * `vaddr` is its place in the file's block of them, and `*within` the byte's in the variable. */
bool elf_file_find_thread_variable(const struct elf_file *file, int64_t offset,
                                   struct elf_symbol *symbol, uint64_t *within);
/* One that stripping has removed, and that is known in another way. Its name outlasts the file.
 * Unlike the rest, this is only for a file that no other thread has. */
void elf_file_add_symbol(struct elf_file *file, const struct elf_symbol *symbol);
/* An exported address in code that has no type, as hand-written assembly leaves it; or 0. */
uint64_t elf_file_find_label(struct elf_file *file, const char *name);
/* Every defined function and object, until `visit` returns false. */
void elf_file_for_each_symbol(struct elf_file *file, elf_symbol_visitor visit, void *context);
/* The name of the symbol whose address the loader stores in the GOT slot at `vaddr`, or NULL. */
const char *elf_file_slot_symbol(struct elf_file *file, uint64_t vaddr);
