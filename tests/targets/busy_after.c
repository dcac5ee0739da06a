/* Loads a library, if it is given one, and at once allocates as fast as it can. */
#include "puppet.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <time.h>

#define BATCH 200
/* Far above a pair without probes, and far below one with them. */
#define PROBED_PAIR_NS 300

static long clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Answers with the microseconds until its calls were fast again. */
COMMAND(turn_busy)
{
    REQUIRE(!*text || dlopen(text, RTLD_LAZY));

    long began = clock_ns(), batch_began, now = began;

    do {
        batch_began = now;
        for (int i = 0; i < BATCH; i++)
            free(keep(malloc(64)));
        now = clock_ns();
    } while (now - batch_began > BATCH * PROBED_PAIR_NS);
    return (now - began) / 1000;
}

/* Every tenth child runs another program. */
COMMAND(children)
{
    for (long i = 0; i < number[0]; i++) {
        pid_t child = fork();

        if (child == 0 && i % 10 == 0)
            execl("/bin/true", "true", (char *)NULL);
        if (child == 0)
            _exit(keep(malloc(100)) == NULL);
        REQUIRE(waitpid(child, NULL, 0) == child);
    }
    return 0;
}

int main(void)
{
    return serve((struct command[]){{"turn_busy", turn_busy}, {"children", children}, {0}});
}
