/* The mapping calls, one for each command. */
#include "puppet.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* map ADDRESS LENGTH PROT EXTRA_FLAGS */
COMMAND(map)
{
    return (long)keep(
        mmap((void *)number[0], number[1], (int)number[2], ANONYMOUS | (int)number[3], -1, 0));
}

COMMAND(map_shared)
{
    return (long)keep(
        mmap(NULL, number[0], PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

/* Locked, since a host may drop clean pages at any time. */
COMMAND(map_file)
{
    int fd = open(text, O_RDONLY);

    return (long)keep(
        mmap(NULL, lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE | MAP_LOCKED, fd, 0));
}

COMMAND(unmap)
{
    return munmap((void *)number[0], number[1]);
}

COMMAND(unmap_without_libc)
{
    return syscall(SYS_munmap, number[0], number[1]);
}

COMMAND(protect)
{
    return mprotect((void *)number[0], number[1], (int)number[2]);
}

COMMAND(discard)
{
    return madvise((void *)number[0], number[1], MADV_DONTNEED);
}

COMMAND(remap)
{
    return (long)keep(mremap((void *)number[0], number[1], number[2], MREMAP_MAYMOVE));
}

COMMAND(touch)
{
    return memset((void *)number[0], 1, number[1]) == NULL;
}

COMMAND(read_only)
{
    long sum = 0;

    for (long at = 0; at < number[1]; at += getpagesize())
        sum += ((const volatile char *)number[0])[at];
    return sum;
}

COMMAND(move_break)
{
    return (long)keep(sbrk(number[0]));
}

COMMAND(allocate)
{
    return (long)keep(malloc(number[0]));
}

COMMAND(plugin_map)
{
    void *(*map_and_touch)(size_t) = (void *(*)(size_t))dlsym(RTLD_DEFAULT, "plugin_map_and_touch");

    REQUIRE(map_and_touch);
    return (long)map_and_touch(number[0]);
}

/* Keeps one page in every 100 that it maps. */
static void *map_and_unmap(void *rounds)
{
    for (long i = 0; i < (long)rounds; i++) {
        void *page = mmap(NULL, getpagesize(), PROT_READ, ANONYMOUS, -1, 0);

        REQUIRE(page != MAP_FAILED);
        if (i % 100)
            munmap(page, getpagesize());
    }
    return NULL;
}

COMMAND(race)
{
    pthread_t threads[4];

    for (int i = 0; i < 4; i++)
        REQUIRE(pthread_create(&threads[i], NULL, map_and_unmap, (void *)number[0]) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    return 4;
}

int main(void)
{
    static const struct command commands[] = {{"map", map},
                                              {"map_shared", map_shared},
                                              {"map_file", map_file},
                                              {"unmap", unmap},
                                              {"unmap_without_libc", unmap_without_libc},
                                              {"protect", protect},
                                              {"discard", discard},
                                              {"remap", remap},
                                              {"touch", touch},
                                              {"read_only", read_only},
                                              {"move_break", move_break},
                                              {"allocate", allocate},
                                              {"plugin_map", plugin_map},
                                              {"race", race},
                                              {0}};

    /* A huge page would make more resident than was touched. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    return serve(commands);
}
