/* A library and its test driver, which decodes the words of the file that it is given. Each macro
 * is a change that a pull request might make. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP(block) __asm__ volatile("" : : "r"(block) : "memory")
#define FUNCTION __attribute__((noinline, noclone))

FUNCTION void *project_malloc(size_t size)
{
    void *block = malloc(size);

    KEEP(block);
    return block;
}

FUNCTION char *copy_word(const char *word)
{
    size_t size = strlen(word) + 1;
    char *copy = project_malloc(size);

    memcpy(copy, word, size);
    KEEP(copy);
    return copy;
}

FUNCTION void init_tables(void)
{
#ifndef NO_TABLES
    KEEP(project_malloc(300));
#endif
}

FUNCTION void decode_number(const char *word)
{
    char *digits = project_malloc(64);

    digits[0] = word[0];
    KEEP(digits);
#ifndef LEAK
    free(digits);
#endif
}

FUNCTION void decode_header(void)
{
    free(copy_word("header"));
#ifdef MORE_CALLS
    for (volatile int i = 0; i < 10; i++)
        free(copy_word("again"));
#endif
}

int main(int argc, char **argv)
{
    FILE *input = argc > 1 ? fopen(argv[1], "r") : stdin;
    char word[64];

    if (!input)
        return 1;
    init_tables();
    while (fscanf(input, "%63s", word) == 1) {
        if (word[0] == '#')
            decode_header();
        else if (word[0] >= '0' && word[0] <= '9')
            decode_number(word);
        else
            free(copy_word(word));
    }
    return fclose(input);
}
