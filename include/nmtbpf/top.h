/* The live view: full screen, on stdin and stdout, drawn by a thread of its own.
 *
 * It handles SIGWINCH, SIGTSTP, SIGCONT and the signals of a crash, so a process has one at a time.
 * While it is up, what is written to a stderr on the same terminal is held back until it closes. */
#pragma once

#include "nmtbpf/error.h"
#include "nmtbpf/report.h"

/* Called on the view's thread. */
struct top_callbacks {
    void *context;
    /* The user has left, or the terminal has gone. Called at most once, with the terminal restored.
     */
    void (*quit)(void *context);
    /* Writes the report on the screen to the path that the user typed. */
    int (*save)(void *context, const struct report *report, const char *path, struct error *err);
};

struct top;

/* Whether stdin and stdout are a terminal that can show the view, with nmtbpf in the foreground. */
bool top_is_possible(void);

/* Takes over the terminal. Call it after tracker_create, which blocks the signals that end a run.
 */
int top_create(const struct top_callbacks *callbacks, struct top **out, struct error *err);
/* Gives the terminal back and releases every report, so call it before tracker_destroy and before
 * printing anything. Accepts NULL. */
void top_destroy(struct top *top);

/* Both may be called from any thread, and return at once. top_show retains the report, whose sites
 * need their frames. */
void top_progress(struct top *top, const char *step);
void top_show(struct top *top, struct report *report);

/* Shows the last report, and returns when the user leaves or SIGINT, SIGTERM, SIGHUP or SIGQUIT
 * arrives. Those must be blocked in every thread. Returns at once if the user has left already. */
void top_linger(struct top *top, struct report *last);
