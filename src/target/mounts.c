#include "mounts.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/base/vec.h"
#include "nmtbpf/target/opener.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#define MAX_MOUNT_LIST_BYTES (64 << 20)
#define MAX_WARNINGS 16
/* The kernel gives a mount's id to a later one. */
#define REMEMBER_MS 1000

static const char *const local_types[] = {
    "ext2",  "ext3",  "ext4",     "xfs",       "btrfs",   "f2fs",  "zfs",      "bcachefs", "vfat",
    "tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "overlay", "erofs", "squashfs", "rootfs",
};

struct known_mount {
    long id;
    struct mount mount;
};

struct stall {
    dev_t device;
    int helper; /* which is still waiting */
};

struct mounts {
    atomic_int users;
    long memfd_mount; /* which no process lists */

    pthread_mutex_t lock; /* for all that follows; never held across a call */
    VEC(struct known_mount) known;
    int64_t known_until_ms;
    VEC(struct stall) stalls;
    VEC(char *) warnings;
};

/* Returns the id of the mount, or 0. */
static long read_descriptor(int fd, uint64_t *inode)
{
    AUTO_FREE char *path = mem_printf("/proc/self/fdinfo/%d", fd);
    AUTO_FREE char *text = NULL;

    file_read(AT_FDCWD, path, 1 << 16, &text, NULL);

    const char *id = text ? strstr(text, "\nmnt_id:") : NULL;
    const char *number = text ? strstr(text, "\nino:") : NULL;

    *inode = number ? strtoull(number + strlen("\nino:"), NULL, 10) : 0;
    return id ? strtol(id + strlen("\nmnt_id:"), NULL, 10) : 0;
}

struct mounts *mounts_create(void)
{
    struct mounts *mounts = mem_alloc(1, sizeof(*mounts));
    AUTO_CLOSE int memfd = memfd_create("nmtbpf", MFD_CLOEXEC);

    mounts->memfd_mount = read_descriptor(memfd, &(uint64_t){0});
    pthread_mutex_init(&mounts->lock, NULL);
    return mounts_share(mounts);
}

struct mounts *mounts_share(struct mounts *mounts)
{
    mounts->users++;
    return mounts;
}

void mounts_release(struct mounts *mounts)
{
    if (--mounts->users)
        return;
    vec_for_each (stall, &mounts->stalls)
        close(stall->helper);
    vec_for_each (warning, &mounts->warnings)
        free(*warning);
    vec_free(&mounts->known);
    vec_free(&mounts->stalls);
    vec_free(&mounts->warnings);
    pthread_mutex_destroy(&mounts->lock);
    free(mounts);
}

struct listed_mount {
    long id;
    struct mount mount;
    const char *point;
    const char *layers; /* the options of an overlay; otherwise NULL */
};

struct mount_list {
    VEC(struct listed_mount) mounts;
    struct arena arena;
};

static bool is_local_type(const char *type)
{
    for (size_t i = 0; i < ARRAY_SIZE(local_types); i++) {
        if (strcmp(type, local_types[i]) == 0)
            return true;
    }
    return false;
}

/* Each line is "ID PARENT MAJOR:MINOR ROOT POINT ... - TYPE SOURCE OPTIONS". */
static void list_mounts(pid_t pid, struct mount_list *list)
{
    AUTO_FREE char *name = mem_printf("/proc/%d/mountinfo", pid);
    AUTO_FREE char *text = NULL;

    file_read(AT_FDCWD, name, MAX_MOUNT_LIST_BYTES, &text, NULL);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *tail = strstr(line, " - ");
        char point[4096], type[16];
        unsigned major, minor;
        long id;

        if (tail && sscanf(line, "%ld %*d %u:%u %*s %4095s", &id, &major, &minor, point) == 4 &&
            sscanf(tail, " - %15s", type) == 1)
            vec_push(&list->mounts,
                     (struct listed_mount){
                         id,
                         {makedev(major, minor), is_local_type(type)},
                         arena_strdup(&list->arena, point),
                         strcmp(type, "overlay") ? NULL : arena_strdup(&list->arena, tail)});
    }
}

static void release_list(struct mount_list *list)
{
    vec_free(&list->mounts);
    arena_release(&list->arena);
}

/* As a container's image that is fetched on demand does. */
static bool has_remote_layer(const struct mount_list *list, const char *layers)
{
    vec_for_each (listed, &list->mounts) {
        const char *at = listed->mount.local ? NULL : strstr(layers, listed->point);

        if (at && strchr("=:", at[-1]) && strchr("/:,", at[strlen(listed->point)]))
            return true;
    }
    return false;
}

/* A process in a chroot does not list the mount that it is in, so nmtbpf's own count too. */
static void find_by_id(pid_t pid, long id, struct mount *found)
{
    struct mount_list list = {0};

    list_mounts(pid, &list);
    list_mounts(getpid(), &list);
    vec_for_each (listed, &list.mounts) {
        if (listed->id != id)
            continue;
        *found = listed->mount;
        found->local &= !listed->layers || !has_remote_layer(&list, listed->layers);
    }
    release_list(&list);
}

/* The innermost mount that the text of the path lies in. */
static void find_by_path(pid_t pid, const char *path, struct mount *found)
{
    struct mount_list list = {0};
    size_t longest = 0;

    list_mounts(pid, &list);
    vec_for_each (listed, &list.mounts) {
        size_t length = strlen(listed->point);

        if (length >= longest && starts_with(path, listed->point) && path[length] == '/') {
            *found = listed->mount;
            longest = length;
        }
    }
    release_list(&list);
}

static struct mount recall_mount(struct mounts *mounts, pid_t pid, long id)
{
    /* One that nobody lists, having been unmounted lazily, goes by its id. */
    struct mount mount = {makedev(UINT_MAX, id), id == mounts->memfd_mount};

    if (now_ms() > mounts->known_until_ms) {
        mounts->known.count = 0;
        mounts->known_until_ms = now_ms() + REMEMBER_MS;
    }
    vec_for_each (known, &mounts->known) {
        if (known->id == id)
            return known->mount;
    }
    if (!mount.local)
        find_by_id(pid, id, &mount);
    vec_push(&mounts->known, (struct known_mount){id, mount});
    return mount;
}

struct mount mounts_locate(struct mounts *mounts, pid_t pid, int fd, uint64_t *inode)
{
    long id = read_descriptor(fd, inode);

    pthread_mutex_lock(&mounts->lock);

    struct mount mount = recall_mount(mounts, pid, id);

    pthread_mutex_unlock(&mounts->lock);
    return mount;
}

static bool is_stalled(struct mounts *mounts, dev_t device)
{
    bool stalled = false;

    pthread_mutex_lock(&mounts->lock);
    for (size_t i = mounts->stalls.count; i-- > 0;) {
        struct stall *stall = &mounts->stalls.items[i];

        if (poll(&(struct pollfd){stall->helper, POLLIN, 0}, 1, 0) > 0) {
            close(stall->helper);
            *stall = mounts->stalls.items[--mounts->stalls.count];
        } else {
            stalled |= stall->device == device;
        }
    }
    pthread_mutex_unlock(&mounts->lock);
    return stalled;
}

static void warn(struct mounts *mounts, const char *name, const char *cause)
{
    char *text = text_clean(mem_printf("%s is left unread: %s", name, cause));

    pthread_mutex_lock(&mounts->lock);

    bool wanted = mounts->warnings.count < MAX_WARNINGS;

    vec_for_each (warning, &mounts->warnings)
        wanted &= strcmp(*warning, text) != 0;
    if (wanted)
        vec_push(&mounts->warnings, text);
    else
        free(text);
    pthread_mutex_unlock(&mounts->lock);
}

const char *target_file_strerror(int rc)
{
    return rc == -ETIMEDOUT     ? "its file system does not answer"
           : rc == -EWOULDBLOCK ? "opening it would break a lease"
                                : error_text(-rc);
}

const char *mounts_warning(struct mounts *mounts, size_t index)
{
    pthread_mutex_lock(&mounts->lock);

    const char *text = index < mounts->warnings.count ? mounts->warnings.items[index] : NULL;

    pthread_mutex_unlock(&mounts->lock);
    return text;
}

static ssize_t call_remote(struct mounts *mounts, dev_t device, int *helper, int fd,
                           const struct file_call *call, void *buffer)
{
    if (is_stalled(mounts, device))
        return -ETIMEDOUT;

    ssize_t result = file_call_delegate(helper, fd, call, buffer);

    if (result == -ETIMEDOUT) {
        pthread_mutex_lock(&mounts->lock);
        vec_push(&mounts->stalls, (struct stall){device, *helper});
        pthread_mutex_unlock(&mounts->lock);
        *helper = -1;
    }
    return result;
}

ssize_t mounts_call(struct mounts *mounts, struct mount mount, const char *name, int *helper,
                    int fd, const struct file_call *call, void *buffer)
{
    ssize_t result = mount.local ? file_call_make(fd, call, buffer)
                                 : call_remote(mounts, mount.device, helper, fd, call, buffer);

    if (result == -ETIMEDOUT || (result == -EWOULDBLOCK && call->operation != FILE_LOOK_UP))
        warn(mounts, name, target_file_strerror((int)result));
    return result;
}

int mounts_look_up(struct mounts *mounts, pid_t pid, int folder, const char *path, uint64_t resolve)
{
    struct file_call call = {FILE_LOOK_UP, .size = strlen(path) + 1,
                             .resolve = resolve | RESOLVE_NO_XDEV};
    struct mount mount = mounts_locate(mounts, pid, folder, &(uint64_t){0});
    AUTO_CLOSE int helper = -1;

    if (call.size > PATH_MAX)
        return -ENAMETOOLONG;

    int fd = mount.local ? (int)file_call_make(folder, &call, (void *)path) : -EXDEV;

    /* The kernel gives up on ".." if anything is renamed meanwhile. */
    if (fd != -EXDEV && fd != -EAGAIN)
        return fd;
    /* A symlink may lead anywhere, so this only says which file system to blame for a stall. */
    find_by_path(pid, path, &mount);
    mount.local = false;
    call.resolve = resolve;
    return (int)mounts_call(mounts, mount, path, &helper, folder, &call, (void *)path);
}
