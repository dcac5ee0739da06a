/* What the parts of the ELF reader share. libelf reads the headers and symbols when the file is
 * opened. After that it is only asked for what it holds, which any thread may do. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/elf/elf_file.h"

#include <pthread.h>

#define MAX_BUILD_ID_BYTES 64

struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const Elf_Data *names;    /* from elf_strings */
    const uint16_t *versions; /* one a symbol, or NULL */
    /* Chained by the hash of the name. An entry is a symbol's index; 0 ends a chain. */
    uint32_t *buckets, *next;
    size_t bucket_count;
};

struct got_slot {
    uint64_t vaddr;
    uint32_t symbol;   /* in .dynsym; or 0, and */
    uint64_t resolver; /* the value of the file's own indirect function that fills the slot */
};

/* The entries of the dynamic segment that matter here; 0 where one is absent. */
struct dynamic_info {
    uint64_t symbols, names, names_size, versions, hash, gnu_hash, needed;
    struct elf_range relocations, plt_relocations;
};

struct elf_file {
    struct target_file *source;
    Elf *elf;

    /* To notice an overwrite: the build id or, without one, the start of the file. */
    uint64_t identity_offset, identity_hash;
    size_t identity_size;

    Elf64_Ehdr header;
    const Elf64_Phdr *segments;
    size_t segment_count, section_count;
    const Elf_Data *section_names; /* from elf_strings */
    char build_id[2 * MAX_BUILD_ID_BYTES + 1];
    struct dynamic_info dynamic_info;
    struct symbol_table dynamic, full;
    VEC(struct elf_symbol) added;

    pthread_mutex_t lock; /* held to load the slots, which then never change */
    bool slots_loaded;
    VEC(struct got_slot) slots; /* by vaddr */
};

static inline uint64_t elf_size(const struct elf_file *file)
{
    return target_file_info(file->source)->st_size;
}

/* Makes the last string end. Accepts NULL. */
static inline const Elf_Data *elf_strings(Elf_Data *data)
{
    if (data)
        ((char *)data->d_buf)[data->d_size - 1] = '\0';
    return data;
}

/* "" for an offset that lies outside. */
static inline const char *elf_string_at(const Elf_Data *strings, size_t offset)
{
    return strings && offset < strings->d_size ? (const char *)strings->d_buf + offset : "";
}

/* False once the file has been truncated or overwritten in place. */
bool elf_is_intact(const struct elf_file *file);
/* All of it, from a file that is still intact, or false. */
bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);
const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type);
/* The first one after `*index`, which starts at 0 and moves to it. */
Elf_Scn *elf_next_section_of_type(const struct elf_file *file, size_t *index, uint32_t type,
                                  GElf_Shdr *header);

void elf_load_dynamic(struct elf_file *file, const struct elf_view *view);
size_t elf_count_dynamic_symbols(const struct elf_file *file);
void elf_load_symbols(struct elf_file *file, const struct elf_view *view);
void elf_load_slots(struct elf_file *file);

extern const uint16_t elf_native_machine;

/* How far from a thread's pointer the program's thread-local variables start. */
int64_t elf_thread_block_offset(const Elf64_Phdr *segment);

/* Whether the relocation stores a symbol's address in a GOT slot. */
bool elf_relocation_fills_slot(uint32_t type);
