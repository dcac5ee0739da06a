/* A cgroup's files. They are read one after another, and the kernel charges each CPU in batches, so
 * what no statistic explains is kept as a figure of its own. */
#include "nmtbpf/ledger/cgroup.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/model/figure.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/stat.h>

#define FILE_LIMIT (4 << 20)
/* v1 writes "no limit" as a huge number. */
#define NO_LIMIT (1LL << 62)

static const struct dialect {
    const char *charge, *limit, *events;
    const char *anonymous, *files, *tmpfs; /* in memory.stat; `files` includes `tmpfs` */
    const char *active_files, *inactive_files, *unevictable;
} dialects[] = {
    [1] = {"memory.usage_in_bytes", "memory.limit_in_bytes", "memory.oom_control", "total_rss",
           "total_cache", "total_shmem", "total_active_file", "total_inactive_file",
           "total_unevictable"},
    [2] = {"memory.current", "memory.max", "memory.events", "anon", "file", "shmem", "active_file",
           "inactive_file", "unevictable"},
};

static char *read_text(const struct cgroup_place *place, const char *name)
{
    AUTO_FREE char *path = mem_printf("%s/%s", place->folder, name);
    char *text;

    return file_read(AT_FDCWD, path, FILE_LIMIT, &text, NULL) ? NULL : text;
}

static int64_t number_at(const char *text)
{
    int64_t value = text && isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : NO_LIMIT;

    return value < NO_LIMIT ? value : FIGURE_UNKNOWN;
}

static int64_t read_number(const struct cgroup_place *place, const char *name)
{
    AUTO_FREE char *text = read_text(place, name);

    return number_at(text);
}

/* The line "KEY VALUE". */
static int64_t field(const char *text, const char *key)
{
    size_t length = strlen(key);

    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (strncmp(line, key, length) == 0 && line[length] == ' ')
            return number_at(line + length + 1);
    }
    return FIGURE_UNKNOWN;
}

bool cgroup_move_to_parent(struct cgroup_place *place)
{
    if (strlen(place->folder) <= place->mount_length)
        return false;

    char *slash = strrchr(place->path, '/');

    *strrchr(place->folder, '/') = '\0';
    slash[slash == place->path] = '\0';
    return true;
}

static int64_t page_cache_in(const struct dialect *dialect, const char *stat)
{
    int64_t files = field(stat, dialect->files), tmpfs = field(stat, dialect->tmpfs);

    return files < 0 || tmpfs < 0 ? FIGURE_UNKNOWN : MAX(files - tmpfs, 0);
}

/* The kernel reclaims from its two lists of file pages. Those lack locked pages and ramfs, and have
 * the anonymous pages that MADV_FREE has given up. v1 does not tell its slab apart. */
static int64_t reclaimable_in(const struct dialect *dialect, const char *stat)
{
    int64_t pages =
        figure_add(field(stat, dialect->active_files), field(stat, dialect->inactive_files));

    if (pages == FIGURE_UNKNOWN)
        pages = figure_subtract(page_cache_in(dialect, stat),
                                MAX(field(stat, dialect->unevictable), 0));
    return pages == FIGURE_UNKNOWN
               ? pages
               : figure_add(MAX(pages, 0), MAX(field(stat, "slab_reclaimable"), 0));
}

static int64_t kernel_bytes(const struct cgroup_place *place, const char *stat)
{
    if (place->version == 1)
        return read_number(place, "memory.kmem.usage_in_bytes");

    int64_t kernel = field(stat, "kernel");

    return kernel < 0 ? FIGURE_UNKNOWN : kernel + MAX(field(stat, "sock"), 0);
}

static int64_t swap_bytes(const struct cgroup_place *place, const char *stat)
{
    return place->version == 1 ? field(stat, "total_swap")
                               : read_number(place, "memory.swap.current");
}

static int64_t high_bytes(const struct cgroup_place *place)
{
    return place->version == 2 ? read_number(place, "memory.high") : FIGURE_UNKNOWN;
}

static int64_t held_bytes(const struct dialect *dialect, const char *stat, int64_t charged)
{
    return MAX(charged - MAX(reclaimable_in(dialect, stat), 0), 0);
}

static int64_t count_processes(const struct cgroup_place *place)
{
    AUTO_FREE char *text = read_text(place, "cgroup.procs");
    int64_t count = 0;

    for (const char *at = text; at && *at; at++)
        count += *at == '\n';
    return text ? count : FIGURE_UNKNOWN;
}

static bool has_children(const struct cgroup_place *place)
{
    struct stat info;

    return stat(place->folder, &info) != 0 || info.st_nlink != 2;
}

static void divide_charge(const struct cgroup_place *place, const char *stat,
                          int64_t anonymous_bytes, struct cgroup_charge *charge)
{
    const struct dialect *dialect = &dialects[place->version];
    int64_t anonymous = field(stat, dialect->anonymous);

    /* A process that was moved here has left its earlier pages charged where it was. */
    charge->process_bytes = MIN(anonymous_bytes, anonymous);
    charge->other_processes_bytes = anonymous < 0 ? FIGURE_UNKNOWN
                                    : charge->process_count == 1 && !has_children(place)
                                        ? 0
                                        : anonymous - charge->process_bytes;
    charge->page_cache_bytes = page_cache_in(dialect, stat);
    charge->tmpfs_bytes = field(stat, dialect->tmpfs);
    charge->kernel_bytes = kernel_bytes(place, stat);
    charge->reclaimable_bytes = MIN(reclaimable_in(dialect, stat), charge->charged_bytes);
    charge->other_bytes = 0;

    struct cgroup_parts parts = cgroup_parts(charge);

    charge->other_bytes = charge->charged_bytes;
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        charge->other_bytes -= MAX(parts.items[i].bytes, 0);
}

static bool is_under(const struct cgroup_place *place, const struct cgroup_place *ancestor)
{
    size_t length = strlen(ancestor->folder);

    return place && strncmp(place->folder, ancestor->folder, length) == 0 &&
           (!place->folder[length] || place->folder[length] == '/');
}

static void add_ceilings(const struct cgroup_place *place, int64_t limit, int64_t high,
                         struct cgroup_reading *reading)
{
    const struct dialect *dialect = &dialects[place->version];
    AUTO_FREE char *stat = read_text(place, "memory.stat");
    int64_t charged = MAX(read_number(place, dialect->charge), 0);
    int64_t held = held_bytes(dialect, stat, charged);
    struct cgroup_charge *charge = &reading->charge;

    if (high != FIGURE_UNKNOWN)
        vec_push(&reading->ceilings,
                 (struct cgroup_ceiling){strlen(place->path), true, high, held});
    if (limit == FIGURE_UNKNOWN)
        return;
    vec_push(&reading->ceilings, (struct cgroup_ceiling){strlen(place->path), false, limit, held});
    if (charge->room_bytes == FIGURE_UNKNOWN || limit - held < charge->room_bytes) {
        charge->room_bytes = MAX(limit - held, 0);
        charge->limit_bytes = limit;
    }
}

static void find_limits(struct cgroup_place place, const struct cgroup_place *other,
                        struct cgroup_reading *reading)
{
    reading->ceilings.count = 0;
    reading->shared_limit_bytes = FIGURE_UNKNOWN;
    do {
        int64_t limit = read_number(&place, dialects[place.version].limit);
        int64_t high = high_bytes(&place);

        if (limit != FIGURE_UNKNOWN || high != FIGURE_UNKNOWN)
            add_ceilings(&place, limit, high, reading);
        if (limit != FIGURE_UNKNOWN && is_under(other, &place) &&
            (reading->shared_limit_bytes == FIGURE_UNKNOWN || limit < reading->shared_limit_bytes))
            reading->shared_limit_bytes = limit;
    } while (cgroup_move_to_parent(&place));
}

/* v1's root has figures too, which are the host's. It alone has this file. */
static bool is_host(const struct cgroup_place *place)
{
    AUTO_FREE char *text = place->version == 1 ? read_text(place, "cgroup.sane_behavior") : NULL;

    return text;
}

int64_t cgroup_oom_kills(const struct cgroup_place *place)
{
    AUTO_FREE char *events = read_text(place, dialects[place->version].events);

    return field(events, "oom_kill");
}

bool cgroup_read(struct cgroup_place *place, int64_t anonymous_bytes,
                 const struct cgroup_place *other, struct cgroup_reading *reading)
{
    int64_t charged;

    while ((charged = read_number(place, dialects[place->version].charge)) == FIGURE_UNKNOWN) {
        if (place->version == 1 || !cgroup_move_to_parent(place))
            return false;
    }

    AUTO_FREE char *stat = read_text(place, "memory.stat");

    if (!stat || is_host(place))
        return false;
    reading->charge = (struct cgroup_charge){
        .path = place->path,
        .version = place->version,
        .charged_bytes = charged,
        .limit_bytes = FIGURE_UNKNOWN,
        .room_bytes = FIGURE_UNKNOWN,
        .swap_bytes = swap_bytes(place, stat),
        .process_count = count_processes(place),
        .oom_kills = cgroup_oom_kills(place),
        .bytes_per_second = FIGURE_UNKNOWN,
        .time_to_limit_ms = FIGURE_UNKNOWN,
    };
    divide_charge(place, stat, anonymous_bytes, &reading->charge);
    find_limits(*place, other, reading);
    return true;
}

bool cgroup_read_level(int version, const char *folder, bool lazily, struct cgroup_level *level)
{
    const struct dialect *dialect = &dialects[version];
    struct cgroup_place place = {.version = version};
    struct stat info;

    snprintf(place.folder, sizeof(place.folder), "%s", folder);

    int64_t charged = read_number(&place, dialect->charge);

    if (charged == FIGURE_UNKNOWN || (lazily && charged == level->charged_bytes))
        return charged != FIGURE_UNKNOWN;

    AUTO_FREE char *statistics = read_text(&place, "memory.stat");

    if (!statistics || stat(folder, &info) || (!level->inode && is_host(&place)))
        return false;
    *level = (struct cgroup_level){
        .inode = info.st_ino,
        .charged_bytes = charged,
        .held_bytes = held_bytes(dialect, statistics, charged),
        .limit_bytes = read_number(&place, dialect->limit),
        .high_bytes = high_bytes(&place),
        .swap_bytes = swap_bytes(&place, statistics),
        .oom_kills = cgroup_oom_kills(&place),
    };
    return true;
}
