#include "source.h"

#include "nmtbpf/model/heap_summary.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

static ssize_t read_process(void *target, uint64_t address, void *buffer, size_t size)
{
    return target_read_some(target, address, buffer, size);
}

static int process_page_states(void *target, uint64_t start, size_t pages, uint8_t *states)
{
    return target_page_states(target, start, pages, states);
}

static int open_mapped(void *target, const struct vma *vma)
{
    return target_open_mapped(target, vma);
}

struct heap_source heap_source_of_process(const struct target *target, const struct vma_list *maps)
{
    return (struct heap_source){.context = (void *)target,
                                .maps = maps,
                                .read_some = read_process,
                                .page_states = process_page_states,
                                .open_mapped = open_mapped};
}

bool process_has_memory(const struct target *target)
{
    struct target_status status;

    return target_read_status(target, &status) == 0 && status.resident_bytes;
}

int heap_file_open(struct heap_file *file, const char *path, struct error *err)
{
    struct stat info;

    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    *file = (struct heap_file){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
    if (file->fd < 0 || fstat(file->fd, &info))
        return fail_errno(err, "cannot open %s", path);
    if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%s is not a regular file; give the file that holds the segment",
                    path);
    vec_push(&file->maps.vmas, (struct vma){.end = info.st_size, .prot = PROT_READ, .path = path});
    return 0;
}

void heap_file_close(struct heap_file *file)
{
    cleanup_close(&file->fd);
    vma_list_release(&file->maps);
}

static ssize_t read_file(void *context, uint64_t address, void *buffer, size_t size)
{
    const struct heap_file *file = context;
    ssize_t got = pread(file->fd, buffer, size, (off_t)address);

    return got < 0 ? -errno : got;
}

static int file_page_states(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    const struct heap_file *file = context;

    /* Each page is asked about: SEEK_HOLE would search to the end of the file from every batch. */
    for (size_t page = 0; page < pages;) {
        off_t data = lseek(file->fd, (off_t)(start + page * HEAP_PAGE_BYTES), SEEK_DATA);

        if (data < 0 && errno != ENXIO)
            return -errno;

        size_t next = data < 0 ? pages : MIN(pages, (data - start) / HEAP_PAGE_BYTES);

        memset(states + page, PAGE_ABSENT, next - page);
        if (next < pages)
            states[next] = PAGE_RESIDENT;
        page = next + 1;
    }
    return 0;
}

struct heap_source heap_source_of_file(struct heap_file *file)
{
    return (struct heap_source){.context = file,
                                .maps = &file->maps,
                                .is_file = true,
                                .read_some = read_file,
                                .page_states = file_page_states};
}
