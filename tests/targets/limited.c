/* Runs into the kernel's limits on mappings and address space. */
#include "puppet.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define POOL_PAGES (1L << 21)

static char *pool;
static long hidden;

static void *map(long bytes, int flags)
{
    return keep(
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
}

static NOINLINE void flicker(void)
{
    long page = getpagesize();
    char *own = map(3 * page, 0);

    REQUIRE(mprotect(own + page, page, PROT_NONE) == 0 && munmap(own, 3 * page) == 0);
}

/* Each adds two mappings. Beside it, other code adds more and takes them away again. */
COMMAND(hide_from_core)
{
    long page = getpagesize();

    pool = pool ?: map(POOL_PAGES * page, MAP_NORESERVE);
    for (long i = 0; i < number[0]; i++, hidden++) {
        REQUIRE(madvise(pool + (2 * hidden + 1) * page, page, MADV_DONTDUMP) == 0);
        if (i % 8 == 0)
            flicker();
    }
    return 0;
}

COMMAND(reserve)
{
    return map(number[0], MAP_NORESERVE) != MAP_FAILED;
}

COMMAND(ask_too_much)
{
    void *block = keep(malloc(100)), *aligned;

    REQUIRE(!keep(realloc(keep(block), number[0])));
    REQUIRE(!keep(calloc(number[0], 1)));
    REQUIRE(posix_memalign(&aligned, 64, number[0]) != 0);
    REQUIRE(!keep(malloc(number[0])));
    free(block);
    return 0;
}

/* Calls that give nothing, though no memory is lacking. */
COMMAND(fail_otherwise)
{
    long page = getpagesize();
    char *two = map(2 * page, 0);

    free(keep(realloc(keep(malloc(100)), 0)));
    REQUIRE(mremap(two, page, 2 * page, 0) == MAP_FAILED);
    REQUIRE(mmap(NULL, page, PROT_READ, MAP_PRIVATE, -1, 0) == MAP_FAILED);
    return 0;
}

/* Writes a file, and locks its pages in RAM. */
COMMAND(lock_file)
{
    static char page[4096];
    int fd = open(strchr(text, ' ') + 1, O_RDWR | O_CREAT, 0600);

    for (long done = 0; done < number[0]; done += sizeof(page))
        REQUIRE(write(fd, page, sizeof(page)) == sizeof(page));
    REQUIRE(mlock(mmap(NULL, number[0], PROT_READ, MAP_SHARED, fd, 0), number[0]) == 0);
    return 0;
}

int main(void)
{
    return serve((const struct command[]){{"hide_from_core", hide_from_core},
                                          {"reserve", reserve},
                                          {"ask_too_much", ask_too_much},
                                          {"fail_otherwise", fail_otherwise},
                                          {"lock_file", lock_file},
                                          {0}});
}
