/* The dynamic segment. The loader needs it, so it is there even when section headers are not. */
#include "internal.h"

#define MAX_DYNAMIC_BYTES 65536
#define MAX_HASH_BUCKETS (1 << 24)
#define MAX_CHAIN_LENGTH 4096

static uint64_t *field_for(struct dynamic_info *info, int64_t tag)
{
    switch (tag) {
    case DT_NEEDED:
        return &info->needed;
    case DT_SYMTAB:
        return &info->symbols;
    case DT_STRTAB:
        return &info->names;
    case DT_STRSZ:
        return &info->names_size;
    case DT_VERSYM:
        return &info->versions;
    case DT_HASH:
        return &info->hash;
    case DT_GNU_HASH:
        return &info->gnu_hash;
    case DT_RELA:
        return &info->relocations.vaddr;
    case DT_RELASZ:
        return &info->relocations.size;
    case DT_JMPREL:
        return &info->plt_relocations.vaddr;
    case DT_PLTRELSZ:
        return &info->plt_relocations.size;
    default:
        return NULL;
    }
}

void elf_load_dynamic(struct elf_file *file, const struct elf_view *view)
{
    const Elf64_Phdr *segment = elf_find_segment(file, PT_DYNAMIC);
    Elf_Data *entries = segment
                            ? elf_view_range(view, segment->p_offset,
                                             MIN(segment->p_filesz, MAX_DYNAMIC_BYTES), ELF_T_DYN)
                            : NULL;
    GElf_Dyn entry;

    for (int i = 0; gelf_getdyn(entries, i, &entry) && entry.d_tag != DT_NULL; i++) {
        uint64_t *field = field_for(&file->dynamic_info, entry.d_tag);

        if (field)
            *field = entry.d_un.d_val;
    }
}

bool elf_file_is_static(const struct elf_file *file)
{
    return file->dynamic_info.needed == 0;
}

/* The table stores no count: the last symbol is the one that ends the last chain. */
static size_t count_from_gnu_hash(const struct elf_file *file, uint64_t vaddr)
{
    struct {
        uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
    } header;

    if (elf_file_read(file, vaddr, &header, sizeof(header)) != sizeof(header) ||
        header.bucket_count > MAX_HASH_BUCKETS)
        return 0;
    vaddr += sizeof(header) + header.bloom_words * sizeof(uint64_t);

    AUTO_FREE uint32_t *buckets = mem_alloc(header.bucket_count + 1, sizeof(*buckets));
    size_t bucket_bytes = header.bucket_count * sizeof(*buckets), last = 0;

    if (elf_file_read(file, vaddr, buckets, bucket_bytes) != bucket_bytes)
        return 0;
    for (size_t i = 0; i < header.bucket_count; i++)
        last = MAX(last, buckets[i]);
    if (last < header.first_symbol)
        return header.first_symbol;

    uint32_t chain[MAX_CHAIN_LENGTH];
    uint64_t chain_vaddr = vaddr + bucket_bytes + (last - header.first_symbol) * sizeof(*chain);
    size_t length = elf_file_read(file, chain_vaddr, chain, sizeof(chain)) / sizeof(*chain);

    for (size_t i = 0; i < length; i++) {
        if (chain[i] & 1)
            return last + i + 1;
    }
    return 0;
}

size_t elf_count_dynamic_symbols(const struct elf_file *file)
{
    const struct dynamic_info *info = &file->dynamic_info;
    uint32_t counts[2]; /* of buckets and of symbols */
    GElf_Shdr section;

    if (elf_next_section_of_type(file, &(size_t){0}, SHT_DYNSYM, &section) &&
        section.sh_addr == info->symbols)
        return section.sh_size / sizeof(Elf64_Sym);
    if (info->hash && elf_file_read(file, info->hash, counts, sizeof(counts)) == sizeof(counts))
        return counts[1];
    return info->gnu_hash ? count_from_gnu_hash(file, info->gnu_hash) : 0;
}

/* In pieces: most of a large library's relocations name no symbol, and are not worth keeping. */
static void add_slots(struct elf_file *file, struct elf_range range, bool of_plt)
{
    Elf64_Rela batch[1024];
    size_t got;

    range.size = MIN(range.size, ELF_MAX_SECTION_BYTES);
    for (uint64_t done = 0; done < range.size; done += got) {
        got = elf_file_read(file, range.vaddr + done, batch, MIN(sizeof(batch), range.size - done));
        if (got < sizeof(*batch))
            return;
        for (size_t i = 0; i < got / sizeof(*batch); i++) {
            struct got_slot slot = {batch[i].r_offset, ELF64_R_SYM(batch[i].r_info),
                                    batch[i].r_addend};

            if (elf_relocation_fills_slot(ELF64_R_TYPE(batch[i].r_info)) ||
                (of_plt && !slot.symbol))
                vec_push(&file->slots, slot);
        }
    }
}

void elf_load_slots(struct elf_file *file)
{
    struct dynamic_info info = file->dynamic_info;

    /* A static program has no dynamic segment to tell of these. */
    if (!info.plt_relocations.size)
        elf_file_section_range(file, ".rela.plt", &info.plt_relocations);
    add_slots(file, info.relocations, false);
    add_slots(file, info.plt_relocations, true);
}
