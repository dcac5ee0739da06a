/* Where in a file to put probes. The choice decides the cost: the kernel emulates a few kinds of
 * instruction, and single-steps all others at about twenty times the price. */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/unwind/unwind.h"

/* The probes on allocators, and on a runtime's wrappers of them. */
#define ALLOC_FAMILY "alloc"

/* Where a function's result is. */
enum probe_result {
    RESULT_UNUSED,
    RESULT_RETURNED,
    RESULT_STORED,        /* in part through a pointer */
    RESULT_OF_SYSTEM_CALL /* if the function makes one itself; else returned */
};

/* A function to probe. Its BPF programs are FAMILY_entry and FAMILY_exit. */
struct probe_request {
    const char *family;
    const char *name; /* for messages */
    uint64_t vaddr, size;
    uint8_t op;
    uint8_t arguments[COOKIE_OPERANDS]; /* for each operand: the argument, from 1; 0 for none */
    enum probe_result result;
    bool skip_entry; /* only the result is wanted */
};

/* In the order of attaching, so that no entry goes without its result. */
enum probe_kind {
    PROBE_EXIT,
    PROBE_ENTRY,
};

/* The probes that run one program. */
struct probe_group {
    const char *family;
    enum probe_kind kind;
    VEC(uint64_t) offsets; /* in the file */
    VEC(uint64_t) cookies;
};

/* How one function came out, for `doctor`. */
struct probe_placement {
    const char *family, *name;
    bool failed;
    bool escapes;               /* by an indirect jump: a call that takes it may be lost */
    unsigned emulated, stepped; /* probes; a stepped one that only a failure meets is left out */
    uint64_t entry_offset;      /* from the start of the function */
};

struct probe_plan {
    VEC(struct probe_group) groups;
    VEC(struct probe_placement) placements;
};

/* Fills an empty plan. Of several requests for one address, the first counts. */
void probe_plan_build(struct elf_file *file, const struct unwind_table *unwind,
                      const struct probe_request *requests, size_t count, struct probe_plan *plan);
void probe_plan_release(struct probe_plan *plan);
