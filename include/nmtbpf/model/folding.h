/* Reading a site's stack: which code is responsible for it, and how much of it is known. */
#pragma once

#include "nmtbpf/model/report.h"

/* The index of the innermost frame that is neither an allocator wrapper nor part of a standard
 * library. Where every frame is one of those, the most telling of them; 0 if there are none. */
size_t site_responsible_frame(const struct site *site);

/* Whether the C, C++ or Rust runtime keeps the site's blocks for itself until the process ends
 * (stdio buffers, the exception pool, locales, loader data), so that they are no leak. */
bool site_is_runtime_owned(const struct site *site);

/* Whether a virtual machine allocated it for itself. */
bool site_is_machine_structure(const struct site *site);
/* Whether it mapped part of a heap that a runtime manages. */
bool site_is_runtime_heap(const struct site *site);

/* Whether what the site holds at exit was never the program's to free: the above, a virtual
 * machine's own structures, and what a runtime or an allocator maps, such as heaps and stacks. */
bool site_is_left_by_runtime(const struct site *site);

/* Whether a frame's module is the C library, the loader or the C++ runtime. Accepts NULL. */
bool module_is_runtime(const char *module);
/* Whether it is an allocator's own library. Accepts NULL. */
bool module_is_allocator(const char *module);

struct frame_text {
    char text[256];
};

/* The function's name, shortened if it is too long; else "libz+0x1f40"; else "0x7f0012345678". */
struct frame_text frame_text(const struct frame *frame);

/* Bytes of the malloc sites, by how much of their stack is known. */
struct stack_coverage {
    int64_t bytes;
    int64_t missing;   /* unwinding failed, or the site table was full */
    int64_t truncated; /* cut at --depth */
};

struct stack_coverage report_live_stack_coverage(const struct report *report);
struct stack_coverage report_allocated_stack_coverage(const struct report *report);
/* Warns of the share of bytes that lack a full stack, if it is 1% or more. Needs no frames. */
void report_warn_of_missing_stacks(struct report *report);
