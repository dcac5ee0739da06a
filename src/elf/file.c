/* Opening a file, reading its bytes, and its segments. */
#include "internal.h"

#include "nmtbpf/base/table.h"

#include <sys/auxv.h>

#define MAX_SEGMENTS 1024
#define MAX_NOTE_BYTES 4096
#define MAX_IDENTITY_BYTES 4096

static uint64_t hash_identity(const struct elf_file *file)
{
    uint8_t bytes[MAX_IDENTITY_BYTES];
    ssize_t got = target_file_read(file->source, file->identity_offset, bytes, file->identity_size);

    return hash_bytes(0, bytes, MAX(got, 0));
}

bool elf_is_intact(const struct elf_file *file)
{
    const struct stat *then = target_file_info(file->source);
    struct stat now;

    /* A build id vouches for the content, so such a file may be touched. */
    return target_file_stat(file->source, &now) == 0 && now.st_size == then->st_size &&
           (file->build_id[0] || memcmp(&now.st_mtim, &then->st_mtim, sizeof(now.st_mtim)) == 0) &&
           hash_identity(file) == file->identity_hash;
}

bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
    /* Checked afterwards, since the file may change during the read. */
    return target_file_read(file->source, offset, buffer, size) == (ssize_t)size &&
           elf_is_intact(file);
}

static void find_build_id_in(struct elf_file *file, const struct elf_view *view, uint64_t offset,
                             uint64_t size, uint64_t align)
{
    Elf_Data *notes = file->build_id[0] ? NULL
                                        : elf_view_range(view, offset, MIN(size, MAX_NOTE_BYTES),
                                                         align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
    size_t name, id;
    GElf_Nhdr note;

    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name, &id));) {
        const uint8_t *bytes = notes->d_buf;

        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
            memcmp(bytes + name, ELF_NOTE_GNU, note.n_namesz) == 0 && note.n_descsz >= 2 &&
            note.n_descsz <= MAX_BUILD_ID_BYTES) {
            for (size_t i = 0; i < note.n_descsz; i++)
                snprintf(file->build_id + 2 * i, 3, "%02x", bytes[id + i]);
            file->identity_offset = offset + id;
            file->identity_size = note.n_descsz;
            return;
        }
    }
}

/* Sections first: in a separate debug file, the segments' offsets may be stale. */
static void find_build_id(struct elf_file *file, const struct elf_view *view)
{
    GElf_Shdr section;

    for (size_t i = 0; elf_next_section_of_type(file, &i, SHT_NOTE, &section) && i < MAX_SEGMENTS;)
        find_build_id_in(file, view, section.sh_offset, section.sh_size, section.sh_addralign);
    for (size_t i = 0; file->segments && i < file->segment_count; i++) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_NOTE)
            find_build_id_in(file, view, segment->p_offset, segment->p_filesz, segment->p_align);
    }
}

static int read_headers(struct elf_file *file, const struct elf_view *view, enum elf_use use)
{
    const Elf64_Ehdr *header = gelf_getehdr(file->elf, &file->header);

    /* An emulator maps its guest's files, and a probe in one would corrupt the guest. */
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
        header->e_machine != elf_native_machine ||
        (use == ELF_CODE && header->e_type != ET_EXEC && header->e_type != ET_DYN))
        return -ENOEXEC;
    file->segments = header->e_phnum <= MAX_SEGMENTS ? elf64_getphdr(file->elf) : NULL;
    if (file->segments)
        elf_getphdrnum(file->elf, &file->segment_count);
    file->section_names =
        elf_strings(elf_view_section(view, elf_getscn(file->elf, header->e_shstrndx)));
    if (file->section_names)
        elf_getshdrnum(file->elf, &file->section_count);
    file->identity_size = MAX_IDENTITY_BYTES;
    find_build_id(file, view);
    file->identity_hash = hash_identity(file);
    if (use != ELF_HEADERS) {
        elf_load_dynamic(file, view);
        elf_load_symbols(file, view);
    }
    return elf_is_intact(file) ? 0 : -ESTALE;
}

int elf_file_open(struct target_file *source, enum elf_use use, struct elf_file **out)
{
    struct elf_file *file = mem_alloc(1, sizeof(*file));
    struct elf_view view;
    int rc = elf_view_open(&view, source);

    *file = (struct elf_file){.source = source, .elf = view.elf};
    pthread_mutex_init(&file->lock, NULL);
    rc = rc ? rc : read_headers(file, &view, use);
    elf_view_close(&view);
    *out = rc ? NULL : file;
    if (rc)
        elf_file_close(file);
    return rc;
}

int elf_file_open_path(const char *path, struct elf_file **out)
{
    struct target_file *source;
    int rc = target_open_host_path(NULL, path, &source);

    return rc ? rc : elf_file_open(source, ELF_CODE, out);
}

int elf_file_open_image(const void *image, size_t size, struct elf_file **out)
{
    struct target_file *source;
    int rc = target_file_of_bytes(image, size, &source);

    return rc ? rc : elf_file_open(source, ELF_NAMES, out);
}

int elf_file_open_vdso(struct elf_file **out)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);

    if (!header)
        return -ENOENT;
    /* The section headers come last. */
    return elf_file_open_image(header, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr), out);
}

struct target_file *elf_file_close_keeping_source(struct elf_file *file)
{
    struct target_file *source = file->source;

    elf_end(file->elf);
    pthread_mutex_destroy(&file->lock);
    free(file->dynamic.buckets);
    free(file->full.buckets);
    vec_free(&file->added);
    vec_free(&file->slots);
    free(file);
    return source;
}

void elf_file_close(struct elf_file *file)
{
    if (file)
        target_file_close(elf_file_close_keeping_source(file));
}

struct target_file *elf_file_source(const struct elf_file *file)
{
    return file->source;
}

const char *elf_file_build_id(const struct elf_file *file)
{
    return file->build_id[0] ? file->build_id : NULL;
}

uint64_t elf_file_entry(const struct elf_file *file)
{
    return file->header.e_entry;
}

const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        if (file->segments[i].p_type == type)
            return &file->segments[i];
    }
    return NULL;
}

bool elf_file_has_interpreter(const struct elf_file *file)
{
    return elf_find_segment(file, PT_INTERP) != NULL;
}

bool elf_file_segment_range(const struct elf_file *file, uint32_t type, struct elf_range *range)
{
    const Elf64_Phdr *segment = elf_find_segment(file, type);

    if (segment)
        *range = (struct elf_range){segment->p_vaddr, segment->p_memsz};
    return segment != NULL;
}

bool elf_file_bias(const struct elf_file *file, uint64_t address, uint64_t file_offset,
                   uint64_t *bias)
{
    const Elf64_Phdr *found = NULL;

    /* Neighbouring segments may share a page of the file; the executable one is meant. */
    for (size_t i = 0; i < file->segment_count; i++) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_LOAD &&
            file_offset >= align_down(segment->p_offset, page_size()) &&
            file_offset < segment->p_offset + segment->p_filesz &&
            (!found || (segment->p_flags & ~found->p_flags & PF_X)))
            found = segment;
    }
    if (found)
        *bias = address - (found->p_vaddr - found->p_offset + file_offset);
    return found != NULL;
}

bool elf_file_next_segment(const struct elf_file *file, size_t *index, uint64_t *start,
                           uint64_t *end)
{
    while (*index < file->segment_count) {
        const Elf64_Phdr *segment = &file->segments[(*index)++];

        if (segment->p_type == PT_LOAD) {
            *start = segment->p_vaddr;
            *end = segment->p_vaddr + segment->p_memsz;
            return true;
        }
    }
    return false;
}

void elf_file_extent(const struct elf_file *file, uint64_t *start, uint64_t *end)
{
    uint64_t from, to;

    *start = UINT64_MAX;
    *end = 0;
    for (size_t i = 0; elf_file_next_segment(file, &i, &from, &to);) {
        *start = MIN(*start, from);
        *end = MAX(*end, to);
    }
    *start = MIN(*start, *end);
}

/* The segment that takes the byte at `vaddr` from the file. */
static const Elf64_Phdr *segment_at(const struct elf_file *file, uint64_t vaddr)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_LOAD && vaddr >= segment->p_vaddr &&
            vaddr - segment->p_vaddr < segment->p_filesz)
            return segment;
    }
    return NULL;
}

bool elf_file_is_code(const struct elf_file *file, uint64_t vaddr)
{
    const Elf64_Phdr *segment = segment_at(file, vaddr);

    return segment && (segment->p_flags & PF_X);
}

bool elf_file_offset_of(const struct elf_file *file, uint64_t vaddr, uint64_t *file_offset)
{
    const Elf64_Phdr *segment = segment_at(file, vaddr);

    if (segment)
        *file_offset = vaddr - segment->p_vaddr + segment->p_offset;
    return segment != NULL;
}

uint64_t elf_file_bytes_at(const struct elf_file *file, uint64_t vaddr)
{
    const Elf64_Phdr *segment = segment_at(file, vaddr);

    if (!segment)
        return 0;

    uint64_t into = vaddr - segment->p_vaddr, offset = segment->p_offset + into;

    return offset < elf_size(file) ? MIN(segment->p_filesz - into, elf_size(file) - offset) : 0;
}

size_t elf_file_read(const struct elf_file *file, uint64_t vaddr, void *buffer, size_t size)
{
    uint64_t offset, available = elf_file_bytes_at(file, vaddr);

    size = MIN(size, available);
    return elf_file_offset_of(file, vaddr, &offset) && elf_read_at(file, offset, buffer, size)
               ? size
               : 0;
}
