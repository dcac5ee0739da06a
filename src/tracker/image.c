/* The files that a process has mapped as code: their ranges for the unwinder, and their names. */
#include "internal.h"

#include <sys/mman.h>

static void warn_of_gaps(struct process *process, const struct module *module)
{
    if (module->allocators.untraced) {
        process_mark_probes_missing(process);
        process_warn(process,
                     "%s has %s, which is not traced: the malloc figures leave its blocks out",
                     module->name, module->allocators.untraced);
    }
    vec_for_each (placement, &module->plan.placements) {
        if (placement->failed && strcmp(placement->family, RUNTIME_PROBE_FAMILY) != 0) {
            process_mark_probes_missing(process);
            process_warn(process, "%s in %s cannot be probed safely, so its calls are not counted",
                         placement->name, module->name);
        }
    }
    if (module->rows_dropped)
        process_warn(process, "no room for the unwind table of %s: stacks may end there",
                     module->name);
}

/* Returns the module's category. */
static uint16_t adopt_module(struct process *process, struct module *module)
{
    bool known = false;

    pthread_mutex_lock(&process->tracker->lock);
    vec_for_each (other, &process->modules)
        known |= *other == module;
    if (!known)
        vec_push(&process->modules, module);

    uint16_t category = categories_id(process->categories, module->name);

    pthread_mutex_unlock(&process->tracker->lock);
    if (!known)
        warn_of_gaps(process, module);
    if (!category)
        process_warn(process, "more than %d categories: further modules count as " CATEGORY_UNKNOWN,
                     CATEGORY_ID_LIMIT);
    return category ? category : CATEGORY_ID_UNKNOWN;
}

/* False for a second mapping of some of a file's code, as node makes, with no data around it. */
static bool is_whole_file(const struct code_mapping *code, const struct vma_list *vmas)
{
    uint64_t start, end;

    elf_file_extent(code->module->file, &start, &end);

    const struct vma *first = vma_list_find(vmas, code->bias + start);

    return first && first->inode == code->inode && first->offset == 0;
}

static struct code_mapping load_code(struct process *process, const struct vma_list *vmas,
                                     const struct vma *vma)
{
    struct code_mapping code = {vma->start, vma->end, vma->offset, vma->inode, 0, NULL};
    struct code_range range = {0};
    struct module *module = NULL;
    int rc = module_registry_load(&process->tracker->modules, process->target, vma, &module);

    if (!rc && elf_file_bias(module->file, vma->start, vma->offset, &code.bias)) {
        code.module = module;
        module->mappings++;
        if (is_whole_file(&code, vmas))
            jit_watch_add_module(process->jit, module->file, code.bias, module->name,
                                 &module->plan);
        range = (struct code_range){
            .bias = code.bias,
            .rows = module->rows,
            .module = module->id,
            .category = adopt_module(process, module),
            .rule = module->rule,
            .flags = module->allocators.code_flags,
        };
    } else if (rc && rc != -ENOEXEC && rc != -ENOENT && rc != -ESRCH) {
        process_warn(process, "cannot read %s (%s): its code has no names, stacks or probes",
                     vma->path, target_file_strerror(rc));
    }
    if (probes_set_code(process->tracker->probes, &process->bpf, code.start, code.end, &range))
        process_add_loss(process, "no_kernel_memory");
    return code;
}

static bool maps_code(const struct vma *vma, const struct code_mapping *code)
{
    return vma && vma->start == code->start && vma->end == code->end &&
           vma->offset == code->offset && vma->inode == code->inode && (vma->prot & PROT_EXEC);
}

static void forget_code(struct process *process, const struct code_mapping *code)
{
    probes_set_code(process->tracker->probes, &process->bpf, code->start, code->end, NULL);
    module_registry_unmap(&process->tracker->modules, code->module);
}

static int update_code(struct process *process, const struct vma_list *vmas, bool held,
                       struct error *err)
{
    struct tracker *tracker = process->tracker;
    __typeof__(process->code) current = {0};
    size_t old = 0;
    int rc = 0;

    /* What has gone goes first, since new code may lie where it did. */
    vec_for_each (code, &process->code) {
        if (!maps_code(vma_list_find(vmas, code->start), code))
            forget_code(process, code);
    }
    vec_for_each (vma, &vmas->vmas) {
        if (!(vma->prot & PROT_EXEC) || (!vma->inode && strcmp(vma->path, "[vdso]") != 0))
            continue;
        while (old < process->code.count && process->code.items[old].start < vma->start)
            old++;

        bool known = old < process->code.count && maps_code(vma, &process->code.items[old]);
        struct code_mapping code = known ? process->code.items[old] : load_code(process, vmas, vma);

        vec_push(&current, code);
        if (!known && code.module && attachment_add(process, code.module, held, err))
            rc = -EIO;
    }
    pthread_mutex_lock(&tracker->lock);
    vec_free(&process->code);
    process->code = current;
    pthread_mutex_unlock(&tracker->lock);
    return rc;
}

int image_update(struct process *process, bool held, struct error *err)
{
    struct tracker *tracker = process->tracker;
    struct vma_list vmas = {0};
    int rc = 0;

    process->bpf.state->rescan_asked = false;
    pthread_mutex_lock(&tracker->lock);
    events_drain(tracker);
    mapping_table_begin_scan(process->mappings);
    pthread_mutex_unlock(&tracker->lock);

    bool alive = target_read_maps(process->target, &vmas, NULL) == 0;

    if (alive)
        rc = update_code(process, &vmas, held, err);

    /* The loader's own mmap calls have no probe. With launch, this keeps the totals and their peaks
     * in step with them. When attached, the first full scan knows more, so that is left to it. */
    books_end_scan(process, alive && process->from_start ? &vmas : NULL, SCAN_NONE);
    vma_list_release(&vmas);
    return rc;
}

void image_forget_code(struct process *process)
{
    vec_for_each (code, &process->code)
        forget_code(process, code);
}

void image_list_code(struct process *process, struct loaded_code_list *list)
{
    pthread_mutex_lock(&process->tracker->lock);
    vec_for_each (code, &process->code) {
        const struct module *module = code->module;

        if (module)
            vec_push(&list->code,
                     (struct loaded_code){code->start, code->end, code->bias, module->file,
                                          module->name, module->allocators.name,
                                          module->allocators.untraced != NULL});
    }
    pthread_mutex_unlock(&process->tracker->lock);
}

const char *image_allocator(const struct process *process)
{
    const char *name = NULL;

    vec_for_each (module, &process->modules) {
        const struct file_allocators *found = &(*module)->allocators;

        if (found->name && !found->is_c_library)
            return found->name;
        name = name ? name : found->name;
    }
    return name;
}
