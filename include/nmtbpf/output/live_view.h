/* The live view: full screen, on stdin and stdout, drawn by a thread of its own.
 *
 * It handles SIGWINCH, SIGTSTP, SIGCONT and the signals of a crash, so a process has one at a time.
 * While it is up, what is written to a stderr on the same terminal is held back until it closes. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/report.h"

/* Called on the view's thread. */
struct live_view_callbacks {
    void *context;
    /* The user has left, or the terminal has gone. Called at most once, with the terminal restored.
     */
    void (*quit)(void *context);
    /* Writes the report on the screen, with its baseline, to the path that the user typed. */
    int (*save)(void *context, const struct report *report, const char *path, struct error *err);
    /* For Ctrl-Z, with the terminal restored: stops the process, and returns when it goes on. */
    void (*suspend)(void *context);
};

struct live_view;

/* Whether stdin and stdout are a terminal that can show the view, with nmtbpf in the foreground. */
bool live_view_is_possible(void);

/* Takes over the terminal. Call it after tracker_create, which blocks the signals that end a run.
 */
int live_view_create(const struct live_view_callbacks *callbacks, struct live_view **out,
                     struct error *err);
/* Gives the terminal back and releases every report, so call it before tracker_destroy and before
 * printing anything. Accepts NULL. */
void live_view_destroy(struct live_view *top);

/* Both may be called from any thread, and return at once. live_view_show retains the report, whose
 * sites need their frames. */
void live_view_progress(struct live_view *top, const char *step);
void live_view_show(struct live_view *top, struct report *report);

/* The baseline that the user has set, with a reference; or NULL. Any thread may ask. */
struct report *live_view_baseline(struct live_view *top);

/* Shows the last report, and returns when the user leaves or SIGINT, SIGTERM, SIGHUP or SIGQUIT
 * arrives. Those must be blocked in every thread. Returns at once if the user has left already. */
void live_view_linger(struct live_view *top, struct report *last);
