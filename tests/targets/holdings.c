/* Holds memory in files, threads, sockets, page tables and pages that the kernel can drop. */
#include "puppet.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define PAGE 4096
#define HUGE_PAGE (2L << 20)

static char variables[32 << 20];
static char payload[1 << 16];

/* What follows the first `words` of a line. */
static const char *after(const char *text, int words)
{
    while (words--)
        text = strchr(text, ' ') + 1;
    return text;
}

static inline __attribute__((always_inline)) char *map_anonymous(long bytes)
{
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    REQUIRE(start != MAP_FAILED);
    return start;
}

static void read_pages(const volatile char *start, long bytes)
{
    for (long at = 0; at < bytes; at += PAGE)
        (void)start[at];
}

/* BYTES CHANGED_BYTES LOCK PATH: maps it privately, reads it all and changes its start. */
COMMAND(file)
{
    int fd = open(after(text, 3), O_RDONLY);
    char *start =
        mmap(NULL, number[0], PROT_READ | (number[1] ? PROT_WRITE : 0), MAP_PRIVATE, fd, 0);

    REQUIRE(start != MAP_FAILED && !close(fd));
    read_pages(start, number[0]);
    memset(start, 1, number[1]);
    REQUIRE(!number[2] || !mlock(start, number[0]));
    return (long)start;
}

/* ADDRESS BYTES: a host may drop clean pages at any time. */
COMMAND(read_again)
{
    read_pages((char *)number[0], number[1]);
    return 0;
}

/* BYTES */
COMMAND(bss)
{
    memset(keep(variables), 1, number[0]);
    return 0;
}

static __attribute__((noipa)) char *map_kept(long bytes)
{
    return keep(map_anonymous(bytes));
}

static __attribute__((noipa)) char *map_given_up(long bytes)
{
    return keep(map_anonymous(bytes));
}

/* KEPT_BYTES FREED_BYTES: side by side, so that the kernel makes one mapping of them. */
COMMAND(lazy)
{
    char *kept = map_kept(number[0]), *freed = map_given_up(number[1]);

    memset(kept, 1, number[0]);
    memset(freed, 1, number[1]);
    REQUIRE(!madvise(freed, number[1], MADV_FREE));
    return 0;
}

/* A child that shares every page, until its parent dies. */
COMMAND(share)
{
    pid_t child = fork();

    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    return child;
}

struct errand {
    long bytes, tid;
    const char *name;
    sem_t started;
};

static void *use_stack(void *argument)
{
    struct errand *errand = argument;
    char used[errand->bytes + 1];

    memset(keep(used), 1, sizeof(used));
    prctl(PR_SET_NAME, errand->name);
    errand->tid = syscall(SYS_gettid);
    sem_post(&errand->started);
    for (;;)
        pause();
    return NULL;
}

/* COUNT STACK_BYTES GUARD_BYTES NAME. Answers with the last one's id. */
COMMAND(threads)
{
    static struct errand errand;
    pthread_attr_t attributes;

    errand = (struct errand){.bytes = number[1], .name = after(text, 3)};
    sem_init(&errand.started, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, number[1] + (128 << 10));
    pthread_attr_setguardsize(&attributes, number[2]);
    for (long i = 0; i < number[0]; i++) {
        REQUIRE(!pthread_create(&(pthread_t){0}, &attributes, use_stack, &errand));
        sem_wait(&errand.started);
    }
    return errand.tid;
}

/* COUNT BYTES MAPPED_BYTES CLOSE NAME: memfds, or with a name that starts with a slash, files that
 * are unlinked. Answers with the last descriptor. */
COMMAND(hold)
{
    const char *name = after(text, 4);
    int fd = -1;

    for (long i = 0; i < number[0]; i++) {
        fd = *name == '/' ? open(name, O_RDWR | O_CREAT, 0600) : memfd_create(name, 0);
        REQUIRE(fd >= 0 && (*name != '/' || !unlink(name)));
        for (long left = number[1]; left > 0; left -= sizeof(payload))
            REQUIRE(write(fd, payload,
                          left < (long)sizeof(payload) ? left : (long)sizeof(payload)) > 0);
        if (number[2]) {
            char *start = mmap(NULL, number[2], PROT_READ, MAP_SHARED, fd, 0);

            REQUIRE(start != MAP_FAILED);
            read_pages(start, number[2]);
        }
        REQUIRE(!number[3] || !close(fd));
    }
    return fd;
}

COMMAND(duplicate)
{
    return dup((int)number[0]);
}

static void fill(int fd)
{
    while (send(fd, payload, sizeof(payload), MSG_DONTWAIT) > 0)
        continue;
}

/* COUNT: connections to itself over loopback, whose receivers never read. */
COMMAND(tcp)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(!bind(listener, (void *)&address, length) && !listen(listener, 8));
    REQUIRE(!getsockname(listener, (void *)&address, &length));
    for (long i = 0; i < number[0]; i++) {
        REQUIRE(!connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length));
        fill(accept(listener, NULL, NULL));
    }
    return close(listener);
}

/* COUNT FILL */
COMMAND(pairs)
{
    for (long i = 0; i < number[0]; i++) {
        int ends[2];

        REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        if (number[1])
            fill(ends[0]);
    }
    return 0;
}

/* Its sockets stay in the network namespace that it leaves. */
COMMAND(move_away)
{
    return unshare(CLONE_NEWNET);
}

/* COUNT: leaves that many page tables, and no page. */
COMMAND(tables)
{
    char *start = map_anonymous(number[0] * HUGE_PAGE);

    madvise(start, number[0] * HUGE_PAGE, MADV_NOHUGEPAGE);
    for (long i = 0; i < number[0]; i++) {
        start[i * HUGE_PAGE] = 1;
        REQUIRE(!madvise(start + i * HUGE_PAGE, PAGE, MADV_DONTNEED));
    }
    return 0;
}

/* COUNT USED_BYTES STRIDE: uses the start of one huge page in every STRIDE. */
COMMAND(huge)
{
    long bytes = (number[0] * number[2] + 1) * HUGE_PAGE;
    char *start = map_anonymous(bytes);

    REQUIRE(!madvise(start, bytes, MADV_HUGEPAGE));
    start += -(long)start & (HUGE_PAGE - 1);
    for (long i = 0; i < number[0]; i++)
        memset(start + i * number[2] * HUGE_PAGE, 1, number[1]);
    return 0;
}

/* COUNT: mappings that the kernel cannot merge, each with a page in use. */
COMMAND(map)
{
    for (long i = 0; i < number[0]; i++) {
        char *start = map_anonymous(4L * PAGE);

        *start = 1;
        REQUIRE(i % 2 || !mprotect(start, 4L * PAGE, PROT_READ));
    }
    return 0;
}

int main(void)
{
    static const struct command commands[] = {{"file", file},
                                              {"read_again", read_again},
                                              {"bss", bss},
                                              {"lazy", lazy},
                                              {"share", share},
                                              {"threads", threads},
                                              {"hold", hold},
                                              {"duplicate", duplicate},
                                              {"tcp", tcp},
                                              {"pairs", pairs},
                                              {"move_away", move_away},
                                              {"tables", tables},
                                              {"huge", huge},
                                              {"map", map},
                                              {0}};
    struct rlimit files;

    REQUIRE(!getrlimit(RLIMIT_NOFILE, &files));
    files.rlim_cur = files.rlim_max;
    REQUIRE(!setrlimit(RLIMIT_NOFILE, &files));
    return serve(commands);
}
