/* recycled SHAPE WORKERS REQUESTS BIRTHS: a master that keeps WORKERS alive, each for REQUESTS
 * requests of 10 ms, give or take a fifth. Every worker warms up and churns; SHAPE says what else
 * it does. A worker prints what it leaked as it ends. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define TABLE_BLOCKS 20000
#define MOST_KEPT 4096
#define LEAK_BYTES 3000

static void *volatile table[TABLE_BLOCKS], *volatile kept[MOST_KEPT], *volatile ring[16];
static void *volatile sink;

#define filled(bytes) (sink = memset(malloc(bytes), 1, bytes))

static APART void load_table(void)
{
    for (int i = 0; i < TABLE_BLOCKS; i++)
        table[i] = filled(200);
}

static APART void warm_up(void)
{
    for (int i = 0; i < 100; i++)
        filled(10000);
}

static APART void churn(int request)
{
    size_t bytes = 1000 + random() % 20000;

    free(ring[request % 16]);
    ring[request % 16] = filled(bytes);
}

static APART void leak_request(void)
{
    filled(LEAK_BYTES);
}

static APART void fill_cache(int slot)
{
    if (!kept[slot])
        kept[slot] = filled(8000);
}

static APART void build_result(int request)
{
    kept[request % MOST_KEPT] = filled(40000);
}

static void flush(void)
{
    for (int i = 0; i < MOST_KEPT; i++) {
        free(kept[i]);
        kept[i] = NULL;
    }
}

static void work(const char *shape, int requests)
{
    int count = requests * (80 + (int)(random() % 41)) / 100;
    long leaked = 0;

    warm_up();
    for (int i = 0; i < count; i++) {
        churn(i);
        if (!strcmp(shape, "leak")) {
            leak_request();
            leaked += LEAK_BYTES;
        } else if (!strcmp(shape, "cache")) {
            fill_cache((int)(random() % (requests / 4)));
        } else if (!strcmp(shape, "batch")) {
            build_result(i);
        }
        if (!strcmp(shape, "batch") && i % (requests / 5) == 0)
            flush();
        usleep(10000);
    }
    dprintf(STDOUT_FILENO, "%ld\n", leaked);
    _exit(0);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;

    int births = atoi(argv[4]);

    load_table();
    for (int alive = 0, born = 0; alive || born < births;) {
        if (alive >= atoi(argv[2]) || born == births) {
            alive -= wait(NULL) > 0;
            continue;
        }
        alive++;
        srandom(++born);
        if (fork() == 0)
            work(argv[1], atoi(argv[3]));
    }
    return 0;
}
