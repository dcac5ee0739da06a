/* Page tables, socket buffers, and the tmpfs files that only a descriptor or a mapping keeps. */
#include "inventory_part.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/outside_rss.h"
#include "nmtbpf/probe/descriptors.h"
#include "nmtbpf/target/opener.h"

#include <sys/sysmacros.h>

#define MAX_LISTED_NAMES 32
/* A file without a descriptor has to be found through its mapping, at some 30 us each. */
#define MAX_FILES_TO_FIND 1024
#define DELETED " (deleted)"

/* The held files of one name. */
struct group {
    struct held_file sum; /* its path is not yet cleaned, and may be only the last name */
    /* One of them, by which to find the whole path. The descriptor is -1 if that is known. */
    int fd;
    uint64_t inode;
};

struct file {
    struct group *group;
    int64_t bytes, in_rss;
    const struct vma *unsized; /* a mapping of one that has no descriptor, and may hold more */
};

struct holdings {
    const struct inventory_input *input;
    struct outside_rss *outside;
    struct table sockets, files, names;
    VEC(struct group *) groups;
    char *mounts; /* the target's mountinfo, once that has been needed */
    struct arena arena;
};

static uint64_t key_of(dev_t device, uint64_t inode)
{
    return hash_bytes(device, &inode, sizeof(inode));
}

static struct file *add_file(struct holdings *holdings, uint64_t key, uint64_t name_key,
                             struct group first)
{
    struct file *file = arena_alloc(&holdings->arena, 1, sizeof(*file));

    file->group = table_get(&holdings->names, name_key);
    if (!file->group) {
        first.sum.path = arena_strdup(&holdings->arena, first.sum.path);
        file->group = arena_copy(&holdings->arena, &first, sizeof(first));
        table_put(&holdings->names, name_key, file->group);
        vec_push(&holdings->groups, file->group);
    }
    table_put(&holdings->files, key, file);
    return file;
}

static void add_descriptor(void *context, const struct descriptor_record *record, const char *name)
{
    struct holdings *holdings = context;
    struct outside_part *sockets = &holdings->outside->parts[OUTSIDE_SOCKETS];
    dev_t device = makedev(record->major, record->minor);
    uint64_t key = key_of(device, record->inode);

    if (record->kind == DESCRIPTOR_SOCKET && !table_get(&holdings->sockets, key)) {
        table_put(&holdings->sockets, key, sockets);
        sockets->count++;
        sockets->bytes += (int64_t)record->bytes;
    } else if (record->kind == DESCRIPTOR_HELD_FILE && !table_get(&holdings->files, key)) {
        add_file(holdings, key, hash_text(key_of(device, record->folder), name),
                 (struct group){{.path = name}, (int)record->fd, record->inode})
            ->bytes = (int64_t)record->bytes;
    }
}

/* Each line is "ID PARENT MAJOR:MINOR ... - TYPE ...", and the spaces of paths are escaped. */
static bool is_tmpfs(struct holdings *holdings, dev_t device)
{
    char number[32];

    if (!holdings->mounts)
        holdings->mounts =
            target_read_proc(holdings->input->target, "mountinfo", NULL) ?: mem_strdup("");
    snprintf(number, sizeof(number), " %u:%u /", major(device), minor(device));

    const char *line = strstr(holdings->mounts, number), *type = line ? strstr(line, " - ") : NULL;

    return type && starts_with(type, " - tmpfs ");
}

/* Shared anonymous memory and System V segments are on no mount, and so are left out: those of a
 * family of processes would count in each of them. */
static bool maps_held_file(struct holdings *holdings, const struct vma *vma)
{
    size_t length = strlen(vma->path);

    return !major(vma->device) && length > strlen(DELETED) &&
           strcmp(vma->path + length - strlen(DELETED), DELETED) == 0 &&
           (starts_with(vma->path, "/memfd:") || is_tmpfs(holdings, vma->device));
}

static void add_mapping(struct holdings *holdings, const struct vma *vma)
{
    uint64_t key = key_of(vma->device, vma->inode);
    int64_t in_rss = (int64_t)(vma->resident - MIN(vma->anonymous, vma->resident));
    struct file *file = table_get(&holdings->files, key);

    if (!file && maps_held_file(holdings, vma)) {
        file = add_file(holdings, key, hash_text(0, vma->path),
                        (struct group){{.path = vma->path}, .fd = -1});
        file->unsized = vma;
    }
    if (file)
        file->in_rss += in_rss;
}

/* Returns how many files were left without a size. */
static size_t add_up_files(struct holdings *holdings)
{
    struct outside_part *all = &holdings->outside->parts[OUTSIDE_HELD_FILES];
    size_t in_doubt = 0, likely_whole = 0;

    table_for_each (slot, &holdings->files) {
        struct file *file = slot->value;
        const struct vma *vma = file->unsized;
        AUTO_CLOSE_FILE struct target_file *found = NULL;
        /* One that is mapped from its start and all in Rss seldom has more. */
        bool seems_whole = vma && !vma->offset && file->in_rss >= (int64_t)(vma->end - vma->start);

        if (vma && (seems_whole ? likely_whole++ : in_doubt++) < MAX_FILES_TO_FIND &&
            target_open_mapped(holdings->input->target, vma, &found) == 0)
            file->bytes = target_file_info(found)->st_blocks * S_BLKSIZE;

        int64_t bytes = MAX(file->bytes - file->in_rss, 0);

        file->group->sum.count++;
        file->group->sum.bytes += bytes;
        all->count++;
        all->bytes += bytes;
    }
    return in_doubt - MIN(in_doubt, MAX_FILES_TO_FIND);
}

static int largest_file_first(const void *left, const void *right)
{
    const struct held_file *a = left, *b = right;

    return COMPARE(b->bytes, a->bytes) ?: COMPARE(b->count, a->count) ?: strcmp(a->path, b->path);
}

static int largest_group_first(const void *left, const void *right)
{
    return largest_file_first(&(*(struct group *const *)left)->sum,
                              &(*(struct group *const *)right)->sum);
}

/* The descriptor may stand for another file by now. */
static char *path_of(const struct target *target, const struct group *group, struct arena *arena)
{
    AUTO_FREE char *link = mem_printf("fd/%d", group->fd);
    AUTO_CLOSE_FILE struct target_file *file = NULL;
    bool is_found = group->fd >= 0 && target_open_link(target, link, &file) == 0 &&
                    target_file_info(file)->st_ino == group->inode;

    return text_clean(arena_strdup(arena, is_found ? target_file_path(file) : group->sum.path));
}

static void list_largest(struct holdings *holdings, struct arena *arena)
{
    struct held_file *listed = arena_alloc(arena, MAX_LISTED_NAMES, sizeof(*listed));
    size_t count = 0;

    vec_sort(&holdings->groups, largest_group_first);
    for (size_t i = 0; i < MIN(holdings->groups.count, MAX_LISTED_NAMES); i++) {
        const struct group *group = holdings->groups.items[i];
        const char *path = path_of(holdings->input->target, group, arena);
        size_t at = 0;

        /* Files of one name are in two groups if only some have a descriptor. */
        while (at < count && strcmp(listed[at].path, path) != 0)
            at++;
        count += at == count;
        listed[at] = (struct held_file){path, listed[at].count + group->sum.count,
                                        listed[at].bytes + group->sum.bytes};
    }
    qsort(listed, count, sizeof(*listed), largest_file_first);
    holdings->outside->held_files = listed;
    holdings->outside->listed_count = count;
}

static void measure_files(struct holdings *holdings, struct report *found)
{
    vec_for_each (vma, &holdings->input->vmas->vmas) {
        if (vma->inode)
            add_mapping(holdings, vma);
    }

    size_t left_out = add_up_files(holdings);

    list_largest(holdings, &found->arena);
    if (left_out)
        report_warn(found,
                    "%zu unlinked tmpfs files that are only mapped were not measured, so the "
                    "process may hold more outside Rss",
                    left_out);
}

static void measure(const struct inventory_input *input, struct report *found)
{
    struct outside_rss *outside = arena_alloc(&found->arena, 1, sizeof(*outside));
    struct holdings holdings = {.input = input, .outside = outside};
    struct outside_part unknown = {FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN};
    struct target_status status;
    int rc = probes_for_each_descriptor(input->probes, target_pid(input->target), add_descriptor,
                                        &holdings);

    if (rc) {
        outside->parts[OUTSIDE_SOCKETS] = outside->parts[OUTSIDE_HELD_FILES] = unknown;
        report_warn(found, "cannot list the process's sockets and memfds: %s", error_text(-rc));
    } else {
        measure_files(&holdings, found);
    }
    outside->parts[OUTSIDE_PAGE_TABLES] = unknown;
    if (target_read_status(input->target, &status) == 0)
        outside->parts[OUTSIDE_PAGE_TABLES].bytes = status.page_table_bytes;
    for (size_t kind = 0; kind < OUTSIDE_KINDS; kind++)
        outside->parts[kind].bytes_per_second = FIGURE_UNKNOWN;
    outside->sampled_at_ms = input->at_ms;
    found->outside_rss = outside;
    table_release(&holdings.sockets);
    table_release(&holdings.files);
    table_release(&holdings.names);
    vec_free(&holdings.groups);
    free(holdings.mounts);
    arena_release(&holdings.arena);
}

static void copy(const struct report *found, struct report *report)
{
    struct arena *arena = &report->arena;
    struct outside_rss *outside = arena_copy(arena, found->outside_rss, sizeof(*outside));
    struct held_file *files =
        arena_copy(arena, outside->held_files, outside->listed_count * sizeof(*files));

    for (size_t i = 0; i < outside->listed_count; i++)
        files[i].path = arena_strdup(arena, files[i].path);
    outside->held_files = files;
    report->outside_rss = outside;
}

const struct inventory_part outside_part = {100, measure, copy};
