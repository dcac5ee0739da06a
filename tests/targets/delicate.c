/* Memory that looking at it could change. */
#include "puppet.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define FEATURE_WP_UNPOPULATED (1 << 13) /* from Linux 6.4 */
#define PAGEMAP_SCAN_REQUEST 0xc0606610

static int faults;

static char *reserve(size_t size)
{
    char *area = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    REQUIRE(area != MAP_FAILED && madvise(area, size, MADV_NOHUGEPAGE) == 0);
    return area;
}

/* Fills so many blocks, and as much plain memory. Answers with a child that shares them. */
COMMAND(share)
{
    for (long i = 0; i < number[0]; i++)
        keep(memset(keep(malloc(1000)), 1, 1000));
    keep(memset(reserve(number[0] * 1000), 1, number[0] * 1000));

    int started[2];

    REQUIRE(pipe(started) == 0);

    pid_t child = fork();

    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(started[1]);
        for (;;)
            pause();
    }
    close(started[1]);
    REQUIRE(read(started[0], &(char){0}, 1) == 0);
    return child;
}

/* Registers untouched memory with a userfaultfd, in the given mode. */
COMMAND(watch)
{
    struct uffdio_range range = {(uintptr_t)reserve(64 << 20), 64 << 20};
    struct uffdio_api api = {.api = UFFD_API};
    int protects = number[0] & UFFDIO_REGISTER_MODE_WP;

    keep(malloc(9));
    REQUIRE(ioctl((int)syscall(SYS_userfaultfd, 0), UFFDIO_API, &api) == 0);
    api.features &= protects ? FEATURE_WP_UNPOPULATED : 0;
    faults = (int)syscall(SYS_userfaultfd, O_NONBLOCK);
    REQUIRE(ioctl(faults, UFFDIO_API, &api) == 0);
    REQUIRE(ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){range, .mode = number[0]}) ==
            0);
    REQUIRE(!protects ||
            ioctl(faults, UFFDIO_WRITEPROTECT,
                  &(struct uffdio_writeprotect){range, UFFDIO_WRITEPROTECT_MODE_WP}) == 0);
    return 0;
}

COMMAND(waiting)
{
    return poll(&(struct pollfd){faults, .events = POLLIN}, 1, 0);
}

/* Reserves so many bytes, and touches so many pages at the start, the middle and the end. */
static inline __attribute__((always_inline)) long touch_reservation(const long *number)
{
    char *area = reserve(number[0]);
    long page = getpagesize();

    memset(area, 1, number[1] * page);
    memset(area + number[0] / 2, 1, number[2] * page);
    memset(area + number[0] - number[3] * page, 1, number[3] * page);
    return (long)keep(area);
}

COMMAND(first_reservation)
{
    return touch_reservation(number);
}

COMMAND(second_reservation)
{
    return touch_reservation(number) + 1;
}

/* Runs a command as on a kernel from before PAGEMAP_SCAN. */
static int run_without_scan(char **command)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PAGEMAP_SCAN_REQUEST, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){sizeof(steps) / sizeof(*steps), steps}) == 0);
    return execv(command[0], command);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"share", share},
        {"watch", watch},
        {"waiting", waiting},
        {"first_reservation", first_reservation},
        {"second_reservation", second_reservation},
        {0},
    };

    return argc > 1 ? run_without_scan(argv + 1) : serve(commands);
}
