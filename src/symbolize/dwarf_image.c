#include "dwarf_image.h"

#include "nmtbpf/base/util.h"

#define MAX_IMAGE_BYTES ((size_t)2 << 30)
#define NAME_BYTES 24

/* The first two are the null section and the table of these very names. */
static const char section_names[][NAME_BYTES] = {
    "",
    ".shstrtab",
    ".debug_info",
    ".debug_abbrev",
    ".debug_str",
    ".debug_line",
    ".debug_line_str",
    ".debug_addr",
    ".debug_str_offsets",
    ".debug_ranges",
    ".debug_rnglists",
};

enum {
    NAMES_SECTION = 1,
    FIRST_DEBUG_SECTION,
    SECTION_COUNT = ARRAY_SIZE(section_names)
};

struct headers {
    Elf64_Ehdr file;
    Elf64_Shdr sections[SECTION_COUNT];
    char names[sizeof(section_names)];
};

/* Returns the size of the whole image. */
static size_t lay_out(const struct elf_file *file, struct headers *headers)
{
    size_t size = sizeof(*headers);

    *headers = (struct headers){
        .file = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
                             EV_CURRENT},
                 .e_type = ET_DYN,
                 .e_version = EV_CURRENT,
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_shoff = offsetof(struct headers, sections),
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = SECTION_COUNT,
                 .e_shstrndx = NAMES_SECTION},
        .sections[NAMES_SECTION] = {.sh_type = SHT_STRTAB,
                                    .sh_offset = offsetof(struct headers, names),
                                    .sh_size = sizeof(section_names)},
    };
    memcpy(headers->names, section_names, sizeof(section_names));
    for (size_t i = FIRST_DEBUG_SECTION; i < SECTION_COUNT; i++) {
        headers->sections[i] = (Elf64_Shdr){
            .sh_name = i * NAME_BYTES,
            .sh_type = SHT_PROGBITS,
            .sh_offset = size,
            .sh_size = elf_file_section_size(file, section_names[i]),
        };
        /* The zeros in between end any string that the section leaves open. */
        size += align_up(headers->sections[i].sh_size + 16, 16);
    }
    return size;
}

static bool has_dwarf(const struct elf_file *file)
{
    return file && (elf_file_section_size(file, ".debug_info") ||
                    elf_file_section_size(file, ".debug_str"));
}

size_t dwarf_image_size(const struct elf_file *file)
{
    return has_dwarf(file) ? lay_out(file, &(struct headers){0}) : 0;
}

struct dwarf_image dwarf_image_load(const struct elf_file *file)
{
    struct dwarf_image image = {0};
    struct headers headers;

    if (!has_dwarf(file))
        return image;
    image.size = lay_out(file, &headers);
    /* Names do without lines if there is no room for these. */
    image.bytes = image.size <= MAX_IMAGE_BYTES ? calloc(1, image.size) : NULL;
    if (!image.bytes)
        return image;
    for (size_t i = FIRST_DEBUG_SECTION; i < SECTION_COUNT; i++) {
        Elf64_Shdr *section = &headers.sections[i];

        if (!elf_file_read_section(file, section_names[i], image.bytes + section->sh_offset,
                                   section->sh_size))
            section->sh_type = SHT_NOBITS;
    }
    memcpy(image.bytes, &headers, sizeof(headers));
    elf_version(EV_CURRENT);
    image.elf = elf_memory(image.bytes, image.size);
    image.dwarf = image.elf ? dwarf_begin_elf(image.elf, DWARF_C_READ, NULL) : NULL;
    if (!image.dwarf)
        dwarf_image_release(&image);
    return image;
}

void dwarf_image_release(struct dwarf_image *image)
{
    dwarf_end(image->dwarf);
    elf_end(image->elf);
    free(image->bytes);
    *image = (struct dwarf_image){0};
}
