/* Taking over the terminal, and giving it back on every way out. */
#pragma once

#include "nmtbpf/output/live_view.h"

#include <signal.h>
#include <stdbool.h>

struct terminal;

/* `wake_fd` is an eventfd that is signalled when terminal_serve has work to do. The signals of
 * terminal_signals() are left blocked, for the thread that draws to unblock. */
int terminal_open(int wake_fd, struct terminal **out, struct error *err);
void terminal_close(struct terminal *terminal);

sigset_t terminal_signals(void);

/* Follows a resize, Ctrl-Z and a return to the foreground. Returns whether the terminal is ours to
 * read and draw on; while it is not, call again now and then. */
bool terminal_serve(struct terminal *terminal, const struct live_view_callbacks *callbacks);
