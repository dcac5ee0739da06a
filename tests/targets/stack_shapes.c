/* Leaves one block, of a size of its own, at the end of each kind of stack. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define FRAME __attribute__((noinline))

static void *volatile kept;
static volatile size_t some_bytes = 200;
static char other_stack[1 << 16];

/* Keeps the call before it from becoming a jump. */
static inline void stay(void)
{
    kept = NULL;
}

FRAME void allocate(size_t size)
{
    kept = malloc(size);
}

FRAME void realigned(void)
{
    _Alignas(128) char aligned[128];

    kept = aligned;
    kept = alloca(some_bytes);
    allocate(1001);
    stay();
}

FRAME void large_frame(void)
{
    char large[300000];

    kept = large;
    allocate(1002);
    stay();
}

FRAME void handler(int number)
{
    allocate(number == SIGUSR1 ? 1003 : 1004);
    stay();
}

FRAME void interrupted(void)
{
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    raise(SIGUSR2);
    stay();
}

FRAME int compare(const void *left, const void *right)
{
    allocate(1005);
    return *(const int *)left - *(const int *)right;
}

FRAME void through_library(void)
{
    int numbers[] = {2, 1};
    char *text;

    qsort(numbers, 2, sizeof(*numbers), compare);
    if (asprintf(&text, "%1005d", numbers[0]) > 0)
        kept = strdup(text + 6);
    stay();
}

FRAME void *thread_body(void *argument)
{
    allocate(1007);
    return argument;
}

#ifdef __GLIBC__
FRAME void fibre_start(void)
{
    allocate(1008);
    stay();
}

static void run_fibre(void)
{
    ucontext_t home, fibre;

    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    fibre.uc_link = &home;
    makecontext(&fibre, fibre_start, 0);
    swapcontext(&home, &fibre);
}
#endif

FRAME __attribute__((noreturn)) void finish(void)
{
    allocate(1009);
    exit(0);
}

/* Its return address lies past its end. */
FRAME void ends_in_a_call(void)
{
    finish();
}

int main(void)
{
    pthread_t thread;

    realigned();
    large_frame();
    interrupted();
    through_library();
    pthread_create(&thread, NULL, thread_body, NULL);
    pthread_join(thread, NULL);
#ifdef __GLIBC__
    run_fibre();
#endif
    ends_in_a_call();
}
