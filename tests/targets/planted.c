/* Puts known amounts of memory in every place that the ledger has a row for. */
#include "puppet.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define PAGE 4096
#define HUGE_PAGE (2L << 20)

static char variables[32 << 20];
static void *blocks[1 << 20];
static long block_count;
static sem_t touched, may_end;
static pthread_t threads[64];
static long thread_count;

static long fill(char *start, long bytes)
{
    for (long at = 0; at < bytes; at += PAGE)
        ((volatile char *)start)[at] = 1;
    return (long)start;
}

static char *map_anonymous(long bytes, int prot, int flags)
{
    char *start = keep(mmap(NULL, bytes, prot, MAP_ANONYMOUS | flags, -1, 0));

    REQUIRE(start != MAP_FAILED);
    return start;
}

/* COUNT SIZE [BYTES TO TOUCH]. Answers the first block's number. */
COMMAND(allocate)
{
    for (long i = 0; i < number[0]; i++) {
        blocks[block_count] = keep(malloc(number[1]));
        memset(keep(blocks[block_count++]), 1, number[2] ? number[2] : number[1]);
    }
    return block_count - number[0];
}

/* FIRST COUNT STEP */
COMMAND(release)
{
    for (long i = 0; i < number[1]; i++)
        free(blocks[number[0] + i * number[2]]);
    return 0;
}

COMMAND(address_of)
{
    return (long)blocks[number[0]];
}

static void *use_stack(void *bytes)
{
    fill(keep(__builtin_alloca((long)bytes)), (long)bytes);
    sem_post(&touched);
    while (sem_wait(&may_end))
        ;
    return NULL;
}

/* STACK SIZE, BYTES TO TOUCH, GUARD SIZE */
COMMAND(start_thread)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, number[0]);
    pthread_attr_setguardsize(&attributes, number[2]);
    REQUIRE(!pthread_create(&threads[thread_count++], &attributes, use_stack, (void *)number[1]));
    while (sem_wait(&touched))
        ;
    return 0;
}

COMMAND(end_threads)
{
    for (long i = 0; i < thread_count; i++)
        sem_post(&may_end);
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
    return 0;
}

COMMAND(map_private)
{
    return fill(map_anonymous(number[0], PROT_READ | PROT_WRITE, MAP_PRIVATE), number[0]);
}

/* With a guard page below and only its top in use, it looks like a stack. */
COMMAND(map_guarded)
{
    char *start = map_anonymous(number[0] + PAGE, PROT_NONE, MAP_PRIVATE | MAP_STACK) + PAGE;

    REQUIRE(!mprotect(start, number[0], PROT_READ | PROT_WRITE));
    return fill(start + number[0] - number[1], number[1]);
}

COMMAND(map_shared)
{
    return fill(map_anonymous(number[0], PROT_READ | PROT_WRITE, MAP_SHARED), number[0]);
}

COMMAND(map_code)
{
    return fill(map_anonymous(number[0], PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE),
                number[0]);
}

COMMAND(map_huge)
{
    char *start = map_anonymous(number[0] + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE);

    start += -(long)start & (HUGE_PAGE - 1);
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
    REQUIRE(!madvise(start, number[0], MADV_HUGEPAGE));
    return fill(start, number[0]);
}

COMMAND(map_hugetlb)
{
    return fill(map_anonymous(number[0], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_HUGETLB),
                number[0]);
}

/* Locked, since a host may drop clean pages at any time. */
COMMAND(map_file)
{
    int fd = open(text, O_RDONLY);
    long size = lseek(fd, 0, SEEK_END);

    return (long)mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_LOCKED, fd, 0);
}

/* ADDRESS BYTES */
COMMAND(page_out)
{
    return madvise((void *)(number[0] & -PAGE), number[1], 21 /* MADV_PAGEOUT */);
}

COMMAND(use_variables)
{
    return fill(variables, number[0]);
}

/* BYTES PATH */
COMMAND(write_file)
{
    int fd = open(strchr(text, ' ') + 1, O_WRONLY | O_CREAT, 0600);

    for (long at = 0; at < number[0]; at += 16 * PAGE)
        REQUIRE(write(fd, variables, 16 * PAGE) == 16 * PAGE);
    return close(fd);
}

/* A pipe's buffers are the kernel's memory. */
COMMAND(fill_pipes)
{
    for (long at = 0; at < number[0]; at += 16 * PAGE) {
        int ends[2];

        REQUIRE(!pipe(ends) && write(ends[1], variables, 16 * PAGE) == 16 * PAGE);
    }
    return 0;
}

int main(void)
{
    static const struct command commands[] = {{"allocate", allocate},
                                              {"release", release},
                                              {"address_of", address_of},
                                              {"start_thread", start_thread},
                                              {"end_threads", end_threads},
                                              {"map_private", map_private},
                                              {"map_guarded", map_guarded},
                                              {"map_shared", map_shared},
                                              {"map_code", map_code},
                                              {"map_huge", map_huge},
                                              {"map_hugetlb", map_hugetlb},
                                              {"map_file", map_file},
                                              {"page_out", page_out},
                                              {"use_variables", use_variables},
                                              {"write_file", write_file},
                                              {"fill_pipes", fill_pipes},
                                              {0}};

    /* Debian gives huge pages unasked, which would round every amount up. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    sem_init(&touched, 0, 0);
    sem_init(&may_end, 0, 0);
    return serve(commands);
}
