/* Reads the clock while a timer's handler allocates, so stacks pass through any instruction of the
 * vDSO, of the C library's wrapper and of the PLT. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static void *volatile kept;
static volatile sig_atomic_t ticks;

static void tick(int number)
{
    kept = malloc(number);
    ticks++;
}

int main(void)
{
    struct timespec now;

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
    while (ticks < 500) {
        sig_atomic_t seen = ticks;

        /* One at a time, or a slow machine would do nothing but handle them. */
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL);
        while (ticks == seen)
            clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return 0;
}
