#include "source.h"

#include <sys/mman.h>

static ssize_t read_process(void *target, uint64_t address, void *buffer, size_t size)
{
    return target_read_some(target, address, buffer, size);
}

void heap_expand_states(uint8_t *states, size_t count, uint64_t page_bytes)
{
    int shift = __builtin_ctzll(page_bytes / HEAP_PAGE_BYTES);

    while (shift && count--)
        states[count] = states[count >> shift];
}

/* The reader asks for whole batches, which are aligned to any page. */
static int process_page_states(void *target, uint64_t start, size_t pages, uint8_t *states)
{
    int rc = target_page_states(target, start, pages * HEAP_PAGE_BYTES / page_size(), states);

    heap_expand_states(states, rc ? 0 : pages, page_size());
    return rc;
}

static uint64_t process_next_present(void *target, uint64_t start, uint64_t end)
{
    return target_next_present(target, start, end, NULL);
}

static struct target_file *open_mapped(void *target, const struct vma *vma)
{
    struct target_file *file;

    if (target_open_mapped(target, vma, &file) == 0 && target_file_read(file, 0, "", 0) == 0)
        return file;
    target_file_close(file);
    return NULL;
}

static bool runs_file(void *target, const struct target_file *file)
{
    return target_runs_file(target, file);
}

static int read_maps(void *target, struct vma_list *maps)
{
    return target_read_maps(target, maps, NULL);
}

struct heap_source heap_source_of_process(const struct target *target, const struct vma_list *maps)
{
    return (struct heap_source){.context = (void *)target,
                                .maps = maps,
                                .read_some = read_process,
                                .page_states = process_page_states,
                                .next_present = process_next_present,
                                .open_mapped = open_mapped,
                                .runs_file = runs_file,
                                .read_maps = read_maps,
                                .page_bytes = page_size()};
}

bool process_has_memory(const struct target *target)
{
    struct target_status status;

    return target_read_status(target, &status) == 0 && status.resident_bytes;
}

int heap_file_open(struct heap_file *file, const char *path, struct error *err)
{
    *file = (struct heap_file){0};

    int rc = target_open_host_path(NULL, path, &file->source);

    if (rc == -EINVAL)
        return fail(err, -EINVAL, "%s is not a regular file; give the file that holds the segment",
                    path);
    if (rc || (rc = (int)target_file_read(file->source, 0, "", 0)))
        return fail(err, rc, "cannot open %s: %s", path, target_file_strerror(rc));
    vec_push(&file->maps.vmas, (struct vma){.end = target_file_info(file->source)->st_size,
                                            .prot = PROT_READ,
                                            .path = path});
    return 0;
}

void heap_file_close(struct heap_file *file)
{
    target_file_close(file->source);
    vma_list_release(&file->maps);
}

static ssize_t read_file(void *context, uint64_t address, void *buffer, size_t size)
{
    const struct heap_file *file = context;

    return target_file_read(file->source, address, buffer, size);
}

static uint64_t file_next_present(void *context, uint64_t start, uint64_t end)
{
    off_t data = target_file_next_data(((const struct heap_file *)context)->source, start);

    return data == -ENXIO ? end : data < 0 ? start : MIN((uint64_t)data, end);
}

static int file_page_states(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    const struct heap_file *file = context;

    /* Each page is asked about: SEEK_HOLE would search to the end of the file from every batch. */
    for (size_t page = 0; page < pages;) {
        off_t data = target_file_next_data(file->source, start + page * HEAP_PAGE_BYTES);

        if (data < 0 && data != -ENXIO)
            return (int)data;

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
                                .page_states = file_page_states,
                                .next_present = file_next_present};
}
