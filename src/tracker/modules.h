/* Every ELF file that a tracked process has mapped, read once however many processes map it. They
 * stay until nmtbpf ends, so that names outlive the process and the file on disk. */
#pragma once

#include "rules.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/heap/allocators.h"
#include "nmtbpf/probe/probes.h"

struct module {
    uint16_t id;
    const char *name, *path;
    struct elf_file *file;
    struct symbolizer *symbolizer;
    struct file_allocators allocators;
    struct probe_plan plan;
    uint32_t mappings;   /* of its code, in all processes */
    uint32_t rows;       /* that the kernel holds */
    bool rows_dropped;   /* its table was full */
    uint8_t rule;        /* the category that a module rule gives, or 0 */
    bool *rules_matched; /* for each rule of the set */
};

struct module_registry {
    struct probes *probes;
    const struct rule_set *rules;
    bool with_malloc;
    struct table by_identity;
    struct module *vdso;
    struct arena arena;
    size_t count, names_budget;
    /* Never moves, so that other threads can read the modules that they have heard of. */
    struct module *by_id[PROBES_MAX_MODULES + 1];
};

/* The module that `vma` maps. -ENOEXEC if that is no ELF file of ours. */
int module_registry_load(struct module_registry *registry, const struct target *target,
                         const struct vma *vma, struct module **out);
/* One of its mappings has gone. Accepts NULL. */
void module_registry_unmap(struct module_registry *registry, struct module *module);
void module_registry_release(struct module_registry *registry);
