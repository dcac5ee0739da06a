/* Makes mappings that the kernel cannot merge, each with a page in use. */
#include "puppet.h"

#include <sys/mman.h>

/* COUNT BYTES */
COMMAND(map)
{
    for (long i = 0; i < number[0]; i++) {
        char *start =
            mmap(NULL, number[1], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        REQUIRE(start != MAP_FAILED);
        start[number[1] - 1] = 1;
        REQUIRE(i % 2 || !mprotect(start, number[1], PROT_READ));
    }
    return 0;
}

int main(void)
{
    static const struct command commands[] = {{"map", map}, {0}};

    return serve(commands);
}
