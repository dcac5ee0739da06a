/* Which of a process's memory is JIT code, and which module mapped it. */
#include "internal.h"

#include <sys/mman.h>

/* Shared anonymous memory shows as a deleted /dev/zero. */
static bool is_anonymous(const struct vma *vma)
{
    return !*vma->path || starts_with(vma->path, "[anon") || starts_with(vma->path, "/dev/zero");
}

static bool is_module(const struct process *process, uint16_t category)
{
    return category >= CATEGORY_ID_FIRST_RULE + process->tracker->rules.categories.count;
}

/* The mapping's category says who made it, but only until it becomes Code. */
static const char *maker_of(struct process *process, const struct mapping *mapping)
{
    if (mapping->site && is_module(process, mapping->category))
        table_put(&process->code_makers, mapping->site,
                  (void *)process->category_names[mapping->category]);
    return table_get(&process->code_makers, mapping->site);
}

void code_memory_label(struct process *process, const struct vma_list *vmas)
{
    struct mapping_list list = {0};
    uint64_t reserved_start, reserved_end;

    jit_watch_reserved(process->jit, &reserved_start, &reserved_end);
    mapping_table_list(process->mappings, &list);
    process->jit_mappings.count = 0;
    vec_for_each (mapping, &list.mappings) {
        const struct vma *vma = vma_list_find(vmas, mapping->start);
        struct region_label label = {mapping->start, mapping->end, CATEGORY_ID_CODE, true};

        if (vma && is_anonymous(vma) && (mapping->prot & PROT_EXEC) &&
            mapping->category != CATEGORY_ID_THREAD) {
            vec_push(&process->jit_mappings,
                     (struct jit_mapping){mapping->start, mapping->end, vma->resident,
                                          maker_of(process, mapping)});
        } else {
            label.start = MAX(label.start, reserved_start);
            label.end = MIN(label.end, reserved_end);
        }
        /* A rule's category stands, and code in a malloc block is counted there. */
        if (label.start < label.end &&
            (is_module(process, mapping->category) || mapping->category == CATEGORY_ID_UNKNOWN ||
             mapping->category == CATEGORY_ID_SHARED_MEMORY))
            mapping_table_label(process->mappings, &label);
    }
    vec_free(&list.mappings);
}
