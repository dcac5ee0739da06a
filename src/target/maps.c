/* /proc/PID/maps and smaps. */
#include "handle.h"
#include "memory_view.h"

#include <ctype.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* Reads a number and the one separator after it. */
static bool take_number(char **at, int base, char separator, uint64_t *value)
{
    if (!isxdigit((unsigned char)**at))
        return false;
    *value = strtoull(*at, at, base);
    if (**at != separator)
        return false;
    ++*at;
    return true;
}

/* "start-end perms offset major:minor inode path". The path points into `line`. */
static bool parse_header(char *line, struct vma *vma)
{
    uint64_t major, minor;

    if (!take_number(&line, 16, '-', &vma->start) || !take_number(&line, 16, ' ', &vma->end) ||
        strnlen(line, 5) < 5)
        return false;
    vma->prot = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                (line[2] == 'x' ? PROT_EXEC : 0);
    vma->shared = line[3] == 's';
    line += 5;
    if (!take_number(&line, 16, ' ', &vma->offset) || !take_number(&line, 16, ':', &major) ||
        !take_number(&line, 16, ' ', &minor))
        return false;
    vma->device = makedev(major, minor);
    vma->inode = strtoull(line, &line, 10);
    line[strcspn(line, "\n")] = '\0';
    vma->path = line + strspn(line, " ");
    return vma->start < vma->end;
}

/* A mapping has some 25 fields, and two letters rule out nearly all of them. */
static inline bool is_field(const char *line, const char *name)
{
    return line[0] == name[0] && line[1] == name[1] && starts_with(line, name);
}

static void parse_flags(const char *flags, struct vma *vma)
{
    /* VM_IO, VM_PFNMAP and VM_MIXEDMAP, then the three modes of userfaultfd. */
    static const char *const off_limits[] = {" io", " pf", " mm", " um", " uw", " ui"};

    vma->nature = VMA_ORDINARY;
    for (const char *flag = strchr(flags, ' '); flag; flag = strchr(flag + 1, ' ')) {
        for (size_t i = 0; i < ARRAY_SIZE(off_limits); i++) {
            if (is_field(flag, off_limits[i]))
                vma->nature = VMA_OFF_LIMITS;
        }
        vma->locked |= is_field(flag, " lo");
        vma->wants_huge |= is_field(flag, " hg");
    }
}

/* Of a line that ends in " N kB", or else 0. From its end, since a row of spaces comes first. */
static uint64_t bytes_in(const char *line, size_t length)
{
    size_t at = length - MIN(length, strlen(" kB\n"));
    uint64_t bytes = 0;

    for (uint64_t unit = 1024; at && line[at - 1] >= '0' && line[at - 1] <= '9'; unit *= 10)
        bytes += unit * (uint64_t)(line[--at] - '0');
    return bytes;
}

static void parse_field(const char *line, size_t length, struct vma *vma)
{
    uint64_t *field = NULL, bytes = bytes_in(line, length);

    if (is_field(line, "VmFlags:"))
        parse_flags(line, vma);
    if (!bytes)
        return;
    if (is_field(line, "Private_Dirty:") || is_field(line, "Shared_Dirty:"))
        vma->dirty += bytes;
    if (is_field(line, "Rss:"))
        field = &vma->resident;
    else if (is_field(line, "Pss:"))
        field = &vma->pss;
    else if (is_field(line, "Private_Clean:") || is_field(line, "Private_Dirty:"))
        field = &vma->unshared;
    else if (is_field(line, "LazyFree:"))
        field = &vma->lazy_free;
    else if (is_field(line, "Anonymous:"))
        field = &vma->anonymous;
    else if (is_field(line, "Swap:"))
        field = &vma->swapped;
    else if (is_field(line, "AnonHugePages:") || is_field(line, "ShmemPmdMapped:") ||
             is_field(line, "FilePmdMapped:"))
        field = &vma->huge;
    if (field)
        *field += bytes;
}

static void cut_short(struct vma *vma, uint64_t end)
{
    uint64_t size = end - vma->start;

    vma->end = end;
    vma->resident = MIN(vma->resident, size);
    vma->anonymous = MIN(vma->anonymous, size);
    vma->swapped = MIN(vma->swapped, size);
    vma->huge = MIN(vma->huge, size);
    vma->dirty = MIN(vma->dirty, size);
}

static void add_vma(struct vma_list *list, struct vma vma)
{
    /* The kernel drops its lock between reads, so a mapping that has just merged with earlier ones
     * is listed again. The later line is the truer one, but says nothing of what lies below it. */
    while (list->vmas.count && vec_last(&list->vmas)->start >= vma.start)
        list->vmas.count--;
    if (list->vmas.count && vec_last(&list->vmas)->end > vma.start)
        cut_short(vec_last(&list->vmas), vma.start);

    const char *previous = list->vmas.count ? vec_last(&list->vmas)->path : "";

    vma.path = strcmp(previous, vma.path) == 0 ? previous : arena_strdup(&list->arena, vma.path);
    vec_push(&list->vmas, vma);
}

/* A loader maps a file privately from its start, with its data after its code. */
static void mark_loaded(struct vma_list *list)
{
    struct vma *first = NULL;
    bool has_code = false;

    vec_for_each (vma, &list->vmas) {
        if (!first || vma->shared || vma->inode != first->inode || vma->device != first->device) {
            first = vma->inode && !vma->shared && !vma->offset ? vma : NULL;
            has_code = false;
        }
        has_code |= first && (vma->prot & PROT_EXEC);
        if (has_code && vma->offset && vma->prot == (PROT_READ | PROT_WRITE)) {
            while (first <= vma)
                first++->loaded = true;
            first = NULL;
            has_code = false;
        }
    }
}

int vma_list_parse(FILE *text, struct vma_list *list)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool listed = false; /* the mapping that the fields are about */

    __fsetlocking(text, FSETLOCKING_BYCALLER);
    for (ssize_t length; (length = getline(&line, &capacity, text)) > 0;) {
        if (line[0] >= 'A' && line[0] <= 'Z') {
            if (listed)
                parse_field(line, length, vec_last(&list->vmas));
            continue;
        }

        struct vma vma = {0};

        if (!parse_header(line, &vma))
            return -EINVAL;
        listed = strcmp(vma.path, "[vsyscall]") != 0; /* the kernel's, not the process's */
        if (listed)
            add_vma(list, vma);
    }
    mark_loaded(list);
    return ferror(text) ? -ESRCH : 0;
}

static int read_list(const struct target *target, const char *name, struct vma_list *list,
                     struct error *err)
{
    AUTO_VIEW struct memory_view *view = memory_view_open(target);
    int fd = target_open_proc(target, name);
    char buffer[16 << 10]; /* stdio would read /proc 1 KB at a time */
    AUTO_FCLOSE FILE *text = fd < 0 ? NULL : fdopen(fd, "r");

    if (text)
        setvbuf(text, buffer, _IOFBF, sizeof(buffer));

    int rc = text ? vma_list_parse(text, list) : fd < 0 ? fd : -ENOMEM;
    char first;

    /* A process that dies part of the way through just ends the file early. */
    if (!rc && pread(fd, &first, 1, 0) != 1)
        rc = -ESRCH;
    if (!rc) {
        memory_view_publish(target, view, list);
        return 0;
    }
    vma_list_release(list);
    if (rc == -ESRCH || rc == -ENOENT)
        return fail(err, -ESRCH, "process %d has exited", target->pid);
    return fail(err, rc, "cannot read /proc/%d/%s: %s", target->pid, name, error_text(-rc));
}

int target_read_maps(const struct target *target, struct vma_list *list, struct error *err)
{
    return read_list(target, "maps", list, err);
}

int target_read_smaps(const struct target *target, struct vma_list *list, struct error *err)
{
    return read_list(target, "smaps", list, err);
}

int target_read_maps_until(const struct target *target, struct vma_list *list,
                           bool (*is_last)(void *context, const struct vma *vma), void *context)
{
    int fd = target_open_proc(target, "maps");
    AUTO_FCLOSE FILE *text = fd < 0 ? NULL : fdopen(fd, "r");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    for (struct vma vma = {0};
         text && getline(&line, &capacity, text) > 0 && parse_header(line, &vma);) {
        add_vma(list, vma);
        if (is_last(context, vec_last(&list->vmas)))
            break;
    }
    mark_loaded(list);
    return list->vmas.count ? 0 : -ESRCH;
}

static int compare_with_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct vma *vma = element;

    return address < vma->start ? -1 : address >= vma->end;
}

bool vma_is_private_anonymous(const struct vma *vma)
{
    return !vma->shared && (vma->prot & PROT_READ) &&
           (!vma->path[0] || starts_with(vma->path, "[anon:") ||
            starts_with(vma->path, "/anon_hugepage") || strcmp(vma->path, "[heap]") == 0);
}

const struct vma *vma_list_find(const struct vma_list *list, uint64_t address)
{
    if (!list->vmas.count)
        return NULL;
    return bsearch(&address, list->vmas.items, list->vmas.count, sizeof(struct vma),
                   compare_with_address);
}

void vma_list_release(struct vma_list *list)
{
    vec_free(&list->vmas);
    arena_release(&list->arena);
}
