/* Processes for `top` to list. Each says its pid once it is what it was asked to be.
 *
 *   hold MB | leak MB_A_SECOND | saw MB SECONDS | cache FILE MB_A_SECOND
 *   headless MB            its main thread exits
 *   zombie                 it has a child that it does not reap, and says that one's pid
 *   named NAME             which the kernel then calls it
 *   crowd COUNT BUSY       so many children, of which BUSY change their size all the time */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define MIB (1 << 20)
#define STEP (64 << 10)
#define MOST (400 * MIB)

static char *area;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void say(pid_t pid)
{
    printf("%d\n", pid);
    fflush(stdout);
}

static void *rest(void *unused)
{
    for (;;)
        pause();
    return unused;
}

/* By the clock, so that the rate holds on a loaded host. With `fd` it writes a file instead. */
static void grow(double rate, size_t most, int fd)
{
    double began = now();

    for (size_t size = 0; size < most; usleep(20000)) {
        for (; size < most && (double)size < (now() - began) * rate; size += STEP) {
            if (fd >= 0 ? write(fd, area, STEP) < 0
                        : mmap(NULL, STEP, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
                return;
        }
    }
}

static void saw(size_t size, double seconds)
{
    for (int tooth = 0;; tooth++) {
        double began = now();

        for (size_t at = 0; at < size; at += STEP) {
            while (tooth && (double)at > (now() - began) / seconds * (double)size)
                usleep(20000);
            memset(area + at, 1, STEP);
        }
        madvise(area, size, MADV_DONTNEED);
        if (!tooth)
            say(getpid());
    }
}

static void crowd(int count, int busy)
{
    for (int i = 0; i < count; i++) {
        if (fork())
            continue;
        if (i >= busy)
            rest(NULL);
        for (size_t pages = 1;; pages = pages % 500 + 61) {
            madvise(area, 4 * MIB, MADV_DONTNEED);
            memset(area, 1, pages * 4096);
            usleep(900000);
        }
    }
}

int main(int argc, char **argv)
{
    const char *kind = argv[1];
    double first = argc > 2 ? atof(argv[2]) : 0, second = argc > 3 ? atof(argv[3]) : 0;

    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    area = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(kind, "hold") || !strcmp(kind, "headless"))
        memset(area, 1, (size_t)first * MIB);
    if (!strcmp(kind, "named"))
        prctl(PR_SET_NAME, argv[2]);
    if (!strcmp(kind, "saw"))
        saw((size_t)first * MIB, second);
    if (!strcmp(kind, "crowd"))
        crowd((int)first, (int)second);

    pid_t pid = strcmp(kind, "zombie") ? getpid() : fork();

    if (!pid)
        return 0;
    say(pid);
    if (!strcmp(kind, "leak"))
        grow(first * MIB, MOST, -1);
    if (!strcmp(kind, "cache"))
        grow(second * MIB, MOST, open(argv[2], O_WRONLY | O_CREAT, 0600));
    if (!strcmp(kind, "headless")) {
        pthread_create(&(pthread_t){0}, NULL, rest, NULL);
        pthread_exit(NULL);
    }
    rest(NULL);
}
