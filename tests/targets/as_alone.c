/* Correct programs that notice a tracer. The argument names one; each prints OK if it has not. */
#include "puppet.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PAGE 4096L

extern char _init[], etext[];

static NOINLINE void *hold(size_t bytes)
{
    return keep(malloc(bytes));
}

/* No handler is set, so this wait can end in nothing but the pipe's closing. */
static void *wait_for_close(void *fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);

    REQUIRE(epoll_ctl(set, EPOLL_CTL_ADD, *(int *)fd, &event) == 0);
    REQUIRE(epoll_wait(set, &event, 1, 60000) == 1);
    return NULL;
}

/* Starts a child that sends this process ignored signals, and then closes the pipe. */
static int be_signalled(int times)
{
    pid_t parent = getpid();
    int ends[2];

    signal(SIGHUP, SIG_IGN);
    REQUIRE(pipe(ends) == 0);
    if (fork() == 0) {
        for (int i = 0; i < times; i++) {
            kill(parent, i % 2 ? SIGHUP : SIGCHLD);
            usleep(500);
        }
        _exit(0);
    }
    close(ends[1]);
    return ends[0];
}

static void ignore_signals(void)
{
    int fd = be_signalled(200);

    wait_for_close(&fd);
    wait(NULL);
}

#ifndef STATIC
static atomic_bool closed;

static void *wait_and_say_so(void *fd)
{
    wait_for_close(fd);
    closed = true;
    return NULL;
}

/* The thread starts first: pthread_create blocks all signals for a moment, which has the same
 * effect as a tracer. */
static void ignore_signals_while_loading(void)
{
    int ends[2], signalled;
    pthread_t waiter;

    REQUIRE(pipe(ends) == 0 && pthread_create(&waiter, NULL, wait_and_say_so, ends) == 0);
    signalled = be_signalled(600);
    close(ends[1]);
    while (!closed) {
        void *library = dlopen("libz.so.1", RTLD_NOW);

        REQUIRE(library && dlclose(library) == 0);
    }
    pthread_join(waiter, NULL);
    close(signalled);
    wait(NULL);
}
#endif

static void nothing(void)
{
}

static void look_for_tracer(void)
{
    char status[4096] = {0};
    FILE *file = fopen("/proc/self/status", "r");

    REQUIRE(file && fread(status, 1, sizeof(status) - 1, file) && fclose(file) == 0);
    REQUIRE(strstr(status, "\nTracerPid:\t0\n"));
}

/* After a call that fails, nothing may be left waiting for it to succeed. */
static void fail_to_exec(void)
{
    execl("/nonexistent", "x", (char *)NULL);
    look_for_tracer();
}

static void fork_without_libc(void)
{
    char byte;

    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        REQUIRE(read(STDIN_FILENO, &byte, 1) == 1);
        _exit(0);
    }
    wait(NULL);
}

#ifdef STATIC
/* Moves all code to anonymous memory, as is done to get it into huge pages. */
static void move_code(void)
{
    char *code = (char *)((long)_init & -PAGE);
    size_t size = (etext - code + PAGE - 1) & -PAGE;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(read(STDIN_FILENO, copy, 1) == 1);
    memcpy(copy, code, size);
    REQUIRE(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
    REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
    for (int i = 0; i < 100; i++)
        free(keep(realloc(keep(calloc(i, 10000)), 1 << 20)));
}
#endif

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } programs[] = {
        {"nothing", nothing},
        {"ignore_signals", ignore_signals},
        {"look_for_tracer", look_for_tracer},
        {"fail_to_exec", fail_to_exec},
        {"fork_without_libc", fork_without_libc},
#ifdef STATIC
        {"move_code", move_code},
#else
        {"ignore_signals_while_loading", ignore_signals_while_loading},
#endif
    };

    void *block = hold(1000);

    for (size_t i = 0; argc == 2 && i < sizeof(programs) / sizeof(*programs); i++) {
        if (strcmp(argv[1], programs[i].name) == 0) {
            programs[i].run();
            free(block);
            hold(77);
            return write(STDOUT_FILENO, "OK\n", 3) != 3;
        }
    }
    return 2;
}
