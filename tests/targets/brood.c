/* A master with workers. Its idle workers take their orders as signals: USR1 loses ten blocks, USR2
 * runs this program anew, HUP hands over to a grandchild, and ALRM grows by 64 MiB. */
#include "puppet.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define LOST_BYTES 12345
#define PAIRS_PER_REQUEST 50
#define STEPS_PER_PAIR 4000

static _Atomic long *served;
static int tokens[2];
static sigset_t orders;

static NOINLINE void lose_blocks(void)
{
    for (int i = 0; i < 10; i++)
        keep(malloc(LOST_BYTES));
}

static void touch(long bytes)
{
    if (bytes)
        keep(memset(keep(malloc(bytes)), 1, bytes));
}

static void take_orders(void)
{
    for (int order; sigwait(&orders, &order) == 0;) {
        if (order == SIGUSR1)
            lose_blocks();
        else if (order == SIGUSR2)
            execl("/proc/self/exe", "brood", "anew", (char *)NULL);
        else if (order == SIGALRM)
            touch(64 << 20);
        for (int i = 0; order == SIGHUP && i < 2; i++) {
            if (fork())
                _exit(0);
        }
    }
}

/* BYTES: answers with the pid of an idle worker, once that holds them. */
COMMAND(idle)
{
    int done[2];

    REQUIRE(pipe(done) == 0);

    pid_t child = fork();

    if (!child) {
        touch(number[0]);
        close(done[1]);
        take_orders();
    }
    close(done[1]);
    REQUIRE(read(done[0], &(char){0}, 1) == 0 && close(done[0]) == 0);
    return child;
}

static NOINLINE void serve_request(void)
{
    for (int pair = 0; pair < PAIRS_PER_REQUEST; pair++) {
        char *block = keep(malloc(32 + 24 * pair));

        for (int step = 0; step < STEPS_PER_PAIR; step++)
            block = keep(block);
        free(block);
    }
    ++*served;
}

/* WORKERS TOKENS: a worker serves a request whenever it gets a token, so that many are at work. */
COMMAND(busy)
{
    for (long i = 0; i < number[0]; i++) {
        if (fork())
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (char token; read(tokens[0], &token, 1) == 1;) {
            serve_request();
            REQUIRE(write(tokens[1], &token, 1) == 1);
        }
    }
    for (long i = 0; i < number[1]; i++)
        REQUIRE(write(tokens[1], "t", 1) == 1);
    return 0;
}

/* WORKERS AT_ONCE LIFE_MS: answers once all have come and gone. */
COMMAND(recycle)
{
    for (long i = 0; i < number[0] + number[1]; i++) {
        if (i >= number[1])
            REQUIRE(wait(NULL) > 0);
        if (i < number[0] && !fork()) {
            usleep(number[2] * 900);
            lose_blocks();
            usleep(number[2] * 100);
            _exit(0);
        }
    }
    return 0;
}

COMMAND(count)
{
    return *served;
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"idle", idle}, {"busy", busy}, {"recycle", recycle}, {"count", count}, {0}};

    (void)argv;
    sigaddset(&orders, SIGUSR1);
    sigaddset(&orders, SIGUSR2);
    sigaddset(&orders, SIGHUP);
    sigaddset(&orders, SIGALRM);
    sigprocmask(SIG_BLOCK, &orders, NULL);
    if (argc > 1)
        take_orders();
    served = mmap(NULL, sizeof(*served), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(served != MAP_FAILED && pipe(tokens) == 0);
    return serve(commands);
}
