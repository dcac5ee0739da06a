#include "guest_names.h"

#include "elf_functions.h"

#include "nmtbpf/symbolize/demangle.h"

#include <elf.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/mman.h>

#define MAX_FILES 4096
#define OFFSET_BYTES 24
#define HEAD_BYTES 1024
#define MAX_MAPPINGS_BACK 4
#define MAX_MAPPINGS_KEPT 65536

struct guest_file {
    struct elf_functions code;
    size_t head_size;
    union {
        Elf32_Ehdr header; /* up to e_version, the same in both word sizes */
        char head[HEAD_BYTES];
    };
};

/* Which file an anonymous mapping holds a part of. */
struct copied_image {
    const struct vma *vma;
    const struct guest_file *file; /* or NULL */
    uint64_t bias;
};

struct guest_names {
    const struct target *target;
    struct vma_list mappings;
    int64_t mappings_read_ns;
    struct table files;         /* of struct guest_file, by device, inode and path */
    struct guest_file *program; /* the one on the command line; NULL until it is wanted */
    struct copied_image copied; /* the last one that was asked for */
    struct demangler demangler;
};

struct guest_names *guest_names_create(const struct target *target)
{
    struct guest_names *names = mem_alloc(1, sizeof(*names));

    names->target = target;
    return names;
}

/* Takes `source`, which may be NULL. A file that cannot be read has no functions. */
static struct guest_file *read_file(struct target_file *source)
{
    struct guest_file *file = mem_alloc(1, sizeof(*file));

    if (source && elf_functions_read_file(source, &file->code)) {
        ssize_t size = target_file_read(source, 0, file->head, sizeof(file->head));

        file->head_size = MAX(size, 0);
    }
    target_file_close(source);
    return file;
}

static void free_file(struct guest_file *file)
{
    if (file)
        elf_functions_release(&file->code);
    free(file);
}

void guest_names_destroy(struct guest_names *names)
{
    table_for_each (slot, &names->files)
        free_file(slot->value);
    free_file(names->program);
    table_release(&names->files);
    vma_list_release(&names->mappings);
    free(names);
}

static int compare_starts(const void *left, const void *right)
{
    return COMPARE(((const struct vma *)left)->start, ((const struct vma *)right)->start);
}

/* An emulator unmaps its guest as it exits, while code that it has made still waits for names. So a
 * file stays in the list until something else has its place. */
static void keep_unmapped_files(const struct vma_list *old, struct vma_list *fresh)
{
    size_t count = fresh->vmas.count, next = 0;

    vec_for_each (vma, &old->vmas) {
        while (next < count && fresh->vmas.items[next].end <= vma->start)
            next++;
        if (!vma->inode || (next < count && fresh->vmas.items[next].start < vma->end))
            continue;
        vec_push(&fresh->vmas, *vma);
        vec_last(&fresh->vmas)->path = arena_strdup(&fresh->arena, vma->path);
    }
    if (fresh->vmas.count > count)
        qsort(fresh->vmas.items, fresh->vmas.count, sizeof(struct vma), compare_starts);
}

/* Once the process has gone, the last list is the best there is. */
void guest_names_refresh(struct guest_names *names, int64_t time_ns)
{
    struct vma_list fresh = {0};

    if (time_ns <= names->mappings_read_ns)
        return;
    names->mappings_read_ns = now_ns();
    if (target_read_maps(names->target, &fresh, NULL)) {
        vma_list_release(&fresh);
        return;
    }
    if (names->mappings.vmas.count <= MAX_MAPPINGS_KEPT)
        keep_unmapped_files(&names->mappings, &fresh);
    vma_list_release(&names->mappings);
    names->mappings = fresh;
    names->copied.vma = NULL;
}

static const struct guest_file *file_of(struct guest_names *names, const struct vma *vma)
{
    uint64_t identity[] = {vma->device, vma->inode};
    uint64_t key = hash_text(hash_bytes(0, identity, sizeof(identity)), vma->path);
    struct guest_file *file = table_get(&names->files, key);
    struct target_file *source;

    if (file || names->files.count == MAX_FILES)
        return file;
    target_open_mapped(names->target, vma, &source);
    file = read_file(source);
    table_put(&names->files, key, file);
    return file;
}

/* box64 puts its guest's path in place of its own, first on the command line. */
static struct target_file *open_program(const struct target *target)
{
    AUTO_FREE char *command = target_read_arguments(target, NULL);
    AUTO_FREE char *link = mem_printf("/proc/%d/cwd", target_live_thread(target));
    char folder[PATH_MAX] = "";
    struct target_file *file;

    if (!command || (*command != '/' && readlink(link, folder, sizeof(folder) - 1) < 0))
        return NULL;

    AUTO_FREE char *path = mem_printf("%s/%s", folder, command);

    target_open_path(target, path, &file);
    return file;
}

static const struct guest_file *program_of(struct guest_names *names)
{
    if (!names->program)
        names->program = read_file(open_program(names->target));
    return names->program;
}

bool guest_names_is_32_bit(struct guest_names *names)
{
    return program_of(names)->header.e_ident[EI_CLASS] == ELFCLASS32;
}

/* The file whose first bytes start this mapping, or NULL. */
static const struct guest_file *file_starting(struct guest_names *names, const struct vma *vma)
{
    char head[HEAD_BYTES];

    if (vma->inode)
        return vma->offset ? NULL : file_of(names, vma);
    if (!(vma->prot & PROT_READ) || !target_read(names->target, vma->start, head, sizeof(head)) ||
        memcmp(head, ELFMAG, SELFMAG) != 0)
        return NULL;

    const struct guest_file *program = program_of(names);

    return program->head_size && !memcmp(head, program->head, program->head_size) ? program : NULL;
}

/* Where a segment does not start on one of the host's pages, box64 copies it into anonymous memory.
 * The file's header is then a few mappings further down. */
static struct copied_image find_image(struct guest_names *names, const struct vma *vma)
{
    const struct guest_file *file = file_starting(names, vma);
    const struct vma *first = vma;

    while (!file && vma - first < MAX_MAPPINGS_BACK && first > names->mappings.vmas.items &&
           first[-1].end == first->start)
        file = file_starting(names, --first);
    return (struct copied_image){vma, file,
                                 file && file->header.e_type == ET_DYN ? first->start : 0};
}

static const struct elf_function *find_copied(struct guest_names *names, const struct vma *vma,
                                              uint64_t address, uint64_t *distance)
{
    if (names->copied.vma != vma)
        names->copied = find_image(names, vma);

    const struct guest_file *file = names->copied.file;
    uint64_t vaddr = address - names->copied.bias;

    if (!file)
        return NULL;
    vec_for_each (segment, &file->code.segments) {
        if (vaddr - segment->vaddr < segment->size)
            return elf_functions_at_offset(&file->code, vaddr - segment->vaddr + segment->offset,
                                           distance);
    }
    return NULL;
}

static const struct elf_function *find_function(struct guest_names *names, uint64_t address,
                                                uint64_t *distance)
{
    const struct vma *vma = vma_list_find(&names->mappings, address);

    if (!vma)
        return NULL;
    if (!vma->inode)
        return find_copied(names, vma, address, distance);

    const struct guest_file *file = file_of(names, vma);

    return file ? elf_functions_at_offset(&file->code, address - vma->start + vma->offset, distance)
                : NULL;
}

uint64_t guest_names_function_end(struct guest_names *names, uint64_t address)
{
    uint64_t distance = 0;
    const struct elf_function *function = find_function(names, address, &distance);

    return function ? address - distance + function->size : 0;
}

void guest_names_add(struct guest_names *names, uint64_t pc, uint64_t base, struct name *name)
{
    uint64_t distance = 0;
    const struct elf_function *function = find_function(names, pc + base, &distance);

    /* A long name is cut early enough to keep its offset. */
    if (function)
        name_printf(name, "%.*s+0x%" PRIx64, CODE_NAME_MAX - OFFSET_BYTES,
                    demangle(&names->demangler, function->name), distance);
    else
        name_printf(name, "guest_0x%" PRIx64, pc);
}
