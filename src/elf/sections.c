/* Sections by name, decompressed where need be. A file may have none at all. */
#include "internal.h"

#include <zlib.h>

/* Deflate cannot do better, so a header that claims more is false. */
#define MAX_COMPRESSION_RATIO 1032
#define MAX_SECTION_NAME_BYTES (1 << 20)

void elf_load_section_headers(struct elf_file *file)
{
    const Elf64_Ehdr *header = &file->header;

    if (header->e_shentsize != sizeof(Elf64_Shdr) || header->e_shstrndx >= header->e_shnum)
        return;
    file->sections = elf_load_at(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
    if (!file->sections)
        return;
    file->section_count = header->e_shnum;

    const Elf64_Shdr *names = &file->sections[header->e_shstrndx];
    size_t size = MIN(names->sh_size, MAX_SECTION_NAME_BYTES);

    file->section_names = elf_load_at(file, names->sh_offset, size);
    file->section_names_size = file->section_names ? size : 0;
}

static const Elf64_Shdr *find_section(const struct elf_file *file, const char *name)
{
    for (size_t i = 0; i < file->section_count; i++) {
        const Elf64_Shdr *section = &file->sections[i];

        if (section->sh_name < file->section_names_size &&
            strcmp(file->section_names + section->sh_name, name) == 0)
            return section;
    }
    return NULL;
}

const Elf64_Shdr *elf_find_section_of_type(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->section_count; i++) {
        if (file->sections[i].sh_type == type)
            return &file->sections[i];
    }
    return NULL;
}

bool elf_file_has_section(const struct elf_file *file, const char *name)
{
    return find_section(file, name) != NULL;
}

bool elf_file_section_range(const struct elf_file *file, const char *name, struct elf_range *range)
{
    const Elf64_Shdr *section = find_section(file, name);

    if (section)
        *range = (struct elf_range){section->sh_addr, section->sh_size};
    return section != NULL;
}

/* Where a section's bytes are in the file. */
struct content {
    uint64_t offset, stored_size, size;
    bool deflated;
};

/* Old toolchains, Go's among them, call a deflated .debug_info ".zdebug_info". It begins with
 * "ZLIB" and its big-endian size. */
static struct content find_old_style_content(const struct elf_file *file, const char *name)
{
    AUTO_FREE char *old_name = mem_printf(".z%s", name + 1);
    const Elf64_Shdr *section = find_section(file, old_name);
    struct __attribute__((packed)) {
        char magic[4];
        uint64_t size;
    } header;

    if (!section || !elf_read_at(file, section->sh_offset, &header, sizeof(header)) ||
        memcmp(header.magic, "ZLIB", sizeof(header.magic)) != 0)
        return (struct content){0};
    return (struct content){section->sh_offset + sizeof(header), section->sh_size - sizeof(header),
                            be64toh(header.size), true};
}

static struct content find_unchecked_content(const struct elf_file *file, const char *name)
{
    const Elf64_Shdr *section = find_section(file, name);
    Elf64_Chdr header;

    if (!section)
        return find_old_style_content(file, name);
    if (section->sh_type == SHT_NOBITS)
        return (struct content){0};
    if (!(section->sh_flags & SHF_COMPRESSED))
        return (struct content){section->sh_offset, section->sh_size, section->sh_size, false};
    if (!elf_read_at(file, section->sh_offset, &header, sizeof(header)) ||
        header.ch_type != ELFCOMPRESS_ZLIB)
        return (struct content){0};
    return (struct content){section->sh_offset + sizeof(header), section->sh_size - sizeof(header),
                            header.ch_size, true};
}

static struct content find_content(const struct elf_file *file, const char *name)
{
    struct content content = find_unchecked_content(file, name);

    if (content.stored_size > file->size || content.size > ELF_MAX_SECTION_BYTES ||
        content.size / MAX_COMPRESSION_RATIO > content.stored_size)
        return (struct content){0};
    return content;
}

static bool inflate_content(const struct elf_file *file, const struct content *content,
                            void *buffer)
{
    uint8_t chunk[16384];
    z_stream stream = {.next_out = buffer, .avail_out = content->size};
    int rc = inflateInit(&stream);

    for (uint64_t done = 0; rc == Z_OK && done < content->stored_size; done += sizeof(chunk)) {
        stream.next_in = chunk;
        stream.avail_in = MIN(sizeof(chunk), content->stored_size - done);
        rc = elf_read_at(file, content->offset + done, chunk, stream.avail_in)
                 ? inflate(&stream, Z_NO_FLUSH)
                 : Z_ERRNO;
    }
    inflateEnd(&stream);
    return rc == Z_STREAM_END && stream.avail_out == 0;
}

size_t elf_file_section_size(const struct elf_file *file, const char *name)
{
    return find_content(file, name).size;
}

bool elf_file_read_section(const struct elf_file *file, const char *name, void *buffer, size_t size)
{
    struct content content = find_content(file, name);

    if (size == 0 || content.size != size)
        return false;
    return content.deflated ? inflate_content(file, &content, buffer)
                            : elf_read_at(file, content.offset, buffer, size);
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
