/* Calls that do not nest: a timer's signal interrupts malloc and mmap, and its handler makes calls
 * of its own, switches fibres, or jumps away. Each command answers with how many rounds it made. */
#include "puppet.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#define STACK_BYTES (256 * 1024)
#define TICK_US 300

static _Alignas(4096) char stacks[3][STACK_BYTES];
static volatile long ticks, ticks_wanted, rounds;

/* No allocator may be entered twice by one thread, so this one is, under tcmalloc's names. Like a
 * real one, it calls itself and maps memory. It never reuses any. */
__attribute__((noipa)) void *tc_malloc(size_t size)
{
    static char arena[1 << 26];
    static size_t used;

    for (int i = 0; i < 2000; i++)
        keep(NULL);
    return arena + __atomic_add_fetch(&used, (size + 15) & ~15UL, __ATOMIC_RELAXED) % sizeof(arena);
}

__attribute__((noipa)) void tc_free(void *block)
{
    if (block)
        keep(block);
}

static inline void *map_page(void)
{
    void *page =
        mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(page != MAP_FAILED);
    return page;
}

__attribute__((noipa)) void *tc_realloc(void *old, size_t size)
{
    void *block = tc_malloc(size + 8);

    munmap(map_page(), getpagesize());
    tc_free(old);
    return keep(block);
}

static void mask_timer(int how)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGALRM);
    pthread_sigmask(how, &set, NULL);
}

static void start_timer(void (*handler)(int), long count)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESTART};

    ticks = rounds = 0;
    ticks_wanted = count;
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, TICK_US}, {0, TICK_US}}, NULL);
}

static long stop_timer(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return rounds;
}

static NOINLINE void one_round(void)
{
    tc_free(tc_realloc(tc_malloc(100), 200));
    munmap(map_page(), getpagesize());
    __atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED);
}

static NOINLINE void on_timer(int signal)
{
    if (ticks == ticks_wanted)
        return;
    ticks++;
    *(char *)map_page() = (char)signal;
    keep(tc_malloc(7));
}

static NOINLINE void round_in_libc(void)
{
    free(keep(malloc(50)));
    rounds++;
}

static struct {
    char *alternate_stack;
    void (*round)(void);
} job;

static void *work_under_handler(void *unused)
{
    if (job.alternate_stack)
        sigaltstack(&(stack_t){.ss_sp = job.alternate_stack, .ss_size = STACK_BYTES}, NULL);
    mask_timer(SIG_UNBLOCK);
    while (ticks < ticks_wanted)
        job.round();
    return unused;
}

static pthread_t start_thread(void *(*work)(void *), char *stack)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    if (stack)
        pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    REQUIRE(pthread_create(&thread, &attributes, work, NULL) == 0);
    return thread;
}

/* handle TICKS WHERE IN_LIBC: the handler's stack is below (-1) or above (1) the thread's, or the
 * same (0). */
COMMAND(handle)
{
    job.alternate_stack = number[1] ? stacks[1 + number[1]] : NULL;
    job.round = number[2] ? round_in_libc : one_round;
    start_timer(on_timer, number[0]);
    pthread_join(start_thread(work_under_handler, stacks[1]), NULL);
    return stop_timer();
}

/* Three fibres take turns, on one thread or on two. */
#define FIBRES 3

static struct fibre {
    ucontext_t context;
    ucontext_t *volatile scheduler;
    bool done;
} fibres[FIBRES];
static struct fibre *volatile running;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_over = PTHREAD_COND_INITIALIZER;
static long turns, threads, threads_started, fibres_done;

static void preempt(int signal)
{
    struct fibre *self = running;

    (void)signal;
    ticks++;
    swapcontext(&self->context, self->scheduler);
}

static void run_fibre(void)
{
    mask_timer(SIG_UNBLOCK);
    while (ticks < ticks_wanted)
        one_round();
    mask_timer(SIG_BLOCK);
    running->done = true;
    fibres_done++;
    setcontext(running->scheduler);
}

static void *schedule(void *unused)
{
    ucontext_t here;

    pthread_mutex_lock(&turn);
    for (long self = threads_started++; fibres_done < FIBRES;) {
        if (turns % threads != self) {
            pthread_cond_wait(&turn_over, &turn);
            continue;
        }
        running = &fibres[turns++ % FIBRES];
        running->scheduler = &here;
        if (!running->done)
            swapcontext(&here, &running->context);
        pthread_cond_broadcast(&turn_over);
    }
    pthread_mutex_unlock(&turn);
    return unused;
}

/* switch_fibres TICKS THREADS: with two threads, every turn of a fibre is on the other one. */
COMMAND(switch_fibres)
{
    pthread_t workers[2];

    for (int i = 0; i < FIBRES; i++) {
        getcontext(&fibres[i].context);
        fibres[i].context.uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = STACK_BYTES};
        makecontext(&fibres[i].context, run_fibre, 0);
    }
    threads = number[1];
    start_timer(preempt, number[0]);
    for (long i = 0; i < threads; i++)
        workers[i] = start_thread(schedule, NULL);
    for (long i = 0; i < threads; i++)
        pthread_join(workers[i], NULL);
    return stop_timer();
}

static sigjmp_buf way_out;

static void jump_away(int signal)
{
    siglongjmp(way_out, signal);
}

/* With a size of 0, it takes a signal half way. */
__attribute__((noipa)) void *tc_calloc(size_t count, size_t size)
{
    if (!size)
        raise(SIGUSR1);
    return keep(tc_malloc(count * size));
}

static NOINLINE void allocate_or_jump(size_t size)
{
    if (!sigsetjmp(way_out, true))
        keep(tc_calloc(1, size));
}

/* jump_out COUNT SAME: leaves that many calls, each followed by one from the same place or not. */
COMMAND(jump_out)
{
    signal(SIGUSR1, jump_away);
    for (long i = 0; i < number[0]; i++) {
        allocate_or_jump(0);
        if (number[1])
            allocate_or_jump(30);
        else
            keep(tc_malloc(30));
    }
    return number[0];
}

/* It leaves through a pointer, for code that no search can find. */
static void *unseen(size_t size)
{
    return size ? stacks[0] : NULL;
}

static void *(*volatile next_allocator)(size_t);

__attribute__((noipa)) void *tc_valloc(size_t size)
{
    return next_allocator(size);
}

/* escape COUNT PROBED: whether the pointer leads to a function that has probes of its own. */
COMMAND(escape)
{
    next_allocator = number[1] ? tc_malloc : unseen;
    for (long i = 0; i < number[0]; i++)
        keep(tc_valloc(40));
    return number[0];
}

int main(void)
{
    static const struct command commands[] = {
        {"handle", handle},
        {"switch_fibres", switch_fibres},
        {"jump_out", jump_out},
        {"escape", escape},
        {0},
    };

    mask_timer(SIG_BLOCK);
    return serve(commands);
}
