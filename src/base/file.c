#include "nmtbpf/base/file.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/vec.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <zlib.h>

#define MAX_SYMLINKS 40

struct output_file {
    char *path, *name;
    int dir_fd;
    int stream_fd; /* stdout, a device or a pipe; -1 for a regular file */
    struct file_owner owner;
    bool is_compressed;
};

int file_read(int dir_fd, const char *path, size_t limit, char **data, size_t *size)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    VEC(char) text = {0};

    if (fd < 0)
        return -errno;
    for (;;) {
        vec_reserve(&text, text.count + 4096);

        ssize_t got = read(fd, text.items + text.count, text.capacity - text.count - 1);

        if (got == 0)
            break;
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0 || text.count + got > limit) {
            int code = got < 0 ? errno : EFBIG;

            vec_free(&text);
            return -code;
        }
        text.count += got;
    }
    text.items[text.count] = '\0';
    *data = text.items;
    if (size)
        *size = text.count;
    return 0;
}

struct file_owner file_owner_of_sudo(void)
{
    const char *uid_text = getenv("SUDO_UID"), *gid_text = getenv("SUDO_GID");
    int64_t uid, gid;

    if (geteuid() == 0 && uid_text && gid_text && parse_integer(uid_text, 0, UINT_MAX - 1, &uid) &&
        parse_integer(gid_text, 0, UINT_MAX - 1, &gid))
        return (struct file_owner){(uid_t)uid, (gid_t)gid};
    return FILE_OWNER_SELF;
}

static bool is_trusted(const struct stat *info, struct file_owner owner)
{
    return info->st_uid == 0 || info->st_uid == geteuid() || info->st_uid == owner.uid;
}

struct path_walk {
    int fd; /* of the folder that it has reached */
    struct file_owner owner;
    bool left_our_root; /* it may have, through a link such as /proc/PID/root */
};

static int move_to(struct path_walk *walk, int fd)
{
    return fd < 0 || dup3(fd, walk->fd, O_CLOEXEC) < 0 ? -errno : 0;
}

/* Steps into `name`. If that is a trusted symlink, stays and returns its text in `link` instead. */
static int enter(struct path_walk *walk, const char *name, char link[PATH_MAX])
{
    AUTO_CLOSE int fd = openat(walk->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statfs file_system;
    struct stat info;

    if (fd < 0 || fstat(fd, &info) || fstatfs(fd, &file_system))
        return -errno;
    if (!S_ISLNK(info.st_mode))
        return S_ISDIR(info.st_mode) ? move_to(walk, fd) : -ENOTDIR;
    /* The kernel makes these, and their text does not say where they lead. */
    if (file_system.f_type == PROC_SUPER_MAGIC) {
        AUTO_CLOSE int reached = openat(walk->fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);

        walk->left_our_root = true;
        return move_to(walk, reached);
    }
    /* A container's root is not to be trusted as ours is. */
    if (walk->left_our_root || !is_trusted(&info, walk->owner))
        return -ELOOP;
    return readlinkat(fd, "", link, PATH_MAX - 1) < 0 ? -errno : 0;
}

/* Resolves `folder` one name at a time, since the kernel would follow anyone's symlink. */
static int open_folder(const char *folder, struct file_owner owner)
{
    AUTO_FREE char *path = mem_strdup(folder);
    struct path_walk walk = {open(".", O_PATH | O_CLOEXEC), owner, false};
    int links = 0;

    for (char *rest = path; rest && *rest;) {
        char link[PATH_MAX] = {0};
        const char *name = rest == path && *rest == '/' ? "/" : NULL;
        const char *word = strsep(&rest, "/");
        int rc = name || *word ? enter(&walk, name ? name : word, link) : 0;

        if (rc || (*link && ++links > MAX_SYMLINKS)) {
            close(walk.fd);
            return rc ? rc : -ELOOP;
        }
        if (*link) {
            rest = mem_printf("%s/%s", link, rest ? rest : "");
            free(path);
            path = rest;
        }
    }
    return walk.fd;
}

static int create_temporary(const struct output_file *file, char name[static 32], struct error *err)
{
    uint64_t random = now_ns();

    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) < 0)
        random ^= getpid();
    snprintf(name, 32, ".nmtbpf-%016" PRIx64, random);

    int fd = openat(file->dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    return fd < 0 ? fail_errno(err, "cannot write %s", file->path) : fd;
}

static int check_destination(struct output_file *file, struct error *err)
{
    char temporary[32];
    struct stat info;
    bool exists = fstatat(file->dir_fd, file->name, &info, AT_SYMLINK_NOFOLLOW) == 0;

    if (!exists && errno != ENOENT)
        return fail_errno(err, "cannot write %s", file->path);
    if (exists && S_ISDIR(info.st_mode))
        return fail(err, -EISDIR, "cannot write %s: it is a folder", file->path);
    if (exists && (S_ISCHR(info.st_mode) || S_ISFIFO(info.st_mode)) &&
        is_trusted(&info, file->owner)) {
        file->stream_fd = openat(file->dir_fd, file->name, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
        return file->stream_fd < 0 ? fail_errno(err, "cannot write %s", file->path) : 0;
    }
    if (exists && (S_ISBLK(info.st_mode) || S_ISSOCK(info.st_mode)))
        return fail(err, -EINVAL, "cannot write %s: it is not a regular file", file->path);

    AUTO_CLOSE int fd = create_temporary(file, temporary, err);

    if (fd < 0)
        return fd;
    unlinkat(file->dir_fd, temporary, 0);
    return 0;
}

/* The descriptor that `path` stands for, or -1. These names are symlinks, and must not be
 * replaced like other ones. */
static int descriptor_named(const char *path)
{
    int64_t fd;

    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    if (strcmp(path, "/dev/stderr") == 0)
        return STDERR_FILENO;
    if (starts_with(path, "/dev/fd/") && parse_integer(path + strlen("/dev/fd/"), 0, INT_MAX, &fd))
        return (int)fd;
    return -1;
}

static int locate(struct output_file *file, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(file->path);
    const char *slash = strrchr(file->path, '/');
    int fd = descriptor_named(file->path);

    if (fd >= 0) {
        file->stream_fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        return file->stream_fd < 0 ? fail_errno(err, "cannot write %s", file->path) : 0;
    }
    file->name = mem_strdup(slash ? slash + 1 : file->path);
    if (!*file->name)
        return fail(err, -EISDIR, "cannot write '%s': it names no file", file->path);
    file->dir_fd = open_folder(dirname(copy), file->owner);
    if (file->dir_fd == -ELOOP)
        return fail(err, -ELOOP, "cannot write %s: the path has another user's symlink, or a loop",
                    file->path);
    if (file->dir_fd < 0)
        return fail(err, file->dir_fd, "cannot write %s: %s", file->path,
                    error_text(-file->dir_fd));
    return check_destination(file, err);
}

int output_file_open(const char *path, struct file_owner owner, struct output_file **out,
                     struct error *err)
{
    struct output_file *file = mem_alloc(1, sizeof(*file));

    *file = (struct output_file){
        .path = mem_strdup(path), .dir_fd = -1, .stream_fd = -1, .owner = owner};

    int rc = locate(file, err);

    if (rc) {
        struct error cause = err ? *err : (struct error){0};

        output_file_close(file);
        return fail(err, rc, "%s; name a file in a folder that exists and is writable", cause.text);
    }
    *out = file;
    return 0;
}

int output_file_open_json(const char *path, struct output_file **out, struct error *err)
{
    const char *extension = strrchr(path, '.');
    int rc = output_file_open(path, file_owner_of_sudo(), out, err);

    if (!rc)
        (*out)->is_compressed = extension && strcasecmp(extension, ".gz") == 0;
    return rc;
}

static int make_folder(const char *path, struct file_owner owner)
{
    AUTO_FREE char *head = mem_strdup(path);
    AUTO_FREE char *tail = mem_strdup(path);
    AUTO_CLOSE int parent = open_folder(dirname(head), owner);
    const char *name = basename(tail);

    if (parent < 0 || mkdirat(parent, name, 0755))
        return parent < 0 ? parent : -errno;

    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;

    if (fd < 0)
        return -errno;
    /* It may have been swapped already. A file system without owners refuses. */
    if (!fstat(fd, &info) && info.st_uid == geteuid() && fchown(fd, owner.uid, owner.gid))
        errno = 0;
    return fd;
}

int output_folder_open(const char *path, struct file_owner owner, struct error *err)
{
    int found = open_folder(path, owner);
    AUTO_CLOSE int place = found == -ENOENT ? make_folder(path, owner) : found;
    int fd = place < 0 || faccessat(place, ".", W_OK, AT_EACCESS)
                 ? -1
                 : openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = place < 0 ? -place : errno;

    if (fd >= 0)
        return fd;
    return fail(
        err, -code, "cannot write in %s: %s; name a writable folder, or a new one in such", path,
        code == ELOOP ? "the path has another user's symlink, or a loop" : error_text(code));
}

void output_file_close(struct output_file *file)
{
    if (!file)
        return;
    cleanup_close(&file->dir_fd);
    cleanup_close(&file->stream_fd);
    free(file->path);
    free(file->name);
    free(file);
}

bool output_file_is_stream(const struct output_file *file)
{
    return file->stream_fd >= 0;
}

bool output_file_is_compressed(const struct output_file *file)
{
    return file->is_compressed;
}

int64_t output_file_size(const struct output_file *file)
{
    struct stat info;

    return file->name && !fstatat(file->dir_fd, file->name, &info, AT_SYMLINK_NOFOLLOW)
               ? info.st_size
               : 0;
}

static ssize_t write_packed(void *packed, const char *data, size_t size)
{
    return (ssize_t)gzfwrite(data, 1, size, packed);
}

static int close_packed(void *packed)
{
    return gzclose(packed) == Z_OK ? 0 : EOF;
}

/* Takes `fd`, if it succeeds. */
static FILE *open_packed(int fd)
{
    gzFile packed = gzdopen(fd, "w");
    cookie_io_functions_t calls = {.write = write_packed, .close = close_packed};

    return packed ? fopencookie(packed, "w", calls) : NULL;
}

/* Takes `fd`. */
static int write_to(const struct output_file *file, int fd, output_writer writer,
                    const void *context, struct error *err)
{
    FILE *stream = file->is_compressed ? open_packed(fd) : fdopen(fd, "w");

    if (!stream) {
        int rc = fail_errno(err, "cannot write %s", file->path);

        cleanup_close(&fd);
        return rc;
    }

    int rc = writer(stream, context, err);

    if (!rc && (fflush(stream) || ferror(stream)))
        rc = fail_errno(err, "cannot write %s", file->path);
    if (fclose(stream) && !rc)
        rc = fail_errno(err, "cannot write %s", file->path);
    return rc;
}

int gzip_write(int fd, output_writer writer, const void *context, struct error *err)
{
    struct output_file file = {.path = "a compressed report", .is_compressed = true};

    return write_to(&file, fcntl(fd, F_DUPFD_CLOEXEC, 3), writer, context, err);
}

int output_file_write(struct output_file *file, output_writer writer, const void *context,
                      struct error *err)
{
    char temporary[32];

    if (file->stream_fd >= 0)
        return write_to(file, fcntl(file->stream_fd, F_DUPFD_CLOEXEC, 3), writer, context, err);

    int fd = create_temporary(file, temporary, err);

    if (fd < 0)
        return fd;
    /* A file system without owners refuses this; the content matters more. */
    if (fchown(fd, file->owner.uid, file->owner.gid))
        errno = 0;

    int rc = write_to(file, fd, writer, context, err);

    if (!rc && renameat(file->dir_fd, temporary, file->dir_fd, file->name))
        rc = fail_errno(err, "cannot replace %s", file->path);
    if (rc)
        unlinkat(file->dir_fd, temporary, 0);
    return rc;
}
