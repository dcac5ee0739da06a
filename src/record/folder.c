#include "folder.h"

#include "nmtbpf/base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <time.h>
#include <zlib.h>

#define PARTIAL ".nmtbpf-partial"
#define PATTERN "[0-9]*-[0-9]*T[0-9]*Z-????????.json.gz"
#define SUFFIX_LENGTH strlen("01234567.json.gz")
/* Of each end of a file. Damage between them is found when it is read whole. */
#define CHECKED_BYTES 65536
#define MOST_READ ((size_t)2 * MOST_SNAPSHOTS)
#define LARGEST_NUMBER 999999999999

/* Puts the checksum and the extension after the first `length` bytes of the name. */
static int complete_name(int fd, struct folder_entry *entry, size_t length)
{
    AUTO_FREE unsigned char *data = mem_resize(NULL, CHECKED_BYTES, 1);
    uLong sum = crc32(0, (const Bytef *)entry->name, (uInt)length);
    struct stat info;

    if (fstat(fd, &info))
        return -errno;
    for (off_t at = 0; at < info.st_size;
         at = MAX(at + CHECKED_BYTES, info.st_size - CHECKED_BYTES)) {
        ssize_t got = pread(fd, data, CHECKED_BYTES, at);

        if (got < 0)
            return -errno;
        sum = crc32(sum, data, (uInt)got);
    }
    snprintf(entry->name + length, sizeof(entry->name) - length, "%08" PRIx32 ".json.gz",
             (uint32_t)(sum + info.st_size));
    entry->bytes = info.st_size;
    entry->inode = info.st_ino;
    return 0;
}

int folder_open_file(int dir_fd, const char *name)
{
    struct stat info;

    if (fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISREG(info.st_mode))
        return -EINVAL;

    int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int read_snapshot(int dir_fd, const struct folder_entry *listed,
                         const struct folder_visitor *visitor, struct error *err)
{
    AUTO_CLOSE int fd = folder_open_file(dir_fd, listed->name);
    struct folder_entry entry = *listed;
    int rc = fd < 0 ? fd : complete_name(fd, &entry, strlen(entry.name) - SUFFIX_LENGTH);

    if (rc)
        return fail(err, rc, "%s", rc == -EINVAL ? "it is not a plain file" : error_text(-rc));
    if (strcmp(entry.name, listed->name) != 0)
        return fail(err, -EINVAL, "it is damaged, or has been changed or renamed");

    struct moment_store *own = visitor->store ? NULL : moment_store_create();
    struct moment moment;

    rc = moment_read_json(fd, own ?: visitor->store, &moment, err);
    if (!rc)
        visitor->snapshot(visitor->context, &entry, &moment);
    moment_store_destroy(own);
    return rc;
}

static void pass_over(const struct folder_visitor *visitor, const char *name, const char *why)
{
    if (visitor->other)
        visitor->other(visitor->context, name, why);
}

static int by_number(const void *left, const void *right)
{
    const struct folder_entry *a = left, *b = right;

    return COMPARE(a->number, b->number) ?: strcmp(a->name, b->name);
}

int folder_scan(int dir_fd, const struct folder_visitor *visitor)
{
    int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), rc = 0;
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    VEC(struct folder_entry) entries = {0};

    if (!dir) {
        rc = -errno;
        cleanup_close(&fd);
        return rc;
    }
    for (const struct dirent *found; (found = readdir(dir));) {
        const char *name = found->d_name;
        struct folder_entry entry = {.number = strtoll(name, NULL, 10)};

        if (strlen(name) < sizeof(entry.name) && entry.number <= LARGEST_NUMBER &&
            fnmatch(PATTERN, name, 0) == 0) {
            memcpy(entry.name, name, strlen(name));
            vec_push(&entries, entry);
        } else if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
                   strcmp(name, PARTIAL) != 0) {
            pass_over(visitor, name, "it is not a snapshot");
        }
    }
    closedir(dir);
    vec_sort(&entries, by_number);
    for (size_t i = 0; i < entries.count && !is_shortage(-rc); i++) {
        struct error err;

        rc = i + MOST_READ < entries.count
                 ? fail(&err, -E2BIG, "only the last %zu snapshots are read", MOST_READ)
                 : read_snapshot(dir_fd, &entries.items[i], visitor, &err);
        /* A recorder may be thinning them. */
        if (rc && rc != -ENOENT)
            pass_over(visitor, entries.items[i].name, err.text);
    }
    vec_free(&entries);
    return is_shortage(-rc) ? rc : 0;
}

static int write_partial(int dir_fd, const struct snapshot_document *document,
                         struct folder_entry *entry)
{
    AUTO_CLOSE int fd = openat(dir_fd, PARTIAL, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    struct file_owner owner = file_owner_of_sudo();

    if (fd < 0)
        return -errno;
    /* A file system without owners refuses this; the content matters more. */
    if (fchown(fd, owner.uid, owner.gid))
        errno = 0;

    int rc = gzip_write(fd, snapshot_write_json, document, NULL);

    return rc ?: complete_name(fd, entry, strlen(entry->name));
}

int folder_write(int dir_fd, int64_t number, const struct snapshot_document *document,
                 struct folder_entry *entry)
{
    time_t seconds = document->moment->at_ms / 1000;
    struct tm parts;

    *entry = (struct folder_entry){.number = number};

    int length = snprintf(entry->name, sizeof(entry->name), "%08" PRId64 "-", number);

    strftime(entry->name + length, sizeof(entry->name) - length - SUFFIX_LENGTH, "%Y%m%dT%H%M%SZ-",
             gmtime_r(&seconds, &parts));
    /* A recorder that was killed may have left one. */
    unlinkat(dir_fd, PARTIAL, 0);

    int rc = write_partial(dir_fd, document, entry);

    if (!rc && renameat(dir_fd, PARTIAL, dir_fd, entry->name))
        rc = -errno;
    if (rc)
        unlinkat(dir_fd, PARTIAL, 0);
    return rc;
}

int folder_delete(int dir_fd, const struct folder_entry *entry)
{
    struct stat info;

    if (fstatat(dir_fd, entry->name, &info, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT ? 0 : -errno;
    if (!S_ISREG(info.st_mode) || info.st_ino != entry->inode || info.st_size != entry->bytes)
        return 0;
    return unlinkat(dir_fd, entry->name, 0) ? -errno : 0;
}
