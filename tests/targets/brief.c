/* Does what its arguments say, and exits. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BALLAST_BYTES (40 << 20)

static void *volatile kept;

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        for (int count = 0; strcmp(argv[i], "blocks") == 0 && count < 3000; count++)
            kept = memset(malloc(89), 1, 89);
        if (strcmp(argv[i], "refused") == 0)
            kept = malloc((size_t)1 << 60);
        if (strcmp(argv[i], "ballast") == 0)
            kept = mmap(NULL, BALLAST_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    }
    return 0;
}
