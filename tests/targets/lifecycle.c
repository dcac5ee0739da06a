/* Forks, execs, loses its main thread, and locks itself down. */
#include "puppet.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

extern const struct command commands[];

COMMAND(hold)
{
    for (long i = 0; i < number[0]; i++)
        keep(malloc(number[1]));
    return 0;
}

/* The child frees a block of its parent's, allocates, and waits to be killed. */
COMMAND(fork_child)
{
    void *parents = keep(malloc(500));
    int done[2];
    char byte;

    REQUIRE(pipe(done) == 0);

    pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        free(parents);
        keep(malloc(12345));
        close(done[1]);
        pause();
        _exit(0);
    }
    close(done[1]);
    REQUIRE(read(done[0], &byte, 1) == 0);
    return child;
}

static void *replace_program(void *path)
{
    execl(path, path, (char *)NULL);
    _exit(98);
}

/* The new program gives the answer. */
COMMAND(exec_here)
{
    return (long)replace_program((void *)text);
}

COMMAND(exec_in_thread)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, replace_program, (void *)text) == 0);
    return pthread_join(thread, NULL);
}

static void *serve_after(void *previous)
{
    pthread_join((pthread_t)previous, NULL);
    exit(serve(commands));
}

/* A new thread takes over, and gives the answer once this one has gone. */
COMMAND(leave_thread)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, serve_after, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}

#define ALLOW(call)                                                                                \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                         \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* From now on, any system call that this program does not need kills it. */
COMMAND(lock_down)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read),
        ALLOW(write),
        ALLOW(brk),
        ALLOW(mmap),
        ALLOW(munmap),
        ALLOW(getrandom),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof(code) / sizeof(*code), code};

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static volatile sig_atomic_t window_changes;

static void count_window_change(int signal)
{
    (void)signal;
    window_changes++;
}

/* Keeps the loader, the allocator and the kernel busy, each of which nmtbpf has a hand in. Answers
 * with the number of SIGWINCH that it got. */
COMMAND(churn)
{
    signal(SIGWINCH, count_window_change);
    for (long i = 0; i < number[0]; i++) {
        void *library = dlopen("libz.so.1", RTLD_NOW);

        REQUIRE(library && dlclose(library) == 0);
        for (int block = 0; block < 200; block++)
            free(keep(malloc(block * 1000)));

        pid_t child = fork();

        if (child == 0)
            _exit(keep(malloc(1)) == NULL);

        int status;

        REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    }
    return window_changes;
}

COMMAND(quit)
{
    exit((int)number[0]);
}

const struct command commands[] = {{"hold", hold},
                                   {"fork", fork_child},
                                   {"exec", exec_here},
                                   {"exec_in_thread", exec_in_thread},
                                   {"leave_thread", leave_thread},
                                   {"lock_down", lock_down},
                                   {"churn", churn},
                                   {"quit", quit},
                                   {0}};

int main(void)
{
    return serve(commands);
}
