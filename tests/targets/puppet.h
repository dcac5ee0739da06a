/* A target that does one thing for each line that it is sent, and answers with a line. It allocates
 * nothing itself, so a test can expect exact figures. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            _exit(99);                                                                             \
        }                                                                                          \
    } while (0)

struct command {
    const char *name;
    /* `text` is the rest of the line, and `number` its words as numbers. Returns the answer. */
    long (*run)(const long *number, const char *text);
};

/* Keeps the compiler from removing an allocation, or turning it into a tail call. */
static inline void *keep(void *block)
{
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

static inline void answer(long value)
{
    char line[32];
    int length = snprintf(line, sizeof(line), "%ld\n", value);

    REQUIRE(write(STDOUT_FILENO, line, length) == length);
}

/* Says 0 when it is ready, and returns at the end of its input. `commands` ends with a null name.
 */
static inline int serve(const struct command *commands)
{
    char line[4096];

    answer(0);
    for (ssize_t length; (length = read(STDIN_FILENO, line, sizeof(line))) > 0;) {
        const struct command *command = commands;
        long number[6] = {0};

        line[length - 1] = '\0';

        char *rest = line + strcspn(line, " ");

        if (*rest)
            *rest++ = '\0';

        char *at = rest;

        for (int i = 0; i < 6; i++)
            number[i] = strtol(at, &at, 0);
        while (command->name && strcmp(command->name, line) != 0)
            command++;
        REQUIRE(command->name);
        answer(command->run(number, rest));
    }
    return 0;
}

#define COMMAND(name)                                                                              \
    static NOINLINE long name(const long *number __attribute__((unused)),                          \
                              const char *text __attribute__((unused)))
