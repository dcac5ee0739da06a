#include "guest_names.h"

#include "elf_functions.h"

#include "nmtbpf/demangle.h"

#include <inttypes.h>

#define MAX_FILES 4096
#define OFFSET_BYTES 24

struct guest_names {
    const struct target *target;
    struct vma_list mappings;
    int64_t mappings_read_ns;
    struct table files; /* of struct elf_functions, by device, inode and path */
    struct demangler demangler;
};

struct guest_names *guest_names_create(const struct target *target)
{
    struct guest_names *names = mem_alloc(1, sizeof(*names));

    names->target = target;
    return names;
}

void guest_names_destroy(struct guest_names *names)
{
    table_for_each (slot, &names->files) {
        elf_functions_release(slot->value);
        free(slot->value);
    }
    table_release(&names->files);
    vma_list_release(&names->mappings);
    free(names);
}

/* Once the process has gone, the last list is the best there is. */
static void read_mappings(struct guest_names *names)
{
    struct vma_list fresh = {0};

    names->mappings_read_ns = now_ns();
    if (target_read_maps(names->target, &fresh, NULL)) {
        vma_list_release(&fresh);
        return;
    }
    vma_list_release(&names->mappings);
    names->mappings = fresh;
}

static const struct elf_functions *functions_of(struct guest_names *names, const struct vma *vma)
{
    uint64_t file[] = {vma->device, vma->inode};
    uint64_t key = hash_text(hash_bytes(0, file, sizeof(file)), vma->path);
    struct elf_functions *functions = table_get(&names->files, key);

    if (functions || names->files.count == MAX_FILES)
        return functions;

    AUTO_CLOSE int fd = target_open_mapped(names->target, vma);

    functions = mem_alloc(1, sizeof(*functions));
    if (fd >= 0)
        elf_functions_read_file(fd, functions);
    table_put(&names->files, key, functions);
    return functions;
}

void guest_names_add(struct guest_names *names, uint64_t pc, uint64_t base, int64_t time_ns,
                     struct name *name)
{
    if (time_ns > names->mappings_read_ns)
        read_mappings(names);

    const struct vma *vma = vma_list_find(&names->mappings, pc + base);
    const struct elf_functions *file = vma && vma->inode ? functions_of(names, vma) : NULL;
    uint64_t distance = 0;
    const struct elf_function *function =
        file ? elf_functions_at_offset(file, pc + base - vma->start + vma->offset, &distance)
             : NULL;

    /* A long name is cut early enough to keep its offset. */
    if (function)
        name_printf(name, "%.*s+0x%" PRIx64, CODE_NAME_MAX - OFFSET_BYTES,
                    demangle(&names->demangler, function->name), distance);
    else
        name_printf(name, "guest_0x%" PRIx64, pc);
}
