/* Tells the blocks that a launched process has lost from those that it still reaches, while it is
 * held at its exit. */
#pragma once

#include "nmtbpf/account/accountant.h"
#include "nmtbpf/inspect/inspect.h"

/* Zeroed, nothing has been looked for. */
struct exit_search {
    struct inspection *inspection; /* NULL if no block was left, or it failed */
    int64_t at_ms;
    bool is_whole; /* of every tracked block it is known whether it is lost */
};

/* `tid` is the held thread. A failure becomes a warning of the subject's if a limit needs this. */
void exit_search_run(struct exit_search *search, const struct accountant_options *options,
                     const struct image *image, pid_t tid);
void exit_search_release(struct exit_search *search);

/* Gives the report the objects, and the lost figures of its total, categories and sites. */
void exit_search_report(const struct exit_search *search, struct report *report);
