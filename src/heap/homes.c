#include "homes.h"

#include "nmtbpf/model/folding.h"

#include <sys/mman.h>

#include <elf.h>

/* The largest programs in use, browsers and compilers, have about 50 MB. */
#define MAX_CONSTANTS_BYTES (128 << 20)
#define FILE_WORK (1 << 20)
#define BARREN_SLOTS 1021

struct home_file {
    struct elf_file *elf;
    struct reader *reader;
    bool has_constants;
    struct elf_range constants_range;
    char *constants;
};

/* One walker's home. The list of a file ends in one without a walker. */
struct known_home {
    const struct home_walker *walker;
    struct heap_home home;
};

/* Files that are no walker's home, by their identity. Other processes need not read them again: a
 * suite runs its programs many times, and each run's exit waits for a walk. */
static _Atomic uint64_t barren[BARREN_SLOTS];

struct elf_file *home_elf(struct home_file *file)
{
    return file->elf;
}

/* Without section headers, the constants are what precedes the unwind tables in their segment. */
static struct elf_range find_constants(const struct elf_file *elf)
{
    struct elf_range range = {0}, frames;
    uint64_t start, end;

    if (elf_file_section_range(elf, ".rodata", &range))
        return range;
    if (!elf_file_segment_range(elf, PT_GNU_EH_FRAME, &frames))
        return range;
    for (size_t i = 0; elf_file_next_segment(elf, &i, &start, &end);) {
        if (frames.vaddr >= start && frames.vaddr < end)
            range = (struct elf_range){start, frames.vaddr - start};
    }
    return range;
}

uint64_t home_find_text(struct home_file *file, const char *text)
{
    struct elf_range *range = &file->constants_range;

    if (!file->has_constants) {
        *range = find_constants(file->elf);
        range->size = MIN(range->size, elf_file_bytes_at(file->elf, range->vaddr));
        range->size = MIN(range->size, MAX_CONSTANTS_BYTES);
        file->constants = mem_resize(NULL, range->size + 1, 1);
        range->size = elf_file_read(file->elf, range->vaddr, file->constants, range->size);
        file->has_constants = true;
    }
    reader_spend(file->reader, range->size);

    const char *found = memmem(file->constants, range->size, text, strlen(text));

    return found ? range->vaddr + (found - file->constants) : 0;
}

static bool may_map_memory(const struct elf_file *elf)
{
    size_t size = 0;
    AUTO_FREE char *names = elf_file_load_section(elf, ".dynstr", &size);

    return !names || memmem(names, size, "mmap", 4) || memmem(names, size, "sbrk", 4);
}

/* Reading the symbols is most of what a file costs, so the headers are asked first. */
static int open_if_likely(struct target_file *file, bool is_program, struct elf_file **elf)
{
    int rc = elf_file_open(file, ELF_HEADERS, elf);

    if (rc)
        return rc;
    if (is_program || may_map_memory(*elf))
        return elf_file_open(elf_file_close_keeping_source(*elf), ELF_CODE, elf);
    elf_file_close(*elf);
    return -ENOEXEC;
}

/* The part that is made read-only after relocation holds no allocator's state. */
struct heap_range home_data(const struct elf_file *elf, uint64_t bias)
{
    struct heap_range data = {0};
    struct elf_range section, constant = {0};
    uint64_t start, end;

    elf_file_segment_range(elf, PT_GNU_RELRO, &constant);
    if (!elf_file_section_range(elf, ".data", &section))
        section.vaddr = UINT64_MAX;
    for (size_t i = 0; elf_file_next_segment(elf, &i, &start, &end);)
        data = (struct heap_range){MAX(start, constant.vaddr + constant.size), end};
    data.start = align_down(MIN(MIN(data.start, section.vaddr), data.end), sizeof(uint64_t));
    return (struct heap_range){bias + data.start, bias + data.end};
}

static size_t count_walkers(void)
{
    size_t count = 0;

    while (heap_walkers[count])
        count++;
    return count;
}

/* NULL if the file cannot be read just now. */
static struct known_home *examine(struct walk *walk, const struct vma *vma)
{
    struct arena *arena = &walk->set->arena;
    struct home_file file = {.reader = &walk->reader};
    struct heap_home home = {.name = arena_strdup(arena, strrchr(vma->path, '/') + 1)};
    struct target_file *source = walk->source->open_mapped(walk->source->context, vma);

    reader_spend(&walk->reader, FILE_WORK);
    if (!source)
        return NULL;
    home.is_program = walk->source->runs_file(walk->source->context, source);

    uint64_t identity = hash_text(target_file_identity(source) + home.is_program, home.name);
    int rc = -ENOEXEC;

    if (barren[identity % BARREN_SLOTS] == identity)
        target_file_close(source);
    else
        rc = open_if_likely(source, home.is_program, &file.elf);
    if (rc)
        return rc == -ENOEXEC ? arena_alloc(arena, 1, sizeof(struct known_home)) : NULL;

    struct known_home *list = arena_alloc(arena, count_walkers() + 1, sizeof(*list)), *next = list;
    bool is_loaded = elf_file_bias(file.elf, vma->start, vma->offset, &home.bias);

    home.data = home_data(file.elf, home.bias);
    for (const struct heap_walker *const *walker = heap_walkers; is_loaded && *walker; walker++) {
        if (!(*walker)->home)
            continue;
        home.notes = arena_alloc(arena, 1, HOME_NOTES_BYTES);
        if ((*walker)->home->lives_in(&file, &home))
            *next++ = (struct known_home){(*walker)->home, home};
    }
    if (is_loaded && next == list && !walk->reader.failure)
        barren[identity % BARREN_SLOTS] = identity;
    free(file.constants);
    elf_file_close(file.elf);
    return list;
}

static struct known_home *copy_homes(struct arena *arena, const struct known_home *old)
{
    size_t count = 0;

    while (old[count].walker)
        count++;

    struct known_home *list = arena_copy(arena, old, (count + 1) * sizeof(*old));

    for (struct known_home *known = list; known->walker; known++) {
        known->home.name = arena_strdup(arena, known->home.name);
        known->home.notes = arena_copy(arena, known->home.notes, HOME_NOTES_BYTES);
    }
    return list;
}

static uint64_t key_of(const struct vma *vma)
{
    return hash_bytes(0, (uint64_t[]){vma->device, vma->inode, vma->start - vma->offset},
                      3 * sizeof(uint64_t));
}

static bool is_loaded_code(const struct vma *vma)
{
    return vma->loaded && (vma->prot & PROT_EXEC) && vma->path[0] == '/';
}

/* The C library has a walker of its own, and reading its symbols would be most of what a
 * short-lived process costs here. */
static bool is_runtime_library(const struct vma *vma)
{
    const char *name = strrchr(vma->path, '/') + 1, *end = strstr(name, ".so");
    AUTO_FREE char *module = end ? mem_printf("%.*s", (int)(end - name), name) : NULL;

    return module_is_runtime(module);
}

void homes_find(struct walk *walk)
{
    const struct heap_set *previous = walk->options->previous;
    bool any_sought = false;

    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++)
        any_sought |= (*walker)->home != NULL;
    if (!any_sought || !walk->source->runs_file)
        return;
    vec_for_each (vma, &walk->source->maps->vmas) {
        if (!is_loaded_code(vma) || walk->reader.failure || is_runtime_library(vma) ||
            table_get(&walk->set->homes, key_of(vma)))
            continue;

        const struct known_home *old = previous ? table_get(&previous->homes, key_of(vma)) : NULL;
        struct known_home *list = old ? copy_homes(&walk->set->arena, old) : examine(walk, vma);

        if (list)
            table_put(&walk->set->homes, key_of(vma), list);
    }
}

void homes_walk(struct walk *walk, const struct home_walker *walker)
{
    table_for_each (slot, &walk->set->homes) {
        for (const struct known_home *known = slot->value; known->walker; known++) {
            if (known->walker == walker && !walk->reader.failure)
                walker->walk_in(walk, &known->home);
        }
    }
}

bool homes_include(const struct heap_set *set, const struct heap_kind *kind)
{
    const struct heap_walker *const *walker = heap_walkers;

    while (*walker && &(*walker)->kind != kind)
        walker++;
    table_for_each (slot, &set->homes) {
        for (const struct known_home *known = slot->value; *walker && known->walker; known++) {
            if (known->walker == (*walker)->home)
                return true;
        }
    }
    return false;
}
