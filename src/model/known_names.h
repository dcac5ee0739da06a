/* The functions and modules that frame folding knows by name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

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
