/* Whose a site's blocks are: the application's code, past wrappers, libraries and runtimes. It goes
 * by the names in frames alone. */
#pragma once

#include "nmtbpf/model/report.h"

struct site_owner {
    const struct frame *frame;   /* the application's, or else the best there is; NULL if none */
    const struct frame *caller;  /* the frame after it, or NULL */
    const struct frame *through; /* the library's function that it called, or NULL */
    const struct frame *client;  /* if `frame` is in a library: the code that it worked for */
    /* If `through` is interpreted: the extension that it came to, or else the line that it did. */
    const struct frame *within;
};

/* Looks from the frame at `first` outwards. */
struct site_owner site_owner(const struct report *report, const struct site *site, size_t first);

/* The code that asked the allocator for a site's blocks. */
struct site_maker {
    size_t index;             /* of its frame */
    const struct frame *pool; /* the function of a well-known pool that needed them, or NULL */
    size_t past_new_pool; /* if each block begins a new pool: where its creator's frames begin */
};

/* The site has frames. */
struct site_maker site_maker(const struct site *site);

/* The next line outwards from that one which is as much the application's; or the count of frames.
 */
size_t site_next_line(const struct site *site, size_t line);

/* A line of a script that an interpreter runs. */
bool frame_is_interpreted(const struct frame *frame);
/* Of a virtual machine or an interpreter itself. */
bool frame_is_interpreter(const struct frame *frame);
/* The same for every line of a function, whichever tier of a JIT ran it. Accepts NULL. */
uint64_t frame_hash_function(uint64_t seed, const struct frame *frame);
