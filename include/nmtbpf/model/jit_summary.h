/* The code that a target's JIT compilers have made, as a report carries it. */
#pragma once

#include "nmtbpf/model/report.h"

/* One kind or tier of live code. */
struct jit_kind {
    const char *name; /* a snake_case key: "c1", "c2", "baseline", "optimized", "regexp", ... */
    int64_t code_bytes, entries;
};

struct jit_summary {
    const char *runtime;          /* "hotspot", "v8", "gdb-jit", "qemu-user" or "generic" */
    int64_t code_bytes;           /* of live code: the sum over the kinds */
    int64_t entries;              /* live functions, stubs or blocks: the sum over the kinds */
    const char *perf_map;         /* the file that nmtbpf keeps current; NULL if it writes none */
    const struct jit_kind *kinds; /* the largest first */
    size_t kind_count;
};
