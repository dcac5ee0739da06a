/* twin SEED PLUGIN CGROUP_PROCS: an awkward but correct program. For each byte of its input it
 * performs one act, dealt from a shuffled deck, and prints a line; at the end of its input it
 * exits. Built as C++ it also throws.
 *
 * Its output, its exit status and the pages that it dirties follow from the seed and the number of
 * acts alone. So only one thread allocates at a time, stacks are touched in advance, and whatever a
 * timer decides leaves no memory behind. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __cplusplus
#include <stdexcept>
#include <string>
#include <vector>
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition))

#define STACK_BYTES (256 << 10)
#define SHARED_BLOCKS 8192
#define SHARED_BLOCK_BYTES 1000
#define HELD_BLOCKS 256
#define SMALL_BYTES 2000
#define MAX_SLEEPERS 4
#define TICK_US 100
#define MIN_TICKS 8
/* Far from where the kernel and the allocators map, so that a timer moves nothing of theirs. */
#define SCRATCH_ADDRESS (1ULL << 37)
#define SCRATCH_BYTES (64 << 10)

enum scratch_user {
    BY_PROGRAM,
    BY_HANDLER,
    SCRATCH_USERS
};

static struct {
    uint64_t random;
    const char *program, *plugin;
    unsigned char *shared[SHARED_BLOCKS], *held[HELD_BLOCKS];
    char *low_stack, *high_stack;
    pthread_barrier_t sleeper_started;
    pid_t sleepers[MAX_SLEEPERS];
    size_t sleeper_count;
    volatile sig_atomic_t ticks;
    int interruptions; /* of calls that nothing should interrupt */
    sigjmp_buf escape;
    ucontext_t fibres[2];
} twin;

static void give_up(const char *what)
{
    dprintf(STDOUT_FILENO, "failed: %s (%s)\n", what, strerror(errno));
    _exit(100);
}

static uint64_t below(uint64_t limit)
{
    twin.random = twin.random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (twin.random >> 33) % limit;
}

static void note_interruption(void)
{
    CHECK(errno == EINTR);
    __atomic_add_fetch(&twin.interruptions, 1, __ATOMIC_SEQ_CST);
}

/* Until the other end is closed. No handler runs meanwhile, so EINTR is somebody else's doing. */
static void wait_for_hangup(int fd)
{
    struct epoll_event event = {EPOLLIN, {0}};
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
    while (epoll_wait(epoll, &event, 1, -1) < 0)
        note_interruption();
    close(epoll);
}

static uint64_t status_of(pid_t child)
{
    int status;

    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static uint64_t churn(void)
{
    uint64_t sum = 0;

    for (uint64_t left = 200 + below(400); left; left--) {
        size_t size = 1 + below(600);
        volatile unsigned char *block = (unsigned char *)malloc(size);

        CHECK(block);
        block[size - 1] = left;
        sum += block[size - 1];
        free((void *)block);
    }
    return sum;
}

static char *scratch_of(int user)
{
    return (char *)SCRATCH_ADDRESS + user * SCRATCH_BYTES;
}

static void map_scratch(enum scratch_user user)
{
    char *at = scratch_of(user);

    CHECK(mmap(at, SCRATCH_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == at);
    CHECK(mprotect(at, SCRATCH_BYTES, PROT_READ | PROT_WRITE) == 0);
    *(volatile char *)at = 1;
    CHECK(munmap(at, SCRATCH_BYTES) == 0);
}

/* Timers */

static void mask_ticks(int how)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGALRM);
    pthread_sigmask(how, &set, NULL);
}

/* Each tick asks for the next, so that a slow handler cannot starve the program. */
static void next_tick(void)
{
    struct itimerval once = {{0, 0}, {0, TICK_US}};

    twin.ticks = twin.ticks + 1;
    setitimer(ITIMER_REAL, &once, NULL);
}

static void start_ticks(void (*handler)(int), int flags)
{
    struct sigaction action;

    memset(&action, 0, sizeof(action));
    action.sa_handler = handler;
    action.sa_flags = flags;
    CHECK(sigaction(SIGALRM, &action, NULL) == 0);
    twin.ticks = 0;
    next_tick();
    mask_ticks(SIG_UNBLOCK);
}

static void map_until_enough_ticks(void)
{
    struct itimerval never = {{0, 0}, {0, 0}};

    while (twin.ticks < MIN_TICKS)
        map_scratch(BY_PROGRAM);
    mask_ticks(SIG_BLOCK);
    setitimer(ITIMER_REAL, &never, NULL);
    signal(SIGALRM, SIG_IGN); /* drops one that is pending */
    munmap(scratch_of(0), SCRATCH_USERS * SCRATCH_BYTES);
}

static char *touched_stacks(size_t count)
{
    void *stacks =
        mmap(NULL, count * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(stacks != MAP_FAILED);
    return (char *)memset(stacks, 0, count * STACK_BYTES);
}

static pthread_t start_thread(void *(*run)(void *), void *argument, char *stack)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstack(&attributes, stack, STACK_BYTES) == 0);
    CHECK(pthread_create(&thread, &attributes, run, argument) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

/* Acts */

static void map_on_tick(int signal_number)
{
    (void)signal_number;
    map_scratch(BY_HANDLER);
    next_tick();
}

static void *churn_below_alternate_stack(void *sum)
{
    stack_t stack = {twin.high_stack, 0, STACK_BYTES};

    CHECK(sigaltstack(&stack, NULL) == 0);
    start_ticks(map_on_tick, SA_ONSTACK);
    *(uint64_t *)sum = churn();
    map_until_enough_ticks();
    return NULL;
}

static uint64_t alternate_stack(void)
{
    uint64_t sum;

    pthread_join(start_thread(churn_below_alternate_stack, &sum, twin.low_stack), NULL);
    return sum;
}

static void escape_on_tick(int signal_number)
{
    next_tick();
    siglongjmp(twin.escape, signal_number);
}

/* Leaves the mapping calls from the middle. The mask is restored only once the stack has been. */
static uint64_t long_jump(void)
{
    if (sigsetjmp(twin.escape, 0))
        mask_ticks(SIG_UNBLOCK);
    else
        start_ticks(escape_on_tick, 0);
    map_until_enough_ticks();
    return churn();
}

#ifdef __GLIBC__ /* musl has no contexts */
static void switch_on_tick(int signal_number)
{
    int running = (twin.ticks + 1) % 2;

    (void)signal_number;
    next_tick();
    swapcontext(&twin.fibres[running], &twin.fibres[!running]);
}

static void map_for_ever(void)
{
    for (mask_ticks(SIG_UNBLOCK);;)
        map_scratch(BY_HANDLER);
}

/* One fibre is preempted inside malloc, and the other inside mmap, where it is left at the end. */
static uint64_t fibres(void)
{
    getcontext(&twin.fibres[1]);
    twin.fibres[1].uc_stack.ss_sp = twin.high_stack;
    twin.fibres[1].uc_stack.ss_size = STACK_BYTES;
    makecontext(&twin.fibres[1], map_for_ever, 0);
    start_ticks(switch_on_tick, 0);

    uint64_t sum = churn();

    map_until_enough_ticks();
    return sum;
}
#endif

#ifdef __cplusplus
static void allocate_and_throw(void)
{
    std::vector<std::string> unwound(1 + below(8), std::string(40 + below(200), 'x'));

#ifndef NEW_CANNOT_THROW
    if (below(2))
        twin.held[0] = (unsigned char *)operator new(SIZE_MAX / 4);
#endif
    throw std::runtime_error(unwound[0]);
}

static uint64_t exceptions(void)
{
    uint64_t sum = 0;

    for (int i = 0; i < 8; i++) {
        try {
            allocate_and_throw();
        } catch (const std::exception &caught) {
            sum += strlen(caught.what());
        }
    }
    return sum;
}
#endif

/* The C library blocks every signal for a moment as it forks, and one that is blocked is not
 * ignored. So a child does nothing until this side of `go` is closed. */
static uint64_t release_child(pid_t child, const int go[2], const int alive[2])
{
    CHECK(child > 0);
    close(alive[1]);
    close(go[0]);
    close(go[1]);
    wait_for_hangup(alive[0]);
    close(alive[0]);
    return status_of(child);
}

static uint64_t run_forked(uint64_t (*run)(void))
{
    int go[2], alive[2];

    CHECK(pipe(go) == 0 && pipe(alive) == 0);

    pid_t child = fork();

    if (!child) {
        close(go[1]);
        wait_for_hangup(go[0]);
        _exit((run() + twin.interruptions) % 100);
    }
    return release_child(child, go, alive);
}

static uint64_t forked_worker(void)
{
    return run_forked(churn);
}

static uint64_t send_ignored_signals(void)
{
    static const int ignored[] = {SIGCHLD, SIGURG, SIGWINCH, SIGPIPE, SIGUSR2};

    for (size_t i = 0; i < twin.sleeper_count; i++) {
        CHECK(kill(getppid(), ignored[below(COUNT(ignored))]) == 0);
        CHECK(syscall(SYS_tgkill, getppid(), twin.sleepers[i], ignored[below(COUNT(ignored))]) ==
              0);
    }
    return 0;
}

static uint64_t ignored_signals(void)
{
    return run_forked(send_ignored_signals);
}

static uint64_t vfork_and_exec(void)
{
    int go[2], alive[2];
    char fd[16];

    CHECK(pipe(go) == 0 && pipe(alive) == 0 && fcntl(go[1], F_SETFD, FD_CLOEXEC) == 0);
    snprintf(fd, sizeof(fd), "%d", go[0]);

    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

    if (!child) {
        execl(twin.program, twin.program, fd, (char *)NULL);
        _exit(101);
    }
    return release_child(child, go, alive);
}

static uint64_t plugin(void)
{
    void *library = dlopen(twin.plugin, RTLD_NOW);

    CHECK(library);

    void *(*map)(size_t) = (void *(*)(size_t))dlsym(library, "plugin_map_and_touch");

    CHECK(map && munmap(map(SCRATCH_BYTES), SCRATCH_BYTES) == 0);
    return dlclose(library);
}

/* Reads the pages that it shares with its first child, and makes one of them its own. */
static uint64_t shared_pages(void)
{
    uint64_t sum = 0;

    twin.shared[below(SHARED_BLOCKS / 8)][0]++;
    for (size_t i = 0; i < SHARED_BLOCKS; i++)
        sum += twin.shared[i][0];
    return sum;
}

static uint64_t resize_blocks(void)
{
    uint64_t sum = 0;

    for (int i = 0; i < 32; i++) {
        unsigned char **block = &twin.held[below(HELD_BLOCKS)];
        size_t size = 1 + below(below(32) ? SMALL_BYTES : 400000);

        sum += *block ? **block : 0;
        if (size <= SMALL_BYTES) {
            *block = (unsigned char *)realloc(*block, size);
        } else {
            /* Unless it is aligned, jemalloc starts a large block at random within its page. */
            free(*block);
            CHECK(posix_memalign((void **)block, sysconf(_SC_PAGESIZE), size) == 0);
        }
        CHECK(*block);
        memset(*block, (int)below(256), size);
    }
    return sum;
}

#define ACT(function)                                                                              \
    {                                                                                              \
#function, function                                                                        \
    }

static struct act {
    const char *name;
    uint64_t (*perform)(void);
} deck[] = {
    ACT(alternate_stack), ACT(long_jump), ACT(forked_worker), ACT(ignored_signals),
    ACT(vfork_and_exec),  ACT(plugin),    ACT(shared_pages),  ACT(resize_blocks),
#ifdef __GLIBC__
    ACT(fibres),
#endif
#ifdef __cplusplus
    ACT(exceptions),
#endif
};

static struct act deal(size_t step)
{
    size_t next = step % COUNT(deck), drawn = next + below(COUNT(deck) - next);
    struct act act = deck[drawn];

    deck[drawn] = deck[next];
    return deck[next] = act;
}

/* Setting up */

/* In one of the calls that the kernel never restarts. */
static void *sleep_for_ever(void *number)
{
    struct timeval timeout = {24 * 3600, 0};
    int ends[2];
    sigset_t none;
    char byte;

    sigemptyset(&none);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0);
    twin.sleepers[(size_t)number] = (pid_t)syscall(SYS_gettid);
    pthread_barrier_wait(&twin.sleeper_started);
    for (;; note_interruption()) {
        if ((size_t)number % 3 == 0)
            wait_for_hangup(ends[0]);
        else if ((size_t)number % 3 == 1)
            recv(ends[0], &byte, 1, 0);
        else /* musl's wrapper hides EINTR */
            syscall(SYS_rt_sigtimedwait, &none, NULL, NULL, _NSIG / 8);
    }
    return NULL;
}

static void start_sleepers(void)
{
    pthread_barrier_init(&twin.sleeper_started, NULL, 2);
    twin.sleeper_count = 1 + below(MAX_SLEEPERS);
    for (size_t i = 0; i < twin.sleeper_count; i++) {
        start_thread(sleep_for_ever, (void *)i, touched_stacks(1));
        pthread_barrier_wait(&twin.sleeper_started);
    }
}

/* The program's name is the last thing on the first stack. */
static void touch_first_stack(void)
{
    uintptr_t page = sysconf(_SC_PAGESIZE), top = getauxval(AT_EXECFN) / page * page;

    for (uintptr_t at = top; at > top - STACK_BYTES; at -= page)
        __atomic_fetch_add((volatile char *)at, 0, __ATOMIC_SEQ_CST);
}

/* An idle child, which shares the heap until `*fd` is closed. */
static pid_t share_heap(int *fd)
{
    int ends[2];
    char byte = 0;

    for (size_t i = 0; i < SHARED_BLOCKS; i++) {
        twin.shared[i] = (unsigned char *)malloc(SHARED_BLOCK_BYTES);
        CHECK(twin.shared[i]);
        memset(twin.shared[i], (int)below(256), SHARED_BLOCK_BYTES);
    }
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);

    pid_t child = fork();

    touch_first_stack();
    close(ends[!child]);
    if (!child) {
        CHECK(write(ends[0], &byte, 1) == 1);
        wait_for_hangup(ends[0]);
        _exit(twin.interruptions);
    }
    CHECK(read(ends[1], &byte, 1) == 1);
    *fd = ends[1];
    return child;
}

static void join_cgroup(const char *procs)
{
    int fd = open(procs, O_WRONLY);

    CHECK(write(fd, "0", 1) == 1);
    close(fd);
}

int main(int argc, char **argv)
{
    int sharing_fd;
    char byte;

    if (argc == 2) {
        wait_for_hangup(atoi(argv[1]));
        return (int)((churn() + twin.interruptions) % 100);
    }
    CHECK(argc == 4);
    join_cgroup(argv[3]);
    twin.random = strtoull(argv[1], NULL, 10);
    twin.program = argv[0];
    twin.plugin = argv[2];
    signal(SIGPIPE, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    mask_ticks(SIG_BLOCK);
    setvbuf(stdout, NULL, _IOLBF, 0);

    pid_t sharer = share_heap(&sharing_fd);

    twin.low_stack = touched_stacks(2);
    twin.high_stack = twin.low_stack + STACK_BYTES;
    start_sleepers();
    printf("%d %d %zu\n", getpid(), sharer, COUNT(deck));
    for (size_t step = 0; read(STDIN_FILENO, &byte, 1) == 1; step++) {
        struct act act = deal(step);
        unsigned long long result = act.perform();

        printf("%s gives %llu, EINTR %d\n", act.name, result,
               __atomic_load_n(&twin.interruptions, __ATOMIC_SEQ_CST));
    }
    close(sharing_fd);
    printf("the first child gives %d", (int)status_of(sharer));
    printf(", EINTR %d\n", __atomic_load_n(&twin.interruptions, __ATOMIC_SEQ_CST));
    if (!below(4))
        raise(SIGTERM);
    return below(2) ? 0 : 5 + (int)below(90);
}
