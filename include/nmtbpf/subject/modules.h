/* Every ELF file that a tracked process has mapped, read once however many processes map it. A file
 * is closed when no process maps it any more, but its module stays, and with it its names. */
#pragma once

#include "nmtbpf/heap/allocators.h"
#include "nmtbpf/probe/probes.h"
#include "nmtbpf/subject/file_tables.h"
#include "nmtbpf/subject/rules.h"
#include "nmtbpf/symbolize/downloads.h"

#define SPLIT_FAMILY "split"

/* No field changes once it is made. */
struct module {
    uint16_t id;
    const char *name, *path;
    struct elf_file *file;
    struct symbolizer *symbolizer;
    struct file_allocators allocators;
    struct file_troubles troubles;
    struct probe_plan plan, gates, splits;
    unsigned gate_ops; /* a bit for each enum gate_op among those */
    bool is_program;
    bool makes_own_calls; /* to the kernel, whatever C library it has */
    uint32_t rows;        /* that the kernel holds */
    bool rows_dropped;    /* its table was full */
    uint8_t rule;         /* the category that a module rule gives, or 0 */
    bool *rules_matched;  /* for each rule of the set */
};

struct module_options {
    struct probes *probes;
    const struct rule_set *rules;
    bool with_malloc;
    unsigned gate_ops;           /* that are wanted */
    struct downloads *downloads; /* may be NULL */
};

struct module_registry;

struct module_registry *module_registry_create(const struct module_options *options);
/* Accepts NULL. */
void module_registry_destroy(struct module_registry *registry);

/* These three are for one thread. */

/* The module that `vma` maps. -ENOEXEC if that is no ELF file of ours; or an error of the opener's.
 * `program` is the name of the target's. */
int module_registry_take(struct module_registry *registry, const struct target *target,
                         const char *program, const struct vma *vma, const struct module **out);
/* For one more mapping of a module that still has one. */
void module_registry_take_again(struct module_registry *registry, const struct module *module);
/* That mapping has gone. Accepts NULL. */
void module_registry_drop(struct module_registry *registry, const struct module *module);

/* For any thread. NULL if no module has that id. */
const struct module *module_registry_get(const struct module_registry *registry, uint64_t id);
