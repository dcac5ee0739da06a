/* Symbols of files that are not made for this machine's loader. libelf converts their layouts. */
#include "nmtbpf/elf/elf_file.h"

#include "nmtbpf/base/util.h"

#include <gelf.h>

static bool describe(Elf *elf, const GElf_Ehdr *header, const GElf_Shdr *table,
                     const GElf_Sym *entry, struct elf_symbol *symbol)
{
    int type = GELF_ST_TYPE(entry->st_info);
    GElf_Shdr section;

    if ((type != STT_FUNC && type != STT_OBJECT) || entry->st_shndx == SHN_UNDEF)
        return false;
    *symbol = (struct elf_symbol){
        .name = elf_strptr(elf, table->sh_link, entry->st_name),
        .vaddr = entry->st_value,
        .size = entry->st_size,
        .function = type == STT_FUNC,
        .exported = table->sh_type == SHT_DYNSYM,
        .local = GELF_ST_BIND(entry->st_info) == STB_LOCAL,
        .weak = GELF_ST_BIND(entry->st_info) == STB_WEAK,
    };
    if (header->e_type == ET_REL && entry->st_shndx < SHN_LORESERVE) {
        if (!gelf_getshdr(elf_getscn(elf, entry->st_shndx), &section))
            return false;
        symbol->vaddr += section.sh_addr;
    }
    /* The low bit marks Thumb code. */
    if (header->e_machine == EM_ARM && symbol->function)
        symbol->vaddr &= ~1ULL;
    return symbol->name && symbol->name[0];
}

/* The first table of the type. Returns false once `visit` has. */
static bool visit_table(Elf *elf, const GElf_Ehdr *header, uint32_t type, elf_symbol_visitor visit,
                        void *context)
{
    Elf_Scn *section = NULL;
    GElf_Shdr table, names;

    do {
        section = elf_nextscn(elf, section);
        if (!gelf_getshdr(section, &table))
            return true;
    } while (table.sh_type != type);
    if (!gelf_getshdr(elf_getscn(elf, table.sh_link), &names) ||
        ((table.sh_flags | names.sh_flags) & SHF_COMPRESSED) ||
        MAX(table.sh_size, names.sh_size) > ELF_MAX_SECTION_BYTES)
        return true;

    Elf_Data *data = elf_getdata(section, NULL);
    struct elf_symbol symbol;
    GElf_Sym entry;

    for (int i = 1; data && gelf_getsym(data, i, &entry); i++) {
        if (describe(elf, header, &table, &entry, &symbol) && !visit(&symbol, context))
            return false;
    }
    return true;
}

/* Ends `elf`. */
static bool visit_symbols(Elf *elf, elf_symbol_visitor visit, void *context)
{
    GElf_Ehdr header;
    bool valid = elf && gelf_getehdr(elf, &header);

    if (valid && visit_table(elf, &header, SHT_SYMTAB, visit, context))
        visit_table(elf, &header, SHT_DYNSYM, visit, context);
    elf_end(elf);
    return valid;
}

bool elf_foreign_image_symbols(void *image, size_t size, elf_symbol_visitor visit, void *context)
{
    elf_version(EV_CURRENT);
    return visit_symbols(elf_memory(image, size), visit, context);
}

bool elf_foreign_file_symbols(int fd, elf_symbol_visitor visit, void *context)
{
    elf_version(EV_CURRENT);
    return visit_symbols(elf_begin(fd, ELF_C_READ, NULL), visit, context);
}
