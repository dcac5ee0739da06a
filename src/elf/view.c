#include "nmtbpf/elf/elf_view.h"

#include <sys/mman.h>

#define COPY_BYTES (1 << 20)

/* Makes that part of the file readable for libelf. */
static bool fetch(const struct elf_view *view, uint64_t offset, uint64_t size)
{
    AUTO_FREE char *chunk = view->stands_in ? mem_buffer(MIN(size, COPY_BYTES)) : NULL;

    if (size > ELF_MAX_SECTION_BYTES)
        return false;
    for (uint64_t done = 0; chunk && done < size; done += COPY_BYTES) {
        ssize_t wanted = (ssize_t)MIN(size - done, COPY_BYTES);

        if (target_file_read(view->source, offset + done, chunk, wanted) != wanted ||
            pwrite(view->fd, chunk, wanted, (off_t)(offset + done)) != wanted)
            return false;
    }
    return true;
}

/* A count of 0 sends libelf to the first section's header for the real one, and it allocates for
 * as many as that claims. In a stand-in it finds none. */
static bool counts_its_sections(const Elf64_Ehdr *header)
{
    Elf32_Ehdr narrow;

    memcpy(&narrow, header, sizeof(narrow));
    return header->e_ident[EI_CLASS] == ELFCLASS32 ? narrow.e_shnum : header->e_shnum;
}

int elf_view_open(struct elf_view *view, struct target_file *source)
{
    Elf64_Ehdr header = {0};
    ssize_t got = target_file_read(source, 0, &header, sizeof(header));

    *view = (struct elf_view){.source = source, .fd = -EREMOTE};
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return got < 0 ? (int)got : -ENOEXEC;
    if (counts_its_sections(&header))
        view->fd = target_file_reader(source);
    view->stands_in = view->fd == -EREMOTE;
    if (view->stands_in) {
        view->fd = memfd_create("nmtbpf", MFD_CLOEXEC);
        if (view->fd < 0 || ftruncate(view->fd, target_file_info(source)->st_size) ||
            pwrite(view->fd, &header, got, 0) < 0)
            return -errno;
    }
    if (view->fd < 0)
        return view->fd;
    elf_version(EV_CURRENT);
    view->elf = elf_begin(view->fd, ELF_C_READ, NULL);
    if (!gelf_getehdr(view->elf, &header))
        return -ENOEXEC;
    fetch(view, header.e_phoff, gelf_fsize(view->elf, ELF_T_PHDR, header.e_phnum, EV_CURRENT));
    fetch(view, header.e_shoff, gelf_fsize(view->elf, ELF_T_SHDR, header.e_shnum, EV_CURRENT));
    return 0;
}

Elf_Data *elf_view_section(const struct elf_view *view, Elf_Scn *section)
{
    GElf_Shdr header;
    Elf_Data *data = gelf_getshdr(section, &header) && fetch(view, header.sh_offset, header.sh_size)
                         ? elf_getdata(section, NULL)
                         : NULL;

    return data && data->d_buf && data->d_size ? data : NULL;
}

Elf_Data *elf_view_range(const struct elf_view *view, uint64_t offset, uint64_t size, Elf_Type type)
{
    return size && offset <= INT64_MAX && fetch(view, offset, size)
               ? elf_getdata_rawchunk(view->elf, (int64_t)offset, size, type)
               : NULL;
}

Elf *elf_view_close(struct elf_view *view)
{
    elf_cntl(view->elf, ELF_C_FDDONE);
    cleanup_close(&view->fd);
    return view->elf;
}
