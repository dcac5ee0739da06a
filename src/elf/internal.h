/* What the parts of the ELF reader share.
 *
 * Files are read with pread and never mapped: one that is truncated under a mapping raises SIGBUS.
 * Only the headers are read at first. libelf would keep every section that it had touched. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

#include <elf.h>
#include <pthread.h>
#include <time.h>

#define MAX_BUILD_ID_BYTES 64

struct symbol_table {
    Elf64_Sym *symbols;
    size_t count;
    char *names; /* ends in a NUL */
    size_t names_size;
    uint16_t *versions; /* one a symbol, or NULL */
    /* Chained by the hash of the name. An entry is a symbol's index; 0 ends a chain. */
    uint32_t *buckets, *next;
    size_t bucket_count;
};

struct got_slot {
    uint64_t vaddr;
    uint32_t symbol;   /* in .dynsym; or 0, and */
    uint64_t resolver; /* the value of the file's own indirect function that fills the slot */
};

struct elf_file {
    int fd;
    uint8_t *image; /* in place of the descriptor */
    uint64_t size;

    /* To notice an overwrite: the build id or, without one, the start of the file. */
    struct timespec modified;
    uint64_t identity_offset, identity_hash;
    size_t identity_size;

    Elf64_Ehdr header;
    Elf64_Phdr *segments;
    size_t segment_count;
    Elf64_Shdr *sections;
    size_t section_count;
    char *section_names; /* ends in a NUL */
    size_t section_names_size;
    char build_id[2 * MAX_BUILD_ID_BYTES + 1];

    pthread_mutex_t lock; /* held to load what follows, which then never changes */
    bool symbols_loaded, slots_loaded;
    struct symbol_table dynamic, full;
    VEC(struct got_slot) slots; /* by vaddr */
};

/* All of it, from a file that is still intact, or false. */
bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);
/* The same into a new block, followed by a NUL; or NULL. */
void *elf_load_at(const struct elf_file *file, uint64_t offset, uint64_t size);

const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type);
void elf_load_section_headers(struct elf_file *file);
const Elf64_Shdr *elf_find_section_of_type(const struct elf_file *file, uint32_t type);

/* The entries of the dynamic segment that matter here; 0 where one is absent. */
struct dynamic_info {
    uint64_t symbols, names, names_size, versions, hash, gnu_hash, needed;
    struct elf_range relocations, plt_relocations;
};

struct dynamic_info elf_read_dynamic(const struct elf_file *file);
size_t elf_count_dynamic_symbols(const struct elf_file *file, const struct dynamic_info *info);
void elf_load_slots(struct elf_file *file);
void elf_release_symbols(struct elf_file *file);

extern const uint16_t elf_native_machine;

/* Whether the relocation stores a symbol's address in a GOT slot. */
bool elf_relocation_fills_slot(uint32_t type);
