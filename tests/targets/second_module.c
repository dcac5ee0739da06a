/* A library that allocates, from its constructor on. */
#include "puppet.h"

#include <sys/mman.h>

__attribute__((constructor)) static void at_load(void)
{
    keep(malloc(777));
}

void *plugin_allocate(size_t size)
{
    return keep(malloc(size));
}

void *plugin_map_and_touch(size_t size)
{
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(area != MAP_FAILED);
    return memset(area, 1, size);
}
