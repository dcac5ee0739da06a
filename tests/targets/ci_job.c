/* A deterministic job for limits. Each argument is one step:
 *   peak=N   allocates N bytes and frees them      leak=N   allocates N bytes and keeps them
 *   parse=N  the same as leak, in parse_input      exit=N   ends with that status
 *   wait     says "waiting", and reads a line      threads  four threads allocate and free */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef PADDING
#define PADDING 1
#endif
#define TEXT(number) #number
#define PAD(count) __asm__ volatile(".fill " TEXT(count) ", 4, 0")
#define KEEP(block) __asm__ volatile("" : : "r"(block) : "memory")

/* Never called. Its size moves the rest of the code, as an edit would. */
__attribute__((used)) static void padding(void)
{
    PAD(PADDING);
}

__attribute__((noinline)) void use_briefly(size_t size)
{
    void *block = malloc(size);

    KEEP(block);
    free(block);
}

__attribute__((noinline)) void forget_block(size_t size)
{
    void *block = malloc(size);

    KEEP(block);
}

__attribute__((noinline)) void parse_input(size_t size)
{
    void *block = calloc(1, size);

    KEEP(block);
}

static void *churn(void *unused)
{
    for (size_t size = 1; size <= 200; size++)
        use_briefly(size);
    return unused;
}

static void run_threads(void)
{
    pthread_t threads[4];

    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void wait_for_line(void)
{
    char c = 0;

    if (write(STDOUT_FILENO, "waiting\n", 8) < 0)
        exit(1);
    while (c != '\n' && read(STDIN_FILENO, &c, 1) == 1)
        continue;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        const char *value = strchr(argv[i], '=');
        size_t number = value ? strtoul(value + 1, NULL, 10) : 0;

        if (strncmp(argv[i], "peak=", 5) == 0)
            use_briefly(number);
        else if (strncmp(argv[i], "leak=", 5) == 0)
            forget_block(number);
        else if (strncmp(argv[i], "parse=", 6) == 0)
            parse_input(number);
        else if (strcmp(argv[i], "threads") == 0)
            run_threads();
        else if (strcmp(argv[i], "wait") == 0)
            wait_for_line();
        else
            return (int)number;
    }
    return 0;
}
