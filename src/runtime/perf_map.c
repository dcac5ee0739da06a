/* The runtime, an agent or jcmd may write the same file, so each rewrite first asks whose it is.
 *
 * A map has no place for a signature that every reader would skip. nmtbpf signs its own with the
 * nanoseconds of the modification time instead, which anybody else's write erases.
 *
 * The map is given to the target's user, or the runtime could no longer write its own. That user is
 * trusted with nothing else: each version is a new file, renamed over whatever is there. */
#include "nmtbpf/runtime/perf_map.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/target/opener.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <time.h>

#define NS_PER_SECOND 1000000000
#define SHORTEST_NAME 3 /* perf drops shorter ones */
#define MAX_DESCRIPTORS_SEARCHED 1024
#define CLOCK_SLACK_SECONDS 2
#define BUFFER_BYTES (256 << 10)

struct perf_map {
    const struct target *target;
    char *path;
    bool is_where_runtimes_write;
    struct target_status status; /* as last read */
    struct output_file *file;
    struct stat written; /* the file as it was left; st_ino is 0 before the first write */
    uint64_t version;
    uid_t written_for;
    char *buffer; /* the stream's, which is closed after its writer has returned */
};

struct perf_map *perf_map_create(const struct target *target, const char *path)
{
    struct perf_map *map = mem_alloc(1, sizeof(*map));
    AUTO_FREE char *usual = mem_printf("/tmp/perf-%d.map", target_pid(target));

    map->target = target;
    map->path = mem_strdup(path ? path : usual);
    map->is_where_runtimes_write = strcmp(map->path, usual) == 0;
    target_read_status(target, &map->status);
    return map;
}

void perf_map_destroy(struct perf_map *map)
{
    if (!map)
        return;
    output_file_close(map->file);
    free(map->buffer);
    free(map->path);
    free(map);
}

const char *perf_map_path(const struct perf_map *map)
{
    return map->path;
}

static long signature(off_t size, time_t seconds)
{
    return (long)(hash_bytes(seconds, &size, sizeof(size)) % NS_PER_SECOND);
}

static bool is_unchanged(const struct perf_map *map, const struct stat *info)
{
    return info->st_ino == map->written.st_ino && info->st_size == map->written.st_size &&
           memcmp(&info->st_mtim, &map->written.st_mtim, sizeof(info->st_mtim)) == 0;
}

static bool leads_to(const struct target *target, const char *descriptor, const struct stat *wanted)
{
    AUTO_FREE char *link = mem_printf("fd/%s", descriptor);
    AUTO_CLOSE_FILE struct target_file *file = NULL;

    return target_open_link(target, link, &file) == 0 &&
           target_file_info(file)->st_ino == wanted->st_ino &&
           target_file_info(file)->st_dev == wanted->st_dev;
}

/* Whether the target can write to the file through a descriptor that it holds. */
static bool is_open_in_target(const struct perf_map *map, const struct stat *file)
{
    int fd = target_open_proc(map->target, "fd");
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    const char *name = basename(map->path);
    const struct dirent *entry;
    bool found = false;

    if (!folder) {
        cleanup_close(&fd);
        return false;
    }
    for (int i = 0; !found && i < MAX_DESCRIPTORS_SEARCHED && (entry = readdir(folder)); i++) {
        char link[PATH_MAX] = {0};
        struct stat info;

        found = readlinkat(fd, entry->d_name, link, sizeof(link) - 1) > 0 &&
                strcmp(basename(link), name) == 0 && leads_to(map->target, entry->d_name, file) &&
                fstatat(fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
                (info.st_mode & S_IWUSR);
    }
    closedir(folder);
    return found;
}

static bool is_signed(const struct stat *info)
{
    return info->st_mtim.tv_nsec == signature(info->st_size, info->st_mtime);
}

/* An older file is left from an earlier process with this pid. */
static bool is_recent(const struct target *target, const struct stat *info)
{
    return info->st_mtime + CLOCK_SLACK_SECONDS >= target_start_time(target);
}

bool perf_map_is_written_by(const struct target *target)
{
    struct target_status status = {0};

    target_read_status(target, &status);

    AUTO_FREE char *path = mem_printf("/tmp/perf-%d.map", status.namespace_pid);
    AUTO_CLOSE_FILE struct target_file *file = NULL;

    return target_open_path(target, path, &file) == 0 && !is_signed(target_file_info(file)) &&
           is_recent(target, target_file_info(file));
}

static bool is_runtimes_own(const struct perf_map *map, const struct stat *info)
{
    if (!S_ISREG(info->st_mode))
        return false;
    if (is_open_in_target(map, info))
        return true;
    if (is_unchanged(map, info) || is_signed(info))
        return false;
    /* A process of root's may have had any user when it wrote. */
    return is_recent(map->target, info) &&
           (info->st_uid == 0 || map->status.file_uid == 0 || info->st_uid == map->status.file_uid);
}

/* Whether what is at the path may be replaced. */
static int check_place(const struct perf_map *map, struct error *err)
{
    struct stat info;

    if (lstat(map->path, &info))
        return 0;
    if (is_runtimes_own(map, &info))
        return fail(err, -EEXIST,
                    "%s was written by the target or another tool, and is left alone; remove "
                    "it, or name another file with --perf-map",
                    map->path);
    /* Opening a pipe would wait for a reader. */
    if (!S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode))
        return fail(err, -EINVAL,
                    "cannot write %s: it is not a regular file; name another with --perf-map",
                    map->path);
    return 0;
}

/* Writes the number and a space so that they end at `end`. */
static char *prepend_hex(char *end, uint64_t value)
{
    *--end = ' ';
    do
        *--end = "0123456789abcdef"[value % 16];
    while (value /= 16);
    return end;
}

/* One name for a whole mapping would hide its hot addresses, which perf shows without a map. */
static void write_entry(struct code *code, void *stream)
{
    if (code->kind == CODE_MAPPING)
        return;

    char numbers[2 * (2 * sizeof(uint64_t) + 1)], *end = numbers + sizeof(numbers);
    const char *start = prepend_hex(prepend_hex(end, code->size), code->start);

    fwrite_unlocked(start, 1, end - start, stream);
    fputs_unlocked(code->name, stream);
    fputs_unlocked(strnlen(code->name, SHORTEST_NAME) < SHORTEST_NAME ? " ()\n" : "\n", stream);
}

struct rewrite {
    struct perf_map *map;
    const struct code_map *code;
};

static int write_entries(FILE *stream, const void *context, struct error *err)
{
    const struct rewrite *rewrite = context;
    struct perf_map *map = rewrite->map;

    if (!map->buffer)
        map->buffer = mem_alloc(1, BUFFER_BYTES);
    setvbuf(stream, map->buffer, _IOFBF, BUFFER_BYTES);
    code_map_for_each(rewrite->code, write_entry, stream);
    if (fflush(stream))
        return fail_errno(err, "cannot write %s", map->path);

    /* A second back, so that the time is never in the future. */
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = time(NULL) - 1}};

    times[1].tv_nsec = signature(ftello(stream), times[1].tv_sec);
    futimens(fileno(stream), times);
    /* Without CAP_CHOWN it stays ours. */
    if (map->is_where_runtimes_write &&
        fchown(fileno(stream), map->status.file_uid, map->status.file_gid))
        errno = 0;

    /* Again, since writing takes long enough for the runtime to have begun its own. */
    int rc = check_place(map, err);

    return !rc && fstat(fileno(stream), &map->written)
               ? fail_errno(err, "cannot write %s", map->path)
               : rc;
}

int perf_map_update(struct perf_map *map, const struct code_map *code, struct error *err)
{
    struct stat info;

    /* A server may change its user after it has started. */
    target_read_status(map->target, &map->status);
    if (lstat(map->path, &info) == 0 && is_unchanged(map, &info) && map->version == code->version &&
        map->written_for == map->status.file_uid)
        return 0;

    int rc = check_place(map, err);

    if (!rc && !map->file)
        rc = output_file_open(map->path, FILE_OWNER_SELF, &map->file, err);
    if (rc)
        return rc;
    if (output_file_is_stream(map->file))
        return fail(err, -EINVAL, "a perf map is rewritten, so --perf-map must name a file, not %s",
                    map->path);
    rc = output_file_write(map->file, write_entries, &(struct rewrite){map, code}, err);
    if (rc)
        return rc;
    map->version = code->version;
    map->written_for = map->status.file_uid;
    return 0;
}
