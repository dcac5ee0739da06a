#include "elf_functions.h"

#include "nmtbpf/elf/elf_view.h"
#include "nmtbpf/runtime/code_map.h"

#define MAX_TABLE_BYTES (256 << 20)
#define MAX_FUNCTIONS (1 << 20)
#define MAX_NAME_BYTES (128 << 20)
#define MAX_SEGMENTS 64

/* The last of several names for one address wins, so the plainest is put there. */
static int compare_functions(const void *left, const void *right)
{
    const struct elf_function *a = left, *b = right;

    if (a->start != b->start)
        return COMPARE(a->start, b->start);

    int order = COMPARE(strspn(b->name, "_"), strspn(a->name, "_"));

    return order ? order : strcmp(b->name, a->name);
}

/* .symtab, or failing that .dynsym. */
static Elf_Scn *find_symbols(Elf *elf, GElf_Shdr *header)
{
    Elf_Scn *found = NULL;
    GElf_Shdr candidate;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (gelf_getshdr(section, &candidate) && candidate.sh_size <= MAX_TABLE_BYTES &&
            (candidate.sh_type == SHT_SYMTAB || (candidate.sh_type == SHT_DYNSYM && !found))) {
            found = section;
            *header = candidate;
        }
    }
    return found;
}

static bool address_of(Elf *elf, const GElf_Ehdr *file, const GElf_Sym *symbol, uint64_t *address)
{
    GElf_Shdr section;

    /* The low bit marks Thumb code. */
    *address = file->e_machine == EM_ARM ? symbol->st_value & ~1ULL : symbol->st_value;
    if (file->e_type != ET_REL)
        return true;
    if (!gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &section) || !section.sh_addr)
        return false;
    *address += section.sh_addr;
    return true;
}

static void read_functions(const struct elf_view *view, const GElf_Ehdr *file,
                           struct elf_functions *out)
{
    Elf *elf = view->elf;
    GElf_Shdr header, strings;
    Elf_Scn *section = find_symbols(elf, &header);
    size_t name_bytes = 0;
    GElf_Sym symbol;

    /* libelf would inflate compressed strings, to any size. */
    if (!section || !gelf_getshdr(elf_getscn(elf, header.sh_link), &strings) ||
        strings.sh_size > MAX_TABLE_BYTES || (strings.sh_flags & SHF_COMPRESSED) ||
        !elf_view_section(view, elf_getscn(elf, header.sh_link)))
        return;

    Elf_Data *data = elf_view_section(view, section);

    for (int i = 0; out->functions.count < MAX_FUNCTIONS && name_bytes < MAX_NAME_BYTES &&
                    gelf_getsym(data, i, &symbol);
         i++) {
        struct elf_function function = {.size = symbol.st_size};
        const char *name;

        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || !symbol.st_size ||
            symbol.st_shndx == SHN_UNDEF || !address_of(elf, file, &symbol, &function.start) ||
            !(name = elf_strptr(elf, header.sh_link, symbol.st_name)) || !*name)
            continue;

        size_t length = strnlen(name, CODE_NAME_MAX);

        function.name = memcpy(arena_alloc(&out->arena, length + 1, 1), name, length);
        name_bytes += length;
        vec_push(&out->functions, function);
    }
    vec_sort(&out->functions, compare_functions);
}

static bool read_elf(const struct elf_view *view, struct elf_functions *out)
{
    Elf *elf = view->elf;
    GElf_Ehdr file;
    GElf_Phdr segment;
    bool valid = elf_kind(elf) == ELF_K_ELF && gelf_getehdr(elf, &file);

    for (int i = 0; valid && i < MAX_SEGMENTS && gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
            vec_push(&out->segments, (struct elf_code_segment){segment.p_offset, segment.p_filesz,
                                                               segment.p_vaddr});
    if (valid)
        read_functions(view, &file, out);
    return valid;
}

bool elf_functions_read_image(char *image, size_t size, struct elf_functions *out)
{
    elf_version(EV_CURRENT);

    struct elf_view view = {.elf = elf_memory(image, size)};
    bool valid = read_elf(&view, out);

    elf_end(view.elf);
    return valid;
}

bool elf_functions_read_file(struct target_file *file, struct elf_functions *out)
{
    struct elf_view view;
    bool valid = elf_view_open(&view, file) == 0 && read_elf(&view, out);

    elf_end(elf_view_close(&view));
    return valid;
}

void elf_functions_release(struct elf_functions *functions)
{
    vec_free(&functions->functions);
    vec_free(&functions->segments);
    arena_release(&functions->arena);
}

static const struct elf_function *function_at(const struct elf_functions *functions, uint64_t vaddr)
{
    const struct elf_function *items = functions->functions.items;
    size_t low = 0, high = functions->functions.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (items[middle].start <= vaddr)
            low = middle + 1;
        else
            high = middle;
    }
    return low && vaddr - items[low - 1].start < items[low - 1].size ? &items[low - 1] : NULL;
}

const struct elf_function *elf_functions_at_offset(const struct elf_functions *functions,
                                                   uint64_t file_offset, uint64_t *distance)
{
    vec_for_each (segment, &functions->segments) {
        uint64_t vaddr = file_offset - segment->offset + segment->vaddr;
        const struct elf_function *function =
            file_offset - segment->offset < segment->size ? function_at(functions, vaddr) : NULL;

        if (function) {
            *distance = vaddr - function->start;
            return function;
        }
    }
    return NULL;
}
