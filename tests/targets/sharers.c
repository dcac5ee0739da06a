/* sharers SHARED OWN SPIKE, in MB: four workers share the first, and all at once hold the second
 * each until the master reads a line. The master first has the third for a moment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4

static void *volatile sink;

static void *touched(const char *megabytes)
{
    size_t bytes = (size_t)atoi(megabytes) << 20;

    return sink = memset(malloc(bytes), 1, bytes);
}

int main(int argc, char **argv)
{
    int ready[2], over[2];
    char byte = 0;

    if (argc != 4 || pipe(ready) || pipe(over))
        return 2;
    touched(argv[1]);
    for (int i = 0; i < WORKERS; i++) {
        if (fork() == 0) {
            close(over[1]);
            touched(argv[2]);
            _exit(write(ready[1], &byte, 1) != 1 || read(over[0], &byte, 1) != 0);
        }
        if (read(ready[0], &byte, 1) != 1)
            return 1;
    }
    free(touched(argv[3]));
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    getchar();
    close(over[1]);
    while (wait(NULL) > 0)
        continue;
    return 0;
}
