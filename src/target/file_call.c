/* A call to a stalled file system may never return, and with FUSE not even SIGKILL ends it. In a
 * thread, that would keep nmtbpf from exiting and its probes in the target. So such calls are made
 * by a process that holds no other descriptor, and that can be left behind. */
#include "file_call.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define DEADLINE_MS 2000
#define HELPER_IDLE_MS 100
#define HELPER_STACK_BYTES (256 << 10)
#define MAX_LOCK_LIST_BYTES (64 << 20)

/* Sharing memory, a helper starts as fast however large nmtbpf is. ThreadSanitizer cannot follow.
 */
#ifdef __SANITIZE_THREAD__
#define HELPER_FLAGS 0
#else
#define HELPER_FLAGS CLONE_VM
#endif

/* Opening a file under a write lease signals its holder, even with O_NONBLOCK, and SIGIO kills by
 * default. Only /proc/locks has every lease: one outlasts the descriptor that it was taken with.
 * Devices are not compared, since overlayfs and btrfs show others there. */
static int check_leases(uint64_t inode)
{
    AUTO_FREE char *locks = NULL;
    int rc = file_read(AT_FDCWD, "/proc/locks", MAX_LOCK_LIST_BYTES, &locks, NULL);

    for (char *rest = locks, *line; (line = strsep(&rest, "\n"));) {
        char kind[8], access[8];
        uint64_t locked;

        if (sscanf(line, "%*d: %7s %*s %7s %*d %*x:%*x:%" SCNu64, kind, access, &locked) == 3 &&
            locked == inode && strcmp(access, "WRITE") == 0 &&
            (strcmp(kind, "LEASE") == 0 || strcmp(kind, "DELEG") == 0))
            return -EWOULDBLOCK;
    }
    return rc;
}

int file_reopen(int fd, int flags)
{
    AUTO_FREE char *link = mem_printf("/proc/self/fd/%d", fd);
    AUTO_CLOSE int opened = open(link, flags | O_CLOEXEC);

    return opened < 0 || dup3(opened, fd, O_CLOEXEC) < 0 ? -errno : 0;
}

static int make_readable(int fd, uint64_t lease_inode)
{
    if (!(fcntl(fd, F_GETFL) & O_PATH))
        return 0;

    int rc = lease_inode ? check_leases(lease_inode) : 0;

    return rc ? rc : file_reopen(fd, O_RDONLY | O_NONBLOCK);
}

ssize_t file_call_make(int fd, const struct file_call *call, void *buffer)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = call->resolve};
    ssize_t result = call->operation >= FILE_READ ? make_readable(fd, call->lease_inode) : 0;

    if (result)
        return result;
    switch (call->operation) {
    case FILE_LOOK_UP:
        result = syscall(SYS_openat2, fd, buffer, &how, sizeof(how));
        break;
    case FILE_STAT:
        result = fstat(fd, buffer);
        break;
    case FILE_PING:
        fstatfs(fd, &(struct statfs){0}); /* a refusal is an answer too */
        break;
    case FILE_READ:
        result = pread(fd, buffer, call->size, (off_t)call->offset);
        break;
    case FILE_NEXT_DATA:
        result = lseek(fd, (off_t)call->offset, SEEK_DATA);
        break;
    }
    return result < 0 ? -errno : result;
}

/* One message is a fixed head, the buffer, and perhaps a descriptor. */
struct message {
    struct iovec parts[2];
    int fd;
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static bool send_message(int socket, struct message *message)
{
    union descriptor_space space = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr header = {.msg_iov = message->parts,
                            .msg_iovlen = 2,
                            .msg_control = &space,
                            .msg_controllen = message->fd < 0 ? 0 : sizeof(space)};

    memcpy(CMSG_DATA(&space.header), &message->fd, sizeof(int));
    return sendmsg(socket, &header, MSG_NOSIGNAL) > 0;
}

static int receive_message(int socket, struct message *message, int timeout_ms)
{
    union descriptor_space space;
    struct msghdr header = {.msg_iov = message->parts,
                            .msg_iovlen = 2,
                            .msg_control = &space,
                            .msg_controllen = sizeof(space)};
    int64_t deadline = now_ms() + timeout_ms;
    int ready;

    do
        ready = poll(&(struct pollfd){socket, POLLIN, 0}, 1, (int)MAX(deadline - now_ms(), 0));
    while (ready < 0 && errno == EINTR);
    if (ready <= 0)
        return -ETIMEDOUT;
    if (recvmsg(socket, &header, MSG_CMSG_CLOEXEC) <= 0)
        return -EPIPE;
    if (header.msg_controllen)
        memcpy(&message->fd, CMSG_DATA(&space.header), sizeof(int));
    return 0;
}

struct helper {
    int socket, fd;
    char buffer[FILE_CALL_MAX_BYTES];
};

static int serve(void *argument)
{
    struct helper *helper = argument;
    unsigned low = MIN(helper->socket, helper->fd), high = MAX(helper->socket, helper->fd);
    struct file_call call;
    struct message request = {{{&call, sizeof(call)}, {helper->buffer, FILE_CALL_MAX_BYTES}}, -1};

    prctl(PR_SET_NAME, "nmtbpf-file");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_range(0, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
    while (receive_message(helper->socket, &request, HELPER_IDLE_MS) == 0) {
        ssize_t result = file_call_make(helper->fd, &call, helper->buffer);
        AUTO_CLOSE int found = call.operation == FILE_LOOK_UP ? (int)result : -1;
        size_t size = call.operation == FILE_READ   ? (size_t)MAX(result, 0)
                      : call.operation == FILE_STAT ? call.size
                                                    : 0;

        send_message(helper->socket,
                     &(struct message){{{&result, sizeof(result)}, {helper->buffer, size}}, found});
    }
    return 0;
}

/* The helper borrows this thread's stack and thread-local data, so the thread only waits. */
static void *host_helper(void *argument)
{
    AUTO_FREE struct helper *helper = argument;
    alignas(16) char stack[HELPER_STACK_BYTES];
    pid_t pid = clone(serve, stack + sizeof(stack), HELPER_FLAGS, helper);

    close(helper->fd);
    close(helper->socket);
    if (pid > 0)
        waitpid(pid, NULL, __WALL);
    return NULL;
}

/* Returns the socket to it. If it cannot start, that soon reads as closed. */
static int start_helper(int fd)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -1;

    struct helper *helper = mem_resize(NULL, 1, sizeof(*helper));

    helper->socket = ends[1];
    helper->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (helper->fd < 0 || pthread_create(&thread, &attributes, host_helper, helper)) {
        cleanup_close(&helper->fd);
        close(helper->socket);
        free(helper);
    }
    pthread_attr_destroy(&attributes);
    return ends[0];
}

static int ask(int helper, const struct file_call *call, void *buffer, ssize_t *result)
{
    bool looks_up = call->operation == FILE_LOOK_UP;
    struct message request = {{{(void *)call, sizeof(*call)}, {buffer, looks_up ? call->size : 0}},
                              -1};
    struct message reply = {{{result, sizeof(*result)}, {buffer, call->size}}, -EMFILE};
    int rc = send_message(helper, &request) ? receive_message(helper, &reply, DEADLINE_MS) : -EPIPE;

    if (!rc && looks_up && *result >= 0)
        *result = reply.fd;
    return rc;
}

ssize_t file_call_delegate(int *helper, int fd, const struct file_call *call, void *buffer)
{
    ssize_t result = 0;
    int rc = *helper < 0 ? -EPIPE : ask(*helper, call, buffer, &result);

    /* An idle helper leaves, and on a busy machine a new one may do so before it is asked. */
    for (int tries = 0; rc == -EPIPE && tries < 3; tries++) {
        cleanup_close(helper);
        *helper = start_helper(fd);
        rc = *helper < 0 ? -errno : ask(*helper, call, buffer, &result);
    }
    return rc ? rc : result;
}
