/* Opening a file, reading its bytes, and its segments. */
#include "internal.h"

#include "nmtbpf/base/table.h"

#include <sys/auxv.h>
#include <sys/stat.h>

#define MAX_SEGMENTS 1024
#define MAX_NOTE_BYTES 4096
#define MAX_IDENTITY_BYTES 4096

static bool read_unchecked(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
    if (offset > file->size || size > file->size - offset)
        return false;
    if (file->image) {
        memcpy(buffer, file->image + offset, size);
        return true;
    }
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)buffer + done, size - done, offset + done);

        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += MAX(got, 0);
    }
    return true;
}

static uint64_t hash_identity(const struct elf_file *file)
{
    uint8_t bytes[MAX_IDENTITY_BYTES];

    if (!read_unchecked(file, file->identity_offset, bytes, file->identity_size))
        return 0;
    return hash_bytes(0, bytes, file->identity_size);
}

bool elf_file_is_intact(const struct elf_file *file)
{
    struct stat now;

    if (file->image)
        return true;
    if (fstat(file->fd, &now) != 0 || (uint64_t)now.st_size != file->size)
        return false;

    /* A build id vouches for the content, so such a file may be touched. */
    bool touched = now.st_mtim.tv_sec != file->modified.tv_sec ||
                   now.st_mtim.tv_nsec != file->modified.tv_nsec;

    return (file->build_id[0] || !touched) && hash_identity(file) == file->identity_hash;
}

bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
    /* Checked afterwards, since the file may change during the read. */
    return read_unchecked(file, offset, buffer, size) && elf_file_is_intact(file);
}

void *elf_load_at(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    if (size == 0 || size > MIN(file->size, ELF_MAX_SECTION_BYTES))
        return NULL;

    void *block = mem_alloc(1, size + 1);

    if (elf_read_at(file, offset, block, size))
        return block;
    free(block);
    return NULL;
}

static void set_identity(struct elf_file *file, uint64_t offset, size_t size)
{
    file->identity_offset = offset;
    file->identity_size = size;
    file->identity_hash = hash_identity(file);
}

static void find_build_id_in(struct elf_file *file, uint64_t offset, uint64_t size, uint64_t align)
{
    size = MIN(size, MAX_NOTE_BYTES);
    align = align == 8 ? 8 : 4;

    AUTO_FREE uint8_t *notes = file->build_id[0] ? NULL : elf_load_at(file, offset, size);
    Elf64_Nhdr note;

    for (uint64_t at = 0; notes && at + sizeof(note) <= size;) {
        memcpy(&note, notes + at, sizeof(note));

        uint64_t name = at + sizeof(note), data = align_up(name + note.n_namesz, align);

        if (data + note.n_descsz > size)
            return;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
            memcmp(notes + name, ELF_NOTE_GNU, note.n_namesz) == 0 && note.n_descsz >= 2 &&
            note.n_descsz <= MAX_BUILD_ID_BYTES) {
            for (size_t i = 0; i < note.n_descsz; i++)
                snprintf(file->build_id + 2 * i, 3, "%02x", notes[data + i]);
            set_identity(file, offset + data, note.n_descsz);
            return;
        }
        at = align_up(data + note.n_descsz, align);
    }
}

/* Sections first: in a separate debug file, the segments' offsets may be stale. */
static void find_build_id(struct elf_file *file)
{
    for (size_t i = 0; i < MIN(file->section_count, MAX_SEGMENTS); i++) {
        const Elf64_Shdr *section = &file->sections[i];

        if (section->sh_type == SHT_NOTE)
            find_build_id_in(file, section->sh_offset, section->sh_size, section->sh_addralign);
    }
    for (size_t i = 0; i < file->segment_count; i++) {
        const Elf64_Phdr *segment = &file->segments[i];

        if (segment->p_type == PT_NOTE)
            find_build_id_in(file, segment->p_offset, segment->p_filesz, segment->p_align);
    }
}

static int read_headers(struct elf_file *file, struct error *err)
{
    const Elf64_Ehdr *header = &file->header;

    set_identity(file, 0, MIN(file->size, MAX_IDENTITY_BYTES));
    if (!elf_read_at(file, 0, &file->header, sizeof(file->header)) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return fail(err, -ENOEXEC, "not an ELF file");
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB)
        return fail(err, -ENOEXEC, "not a 64-bit little-endian ELF file");
    /* An emulator maps its guest's files, and a probe in one would corrupt the guest. */
    if (header->e_machine != elf_native_machine)
        return fail(err, -ENOEXEC, "an ELF file for another processor");
    if (header->e_phentsize == sizeof(Elf64_Phdr) && header->e_phnum <= MAX_SEGMENTS)
        file->segments = elf_load_at(file, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr));
    file->segment_count = file->segments ? header->e_phnum : 0;
    elf_load_section_headers(file);
    find_build_id(file);
    return 0;
}

static struct elf_file *create(int fd)
{
    struct elf_file *file = mem_alloc(1, sizeof(*file));

    file->fd = fd;
    pthread_mutex_init(&file->lock, NULL);
    return file;
}

static int finish_opening(struct elf_file *file, int rc, struct elf_file **out)
{
    *out = rc == 0 ? file : NULL;
    if (rc)
        elf_file_close(file);
    return rc;
}

int elf_file_open_debug(int fd, struct elf_file **out, struct error *err)
{
    struct elf_file *file = create(fd);
    struct stat status;

    if (fstat(fd, &status) != 0)
        return finish_opening(file, fail_errno(err, "cannot inspect the file"), out);
    if (!S_ISREG(status.st_mode))
        return finish_opening(file, fail(err, -ENOEXEC, "not a regular file"), out);
    file->size = status.st_size;
    file->modified = status.st_mtim;
    return finish_opening(file, read_headers(file, err), out);
}

int elf_file_open(int fd, struct elf_file **out, struct error *err)
{
    int rc = elf_file_open_debug(fd, out, err);

    if (rc || (*out)->header.e_type == ET_EXEC || (*out)->header.e_type == ET_DYN)
        return rc;
    return finish_opening(*out, fail(err, -ENOEXEC, "neither an executable nor a library"), out);
}

int elf_file_open_image(void *image, size_t size, struct elf_file **out, struct error *err)
{
    struct elf_file *file = create(-1);

    file->image = image;
    file->size = size;
    return finish_opening(file, read_headers(file, err), out);
}

int elf_file_open_vdso(struct elf_file **out)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);

    if (!header)
        return -ENOENT;

    /* The section headers come last. */
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;

    return elf_file_open_image(memcpy(mem_alloc(1, size), header, size), size, out, NULL);
}

void elf_file_close(struct elf_file *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    elf_release_symbols(file);
    pthread_mutex_destroy(&file->lock);
    free(file->image);
    free(file->segments);
    free(file->sections);
    free(file->section_names);
    free(file);
}

int elf_file_fd(const struct elf_file *file)
{
    return file->fd;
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

    return offset < file->size ? MIN(segment->p_filesz - into, file->size - offset) : 0;
}

size_t elf_file_read(const struct elf_file *file, uint64_t vaddr, void *buffer, size_t size)
{
    uint64_t offset, available = elf_file_bytes_at(file, vaddr);

    size = MIN(size, available);
    return elf_file_offset_of(file, vaddr, &offset) && elf_read_at(file, offset, buffer, size)
               ? size
               : 0;
}
