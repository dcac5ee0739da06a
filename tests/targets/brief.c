/* Does what its arguments say, and exits. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define BALLAST_BYTES (40 << 20)

static void *volatile kept;

static void on_alarm(int signal)
{
    (void)signal;
    getppid();
}

/* Each signal is due about when its thread is at a gate. */
static void run_amid_signals(void)
{
    static const struct itimerval soon = {.it_value.tv_usec = 100};

    signal(SIGALRM, on_alarm);
    for (int i = 0; i < 8; i++) {
        setitimer(ITIMER_REAL, &soon, NULL);
        if (vfork() == 0) { // NOLINT(*vfork)
            execl("/bin/true", "true", (char *)NULL);
            _exit(1);
        }
        wait(NULL);
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        for (int count = 0; strcmp(argv[i], "blocks") == 0 && count < 3000; count++)
            kept = memset(malloc(89), 1, 89);
        if (strcmp(argv[i], "signals") == 0)
            run_amid_signals();
        if (strcmp(argv[i], "refused") == 0)
            kept = malloc((size_t)1 << 60);
        if (strcmp(argv[i], "ballast") == 0)
            kept = mmap(NULL, BALLAST_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    }
    return 0;
}
