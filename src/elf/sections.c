/* Sections by name, decompressed where need be. A file may have none at all. */
#include "internal.h"

/* Deflate cannot do better, so a header that claims more is false. */
#define MAX_COMPRESSION_RATIO 1032

static Elf_Scn *find_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
    for (size_t i = 1; i < file->section_count; i++) {
        Elf_Scn *section = elf_getscn(file->elf, i);

        if (gelf_getshdr(section, header) &&
            strcmp(elf_string_at(file->section_names, header->sh_name), name) == 0)
            return section;
    }
    return NULL;
}

Elf_Scn *elf_next_section_of_type(const struct elf_file *file, size_t *index, uint32_t type,
                                  GElf_Shdr *header)
{
    while (++*index < file->section_count) {
        Elf_Scn *section = elf_getscn(file->elf, *index);

        if (gelf_getshdr(section, header) && header->sh_type == type)
            return section;
    }
    return NULL;
}

bool elf_file_has_section(const struct elf_file *file, const char *name)
{
    return find_section(file, name, &(GElf_Shdr){0}) != NULL;
}

bool elf_file_section_range(const struct elf_file *file, const char *name, struct elf_range *range)
{
    GElf_Shdr header;
    bool found = find_section(file, name, &header);

    if (found)
        *range = (struct elf_range){header.sh_addr, header.sh_size};
    return found;
}

/* Old toolchains, Go's among them, call a deflated .debug_info ".zdebug_info". */
static Elf_Scn *find_content(const struct elf_file *file, const char *name, GElf_Shdr *header,
                             bool *old_style)
{
    AUTO_FREE char *old_name = mem_printf(".z%s", name + 1);
    Elf_Scn *section = find_section(file, name, header);

    *old_style = !section;
    section = section ? section : find_section(file, old_name, header);
    return section && header->sh_type != SHT_NOBITS ? section : NULL;
}

size_t elf_file_section_size(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    bool old_style;

    if (!find_content(file, name, &header, &old_style) || header.sh_size > elf_size(file))
        return 0;

    uint64_t size = header.sh_size;

    /* libelf would read the whole section to tell. The old size follows "ZLIB", big-endian. */
    if (old_style || (header.sh_flags & SHF_COMPRESSED)) {
        uint64_t at = header.sh_offset + (old_style ? 4 : offsetof(Elf64_Chdr, ch_size));

        if (!elf_read_at(file, at, &size, sizeof(size)))
            return 0;
        size = old_style ? be64toh(size) : size;
    }
    return size <= ELF_MAX_SECTION_BYTES && size / MAX_COMPRESSION_RATIO <= header.sh_size ? size
                                                                                           : 0;
}

/* In a view of its own, since libelf keeps all that it has read until that ends. */
static bool decompress(const struct elf_file *file, size_t index, bool old_style, void *buffer,
                       size_t size)
{
    struct elf_view view;
    Elf_Scn *section = elf_view_open(&view, file->source) ? NULL : elf_getscn(view.elf, index);
    bool inflated = elf_view_section(&view, section) && elf_is_intact(file) &&
                    (old_style ? elf_compress_gnu : elf_compress)(section, 0, 0) == 1;
    Elf_Data *data = inflated ? elf_getdata(section, NULL) : NULL;
    bool whole = data && data->d_size == size;

    if (whole)
        memcpy(buffer, data->d_buf, size);
    elf_end(elf_view_close(&view));
    return whole;
}

bool elf_file_read_section(const struct elf_file *file, const char *name, void *buffer, size_t size)
{
    GElf_Shdr header;
    bool old_style;
    Elf_Scn *section = size ? find_content(file, name, &header, &old_style) : NULL;

    if (section && (old_style || (header.sh_flags & SHF_COMPRESSED)))
        return decompress(file, elf_ndxscn(section), old_style, buffer, size);
    return section && elf_read_at(file, header.sh_offset, buffer, size);
}

void *elf_file_load_section(const struct elf_file *file, const char *name, size_t *size)
{
    *size = elf_file_section_size(file, name);

    void *block = mem_alloc(1, *size + 1);

    if (elf_file_read_section(file, name, block, *size))
        return block;
    free(block);
    *size = 0;
    return NULL;
}
