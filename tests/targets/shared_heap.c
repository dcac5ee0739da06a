/* A child process that runs in its parent's memory, and allocates 10 MB from the same heap.
 * With an argument, the parent waits for it as for a vfork. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static void *volatile blocks[1000];
static char stack[1 << 18] __attribute__((aligned(16)));

static int allocate(void *unused)
{
    (void)unused;
    for (int i = 0; i < 1000; i++)
        blocks[i] = memset(malloc(10000), 1, 10000);
    return 0;
}

int main(int argc, char **argv)
{
    int flags = CLONE_VM | SIGCHLD | (argc > 1 ? CLONE_VFORK : 0);

    (void)argv;
    return waitpid(clone(allocate, stack + sizeof(stack), flags, NULL), NULL, 0) < 0;
}
