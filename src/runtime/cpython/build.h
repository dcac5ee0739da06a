/* Which CPython a file holds, and how that lays out what every reader of it needs. */
#pragma once

#include "nmtbpf/abi/script_abi.h"
#include "nmtbpf/base/error.h"
#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/target/remote.h"

#define CPYTHON_EVALUATOR "_PyEval_EvalFrameDefault"

/* Offsets from the end of an object's head, which `layout.object_bytes` gives. Its type is the word
 * before that. */
#define CPYTHON_SIZE 0 /* of a string, a tuple or bytes */
#define CPYTHON_TYPE_NAME 8
#define CPYTHON_TYPE_BASIC_SIZE 16
#define CPYTHON_TYPE_FLAGS 152

struct cpython_build {
    unsigned minor; /* 11 for 3.11 */
    bool free_threaded;
    uint64_t runtime; /* the address of _PyRuntime */
    struct cpython_layout layout;
};

/* From the file alone, whose own types must have the sizes that the layout expects. -ENOENT if it
 * holds no interpreter; -ENOTSUP, with a message, for one that is not understood. */
int cpython_build_read(struct elf_file *file, uint64_t bias, struct cpython_build *build,
                       struct error *err);
/* Holds the layout against the live process. -EAGAIN while no interpreter has a thread; -ENOTSUP,
 * with a message, if it does not fit. */
int cpython_build_check(const struct cpython_build *build, struct remote *remote,
                        struct error *err);

/* Writes a `str` as UTF-8 that is not yet clean, cut to fit. False if it is none, or is an instance
 * of a subclass, whose text lies elsewhere. */
bool cpython_read_string(const struct cpython_build *build, struct remote *remote, uint64_t address,
                         char *text, size_t capacity);
