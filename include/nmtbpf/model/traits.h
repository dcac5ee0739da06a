/* What the lower layers need to know of a runtime or an allocator. It is plain data, since it must
 * also serve a saved report, where there is no process to recognise. */
#pragma once

#include <stddef.h>

enum name_role {
    RUNTIME_MODULE,
    LOADER_MODULE,
    ALLOCATOR_MODULE,
    WRAPPER_FUNCTION, /* only passes a request for memory on */
    RUNTIME_FUNCTION, /* of the C and C++ libraries, for programs that link them in */
    /* Whatever is allocated beneath one, with no code of the program between, stays the runtime's.
     */
    KEEPING_FUNCTION,
    /* A virtual machine frees none of its own structures as it exits. What its services allocate,
     * such as direct buffers, is the application's. */
    MACHINE_MODULE,
    MACHINE_FUNCTION, /* of one that is compiled into the program */
    MACHINE_SERVICE,
    RUNTIME_CATEGORY,   /* regions that a runtime maps, even if from the program's own file */
    INTERPRETER_MODULE, /* runs the application, and so is never it */
    /* Code that the application only uses: a language's standard library, or a dependency that is
     * compiled in. A mark may stand anywhere in the name of a function or of its file. */
    PLATFORM_FUNCTION,
    PLATFORM_FILE,
    PLATFORM_MARK,
    SCRIPT_MARK,  /* of a function with source code, in a perf map that gives no file */
    PACKAGE_MARK, /* in the path of a script that has been installed */
    /* What a library of a script allocates while it is being loaded stays the interpreter's. */
    MODULE_BODY,
    MAIN_MARK, /* in the path of a body that is the program, and no library */
    LOADER_FILE,
    /* An extension that keeps small blocks which it has freed for its next caller. */
    RECYCLING_MODULE,
    POOL_FUNCTION, /* hands out parts of chunks, and gets another when they are used up */
    POOL_CREATOR,  /* makes a pool, which its caller has to destroy */
    NAME_ROLES,
};

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Any part may be left out. */
struct traits {
    /* One that ends in '*' is a prefix, and no other of its role may begin with it. */
    const char *const *names[NAME_ROLES];

    /* An allocator that a runtime carries and that needs neither probes nor a warning, since its
     * memory is counted in another way. */
    struct {
        const char *marker; /* a symbol of the file that carries it */
        /* One that the file keeps to itself, not offering it as malloc. NULL stands for a malloc of
         * the file's own that passes its calls on to the C library's. */
        const char *allocator;
    } exempt;

    /* The row of a collected heap, which nmtbpf cannot look into, and the tool that can. */
    struct {
        const char *category, *next_step;
    } own_heap;

    struct {
        const char *no_debug_frame_with; /* a section, of files whose .debug_frame would mislead */
        const char *const *outermost;    /* the names that the function where stacks end may have */
        /* The code at the entry point of files that have neither CFI nor frame pointers. */
        const char *bare_x86_64_start;
    } unwind;
};

/* What to do about growth in that category, if it is a collected heap; else NULL. */
const char *own_heap_next_step(const char *category);

/* Each ends in NULL. The two registries define them. */
extern const struct traits *const runtime_traits[], *const allocator_traits[];
/* Those two, and the plain libraries'. */
extern const struct traits *const *const all_traits[];

#define traits_for_each(each)                                                                      \
    for (const struct traits *const *const *each##_list = all_traits; *each##_list; each##_list++) \
        for (const struct traits *const *(each) = *each##_list; *(each); (each)++)
