/* The interface to a language runtime. An adapter only reads the target, fills a code map and
 * claims memory; others place its probes and hand it their events. A new one is a folder and one
 * line in registry.c. */
#pragma once

#include "nmtbpf/abi/jit_abi.h"
#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/model/report.h"
#include "nmtbpf/model/traits.h"
#include "nmtbpf/owner/guide.h"
#include "nmtbpf/probe/probe_plan.h"
#include "nmtbpf/runtime/code_map.h"
#include "nmtbpf/target/target.h"

#define RUNTIME_MAX_PROBES 6
#define RUNTIME_PROBE_FAMILY "jit"

/* As NMT names it. */
#define CATEGORY_JAVA_HEAP "Java Heap"

/* What an adapter is given. It outlasts the adapter. */
struct runtime_host {
    const struct target *target;
    struct remote *remote; /* remote.h */
    struct code_map *code;
    uint8_t source;
    bool by_instruction; /* an entry for each guest instruction, where the runtime tells */
};

struct runtime_module {
    struct elf_file *file;
    uint64_t bias;
    const char *name;
    /* The id of the process's category of that name, or 0. NULL when there is no process. */
    uint16_t (*find_category)(void *context, const char *name);
    void *context;

    /* Filled by `open`. */
    struct probe_request probes[RUNTIME_MAX_PROBES];
    size_t probe_count;
    bool probes_missing; /* there is no symbol to place one on, or no safe place */
};

enum scan_depth {
    SCAN_UNPROBED, /* only the code that no probe announces; must be quick */
    SCAN_CHANGES,  /* all code, keeping the names of what events have announced */
    SCAN_ALL,      /* events were missed: name everything anew */
};

struct runtime_frames {
    VEC(struct frame) frames; /* innermost first */
    struct string_pool *strings;
};

struct compiled_code;

/* Calls come one at a time. Those marked optional may be NULL. */
struct runtime_ops {
    const char *name;
    const struct memory_owner *owner; /* optional; it shares no state with the rest */
    const struct heap_guide *guide;   /* likewise */
    struct traits traits;

    bool makes_own_calls; /* to the kernel, in a file that the owner lives in */

    /* Optional: fills the zeroed `code` from a file alone. False if it is not this runtime's. */
    bool (*read_code)(const struct elf_file *file, bool is_program, struct compiled_code *code);

    /* A runtime that only claims memory has none of the rest, and reports do not name it. */

    /* The hook is often linked into programs that compile nothing: report it once there is code. */
    bool often_unused;

    /* Looks at the file alone, which may not be relocated yet. Returns 0, -ENOENT if it is not
     * this runtime, or another error if it is a version that is not understood. */
    int (*open)(const struct runtime_host *host, struct runtime_module *module, void **self,
                struct error *err);
    void (*close)(void *self);
    /* Optional. Called until it stops returning -EAGAIN, and before all that follow. Another error
     * means a version that is not understood. */
    int (*start)(void *self, struct error *err);
    /* Optional: fills its own part of `layout`. It may run beside any other call, so it reads only
     * what `open` set, and if `started` what `start` did. */
    void (*describe)(const void *self, bool started, struct jit_layout *layout);

    /* Optional: says what cannot be seen in this process. */
    void (*warn)(const void *self, struct report *report);

    /* A runtime without a JIT has none of the rest. */

    /* Returns false if the code was gone before it could be read. */
    bool (*event)(void *self, const struct jit_event *event);
    /* Adds or keeps the code that is in memory. Returns true if it saw all of it. */
    bool (*scan)(void *self, enum scan_depth depth, int64_t time_ns);
    /* Optional: after a scan and the events that came during it, looks for missing names. */
    void (*find_names)(void *self);
    /* Optional: the address range that is reserved for code. */
    void (*reserved)(void *self, uint64_t *start, uint64_t *end);
    /* Optional: adds the frames for a JIT_FRAME event, if it can name them. */
    void (*name_frame)(void *self, const struct jit_event *event, struct runtime_frames *out);
};

/* Ends with NULL. The first that recognises a file has it. */
extern const struct runtime_ops *const runtime_registry[];

/* Returns how many probes belong in the file, whichever process maps it. */
size_t runtime_find_probes(struct elf_file *file, struct probe_request probes[RUNTIME_MAX_PROBES]);
/* Likewise those on a runtime's wrappers of malloc. They come and go with the allocator's. */
size_t runtime_find_tag_probes(struct elf_file *file,
                               struct probe_request probes[RUNTIME_MAX_PROBES]);
/* Whether the file forks, execs and exits without the C library. */
bool runtime_makes_own_calls(struct elf_file *file);
