/* All that is known of languages, libraries and runtimes by the names in frames: lists in
 * known_names.c, and rules in known_frames.c. It is here and not with each runtime's adapter, since
 * it must serve a saved report, where there is no process to recognise. */
#pragma once

#include "nmtbpf/model/report.h"

/* Sorted by strcmp. An entry that ends in '*' is a prefix, and no other entry begins with it. */
struct name_list {
    const char *const *names;
    size_t count;
};

/* The name may go on with a parameter list. Accepts NULL. */
bool name_list_has(const struct name_list *list, const char *name);

extern const struct name_list runtime_modules, loader_modules, allocator_modules;
/* Functions that only pass a request for memory on. */
extern const struct name_list wrapper_functions;
/* The C and C++ libraries' functions, for programs that link them in. */
extern const struct name_list runtime_functions;
/* Whatever is allocated beneath these, with no code of the program between, stays the runtime's. */
extern const struct name_list keeping_functions;
/* A virtual machine frees none of its own structures as it exits. What its services allocate, such
 * as direct buffers, is the application's. */
extern const struct name_list machine_modules, machine_services;
/* Regions that a runtime maps, even if from the program's own file, as a native image does. */
extern const struct name_list runtime_categories;
/* The standard library of a language that a runtime runs. */
extern const struct name_list platform_functions, platform_files;

bool frame_is_wrapper(const struct frame *frame);
/* Of the standard library of a compiled language. */
bool frame_is_library(const struct frame *frame);
bool frame_is_application_script(const struct frame *frame);
bool frame_keeps_blocks(const struct frame *frame);
/* A main that ends in a call leaves no frame, so what lies beneath this is the program's. */
bool frame_calls_main(const struct frame *frame);
bool frame_is_machine_structure(const struct frame *frame);
/* Whether the innermost `runtime_frames` keep blocks, though they have no names to say so. */
bool site_ends_in_private_work(const struct site *site, size_t runtime_frames);
