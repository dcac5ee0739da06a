/* What is known of languages and libraries by the names in frames: lists in known_names.c, and
 * rules in known_frames.c. Runtimes and allocators give their own names, in their traits. */
#pragma once

#include "nmtbpf/model/report.h"
#include "nmtbpf/model/traits.h"

/* The name may go on with a parameter list. Accepts NULL. */
bool name_has_role(const char *name, enum name_role role);
/* Whether one of the role's names is part of it. Accepts NULL. */
bool name_has_mark(const char *name, enum name_role role);

bool frame_is_wrapper(const struct frame *frame);
/* Of the standard library of a compiled language. */
bool frame_is_library(const struct frame *frame);
/* Of a runtime, its standard library, or a dependency that is compiled in. */
bool frame_is_platform(const struct frame *frame);
bool frame_is_application_script(const struct frame *frame);
bool frame_is_main(const struct frame *frame);
bool frame_keeps_blocks(const struct frame *frame);
/* A main that ends in a call leaves no frame, so what lies beneath this is the program's. */
bool frame_calls_main(const struct frame *frame);
bool frame_is_machine_structure(const struct frame *frame);
/* Whether the innermost `runtime_frames` keep blocks, though they have no names to say so. */
bool site_ends_in_private_work(const struct site *site, size_t runtime_frames);
