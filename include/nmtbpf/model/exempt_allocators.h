/* Allocators that a runtime carries and that need neither probes nor a warning, since their memory
 * is counted in another way. */
#pragma once

struct exempt_allocator {
    const char *marker; /* a symbol of the file that carries it */
    /* One that the file keeps to itself, not offering it as malloc. NULL stands for a malloc of the
     * file's own that passes its calls on to the C library's. */
    const char *allocator;
};

/* Ends in NULL. The runtimes' registry defines it. */
extern const struct exempt_allocator *const exempt_allocators[];
