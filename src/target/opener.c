/* A file is found as an O_PATH descriptor, which breaks no lease, reaches no driver and has nothing
 * to flush. It is opened through that only once it is known to be a regular file. */
#include "nmtbpf/target/opener.h"

#include "handle.h"
#include "mounts.h"
#include "nmtbpf/base/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* How it is held: all that changes when it is found again. */
struct hold {
    int fd, helper; /* -1 once it has been let go */
    struct mount mount;
    uint64_t inode;
    bool loaded; /* a process has it from the loader */
};

struct target_file {
    struct mounts *mounts;
    pid_t pid;
    char *path;
    char *link; /* in /proc, that leads to it while it is mapped; or NULL */
    bool link_is_loaded;
    bool rests_at_once; /* code that was mapped by hand: nobody knows when its readers are done */
    struct stat info;

    pthread_mutex_t lock;
    struct hold hold;
};

static const struct hold no_hold = {.fd = -1, .helper = -1};

static void release_hold(struct hold *hold)
{
    cleanup_close(&hold->helper);
    cleanup_close(&hold->fd);
    *hold = no_hold;
}

static ssize_t call_held(struct target_file *file, struct hold *hold, struct file_call call,
                         void *buffer)
{
    call.lease_inode = hold->loaded ? 0 : hold->inode;
    return mounts_call(file->mounts, hold->mount, file->path, &hold->helper, hold->fd, &call,
                       buffer);
}

/* Takes `fd`, which is an O_PATH descriptor or -errno. */
static int make_hold(struct target_file *file, int fd, struct hold *hold, struct stat *info)
{
    if (fd < 0)
        return fd;
    *hold = (struct hold){.fd = fd, .helper = -1};
    hold->mount = mounts_locate(file->mounts, file->pid, fd, &hold->inode);

    int rc = (int)call_held(file, hold, (struct file_call){FILE_STAT, .size = sizeof(*info)}, info);

    if (!rc && !S_ISREG(info->st_mode))
        rc = -EINVAL;
    if (rc)
        release_hold(hold);
    return rc;
}

/* A file that is rewritten in place keeps its inode, so the time and size count too. */
static uint64_t identity_of(const struct stat *info)
{
    const uint64_t facts[] = {info->st_dev, info->st_ino, info->st_size, info->st_mtim.tv_sec,
                              info->st_mtim.tv_nsec};

    return hash_bytes(0, facts, sizeof(facts));
}

/* Such a link leads straight to the file, without a question to its file system. */
static int follow_link(int folder, const char *link)
{
    int fd = openat(folder, link, O_PATH | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int look_up_on_host(struct mounts *mounts, const char *path)
{
    AUTO_CLOSE int folder = follow_link(AT_FDCWD, *path == '/' ? "/" : "/proc/self/cwd");

    return folder < 0 ? folder : mounts_look_up(mounts, getpid(), folder, path, 0);
}

/* Takes `fd`. */
static bool hold_if_same(struct target_file *file, int fd, struct hold *hold)
{
    struct stat info;

    if (make_hold(file, fd, hold, &info) == 0 && identity_of(&info) != identity_of(&file->info))
        release_hold(hold);
    return hold->fd >= 0;
}

/* Takes the lock, and finds a file that has been let go. Returns the hold for `finish`. */
static struct hold *begin(struct target_file *file, struct hold *brief)
{
    pthread_mutex_lock(&file->lock);
    *brief = no_hold;
    if (file->hold.fd >= 0)
        return &file->hold;
    if (file->link && hold_if_same(file, follow_link(AT_FDCWD, file->link), brief))
        brief->loaded = file->link_is_loaded;
    else
        hold_if_same(file, look_up_on_host(file->mounts, file->path), brief);
    return brief;
}

static void rest(struct hold *hold)
{
    if (hold->fd < 0 || hold->loaded)
        return;
    if (hold->mount.local)
        file_reopen(hold->fd, O_PATH);
    cleanup_close(&hold->helper);
    hold->helper = -1;
}

static void finish(struct target_file *file, struct hold *hold)
{
    if (hold != &file->hold)
        release_hold(hold);
    else if (file->rests_at_once)
        rest(hold);
    pthread_mutex_unlock(&file->lock);
}

static ssize_t one_call(struct target_file *file, struct file_call call, void *buffer)
{
    struct hold brief, *hold = begin(file, &brief);
    ssize_t result = hold->fd < 0 ? -ESTALE : call_held(file, hold, call, buffer);

    finish(file, hold);
    return result;
}

/* Takes `fd`, which is an O_PATH descriptor or -errno. */
static int create(struct mounts *mounts, pid_t pid, int fd, const char *path,
                  struct target_file **out)
{
    struct target_file *file = mem_alloc(1, sizeof(*file));

    *file = (struct target_file){mounts_share(mounts), pid, mem_strdup(path), .hold = no_hold};
    pthread_mutex_init(&file->lock, NULL);

    int rc = make_hold(file, fd, &file->hold, &file->info);

    *out = rc ? NULL : file;
    if (rc)
        target_file_close(file);
    return rc;
}

void target_file_close(struct target_file *file)
{
    if (!file)
        return;
    release_hold(&file->hold);
    mounts_release(file->mounts);
    pthread_mutex_destroy(&file->lock);
    free(file->path);
    free(file->link);
    free(file);
}

void cleanup_target_file(struct target_file **file)
{
    target_file_close(*file);
}

/* Where the kernel says that the file is: from nmtbpf's root if it lies there. */
static char *path_of(int fd)
{
    AUTO_FREE char *link = mem_printf("/proc/self/fd/%d", fd);
    char path[PATH_MAX];
    ssize_t length = readlink(link, path, sizeof(path));

    return mem_printf("%.*s", (int)MAX(length, 0), path);
}

/* Takes `fd`. */
static int create_found(const struct target *target, int fd, struct target_file **out)
{
    AUTO_FREE char *path = fd < 0 ? NULL : path_of(fd);

    *out = NULL;
    return fd < 0 ? fd : create(target->mounts, target_live_thread(target), fd, path, out);
}

int target_open_link(const struct target *target, const char *name, struct target_file **out)
{
    AUTO_FREE char *link = target_live_name(target, name);
    int rc = create_found(target, follow_link(target->proc_fd, link), out);

    if (!rc)
        (*out)->hold.loaded = strcmp(name, "exe") == 0;
    return rc;
}

int target_open_path(const struct target *target, const char *path, struct target_file **out)
{
    AUTO_FREE char *root = path_of(target->root_fd);
    size_t length = strlen(root);

    /* For a process in a chroot, /proc gives paths as they look from outside it. */
    if (length > 1 && starts_with(path, root) && path[length] == '/')
        path += length;
    return create_found(target,
                        mounts_look_up(target->mounts, target_live_thread(target), target->root_fd,
                                       path, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS),
                        out);
}

int target_open_host_path(const struct target *target, const char *path, struct target_file **out)
{
    struct mounts *mounts = target ? mounts_share(target->mounts) : mounts_create();
    int rc = create(mounts, getpid(), look_up_on_host(mounts, path), path, out);

    mounts_release(mounts);
    return rc;
}

int target_file_of_bytes(const void *bytes, size_t size, struct target_file **out)
{
    AUTO_CLOSE int fd = memfd_create("nmtbpf", MFD_CLOEXEC);

    *out = NULL;
    if (fd < 0 || write(fd, bytes, size) != (ssize_t)size)
        return -ENOMEM;

    struct mounts *mounts = mounts_create();
    int rc = create(mounts, getpid(), fcntl(fd, F_DUPFD_CLOEXEC, 0), "", out);

    mounts_release(mounts);
    return rc;
}

/* The rest are for links, and descriptors are given out lowest first. */
static bool uses_half_of_descriptors(int fd)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd >= limit.rlim_cur / 2;
}

int target_open_mapped(const struct target *target, const struct vma *vma, struct target_file **out)
{
    AUTO_FREE char *link = mem_printf("map_files/%" PRIx64 "-%" PRIx64, vma->start, vma->end);
    int fd = follow_link(target->proc_fd, link);
    /* map_files needs CAP_SYS_ADMIN and a live main thread. The path serves if it is the same
     * file. Devices are not compared: overlayfs and btrfs show different ones in maps. */
    int rc = fd < 0 ? target_open_path(target, vma->path, out)
                    : create(target->mounts, target->pid, fd, vma->path, out);
    struct target_file *file = *out;

    if (rc)
        return rc;
    if (fd < 0 && file->info.st_ino != vma->inode) {
        target_file_close(file);
        *out = NULL;
        return -ESTALE;
    }
    /* A write lease needs the only open of a file, and none can be taken through the loader's.
     * That spares the look at /proc/locks, which waits some 10 ms for the kernel. */
    file->link_is_loaded =
        vma->loaded && (vma->inode == file->info.st_ino || vma->inode == file->hold.inode);
    file->hold.loaded = file->link_is_loaded;
    file->rests_at_once = (vma->prot & PROT_EXEC) && !file->link_is_loaded;
    file->link = fd < 0 ? NULL : mem_printf("/proc/%d/%s", target->pid, link);
    if (uses_half_of_descriptors(file->hold.fd) && (file->link || target_file_is_on_disk(file)))
        target_file_let_go(file);
    return 0;
}

ssize_t target_file_read(struct target_file *file, uint64_t offset, void *buffer, size_t size)
{
    struct hold brief, *hold = begin(file, &brief);
    ssize_t got = hold->fd < 0 ? -ESTALE : 1;
    size_t done = 0;

    while (got > 0) {
        size_t wanted = hold->mount.local ? size - done : MIN(size - done, FILE_CALL_MAX_BYTES);

        got = call_held(file, hold, (struct file_call){FILE_READ, offset + done, .size = wanted},
                        (char *)buffer + done);
        done += MAX(got, 0);
        if (done == size)
            break;
    }
    finish(file, hold);
    return got < 0 ? got : (ssize_t)done;
}

off_t target_file_next_data(struct target_file *file, uint64_t offset)
{
    return one_call(file, (struct file_call){FILE_NEXT_DATA, .offset = offset}, NULL);
}

int target_file_stat(struct target_file *file, struct stat *now)
{
    return (int)one_call(file, (struct file_call){FILE_STAT, .size = sizeof(*now)}, now);
}

const struct stat *target_file_info(const struct target_file *file)
{
    return &file->info;
}

const char *target_file_path(const struct target_file *file)
{
    return file->path;
}

uint64_t target_file_identity(const struct target_file *file)
{
    return identity_of(&file->info);
}

bool target_runs_file(const struct target *target, const struct target_file *file)
{
    AUTO_CLOSE_FILE struct target_file *program = NULL;

    if (target->program_inode)
        return target->program_inode == file->info.st_ino &&
               target->program_device == file->info.st_dev;
    return target_open_link(target, "exe", &program) == 0 &&
           program->info.st_ino == file->info.st_ino && program->info.st_dev == file->info.st_dev;
}

static int lend_descriptor(struct target_file *file, enum file_operation first)
{
    struct hold brief, *hold = begin(file, &brief);
    int fd = hold->fd < 0 ? -ESTALE : first == FILE_READ && !hold->mount.local ? -EREMOTE : 0;

    if (!fd)
        fd = (int)call_held(file, hold, (struct file_call){.operation = first}, "");
    if (!fd && (fd = fcntl(hold->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        fd = -errno;
    finish(file, hold);
    return fd;
}

/* The kernel reads the instruction under each new probe, and would wait for it in our thread. */
int target_file_handle(struct target_file *file)
{
    return lend_descriptor(file, FILE_PING);
}

int target_file_reader(struct target_file *file)
{
    return lend_descriptor(file, FILE_READ);
}

void target_file_rest(struct target_file *file)
{
    pthread_mutex_lock(&file->lock);
    if (file->hold.fd >= 0 && uses_half_of_descriptors(file->hold.fd))
        release_hold(&file->hold);
    rest(&file->hold);
    pthread_mutex_unlock(&file->lock);
}

void target_file_let_go(struct target_file *file)
{
    if (!file)
        return;
    pthread_mutex_lock(&file->lock);
    release_hold(&file->hold);
    pthread_mutex_unlock(&file->lock);
}

void target_file_take_up(struct target_file *file, struct target_file *again)
{
    pthread_mutex_lock(&file->lock);
    /* A second mapping of a library's code, as node makes, is the poorer hold. */
    if (!file->hold.loaded || again->hold.loaded) {
        release_hold(&file->hold);
        free(file->link);
        file->hold = again->hold;
        file->pid = again->pid;
        file->link = again->link;
        file->link_is_loaded = again->link_is_loaded;
        file->rests_at_once = again->rests_at_once;
        again->hold = no_hold;
        again->link = NULL;
    }
    pthread_mutex_unlock(&file->lock);
}

bool target_file_is_on_disk(struct target_file *file)
{
    struct hold hold = no_hold;

    pthread_mutex_lock(&file->lock);

    bool found = hold_if_same(file, look_up_on_host(file->mounts, file->path), &hold);

    pthread_mutex_unlock(&file->lock);
    release_hold(&hold);
    return found;
}

const char *target_file_warning(const struct target *target, size_t index)
{
    return mounts_warning(target->mounts, index);
}
