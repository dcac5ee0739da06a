/* One program in one process: exec ends it and starts another. No field changes once it is made,
 * and any thread may use what the fields point to. */
#pragma once

#include "nmtbpf/base/shared.h"
#include "nmtbpf/ledger/categories.h"
#include "nmtbpf/probe/probes.h"
#include "nmtbpf/runtime/jit_watch.h"
#include "nmtbpf/subject/modules.h"
#include "nmtbpf/subject/notes.h"

#include <time.h>

/* What all subjects of a run have in common. It outlasts them. */
struct run_context {
    struct probes *probes;
    struct jit_hub *jit;
    const struct rule_set *rules;
    struct module_registry *modules;
};

struct subject {
    struct shared shared; /* reports hold it, for the names */
    struct run_context run;
    struct target *target;
    struct tracked_process bpf;
    struct categories *categories;
    struct notes *notes;
    struct jit_watch *jit;
    char *command, *program, *directory;
    bool from_start;
    bool forked;  /* it has run no program of its own */
    bool newborn; /* tracked since that fork, so its older blocks are its parent's */
    int64_t first_anonymous_bytes; /* of one that is forked or attached to */
    int64_t started_ms;
    time_t started_at;
};

/* Takes `target`, also on failure. Its probes count nothing yet. */
int subject_create(const struct run_context *run, struct target *target, bool from_start,
                   struct jit_watch_options jit, struct subject **out, struct error *err);
/* Once nothing reads the process or the kernel's tables any more: frees all but the names. */
void subject_close(const struct subject *subject);
