/* Command lines. The kernel takes them from the process's memory, under a lock that the process may
 * hold for any length of time. So threads that nobody waits for read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct commands;

struct command_line {
    pid_t pid;
    uint64_t id;
    char *text; /* clean, and for the taker to free; NULL if it has none, or that is in swap */
};

struct commands *commands_create(int proc_fd);
void commands_destroy(struct commands *commands);

void commands_ask(struct commands *commands, pid_t pid, uint64_t id);
/* Begins on what has been asked for, and waits for that for `most_ms` at most. */
void commands_run(struct commands *commands, int most_ms);
/* False if no answer is left. */
bool commands_take(struct commands *commands, struct command_line *line);
