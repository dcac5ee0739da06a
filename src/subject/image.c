#include "nmtbpf/subject/image.h"

#include "nmtbpf/probe/gates.h"

#include <sys/mman.h>

struct update {
    const struct subject *subject;
    const struct vma_list *vmas;
    struct image *image;
    const struct image *parent;
};

static void destroy(void *self)
{
    struct image *image = self;

    vec_free(&image->code);
    vec_free(&image->probed);
    vec_free(&image->modules);
    free(image);
}

static void warn_of_gaps(struct notes *notes, const struct module *module)
{
    if (module->troubles.code)
        notes_warn(notes, "%s %s", module->name, module->troubles.code);
    if (module->troubles.allocator)
        notes_warn(notes, "%s %s", module->name, module->troubles.allocator);
    if (module->allocators.untraced) {
        notes_mark_probes_missing(notes);
        notes_warn(notes, "%s has %s, which is not traced: the malloc figures leave its blocks out",
                   module->name, module->allocators.untraced);
    }
    for (size_t i = 0; i < module->allocators.unlisted_count; i++)
        notes_warn(notes,
                   "%s has %s, which seems to allocate or free and which nmtbpf does not know: if "
                   "it is called, the malloc figures may be wrong",
                   module->name, module->allocators.unlisted[i]);
    vec_for_each (placement, &module->plan.placements) {
        if (placement->failed && strcmp(placement->family, RUNTIME_PROBE_FAMILY) != 0) {
            notes_mark_probes_missing(notes);
            notes_warn(notes, "%s in %s cannot be probed safely, so its calls are not counted",
                       placement->name, module->name);
        }
    }
    if (module->rows_dropped)
        notes_warn(notes, "no room for the unwind table of %s: stacks may end there", module->name);
}

static void adopt_module(const struct update *update, const struct module *module)
{
    struct image *image = update->image;

    vec_for_each (other, &image->modules) {
        if (*other == module)
            return;
    }
    vec_push(&image->modules, module);
    warn_of_gaps(update->subject->notes, module);
    if (module->is_program)
        image->program = module;
}

static uint16_t category_of(const struct subject *subject, const struct module *module)
{
    uint16_t category = categories_id(subject->categories, module->name);

    if (!category)
        notes_warn(subject->notes,
                   "more than %d categories: further modules count as " CATEGORY_UNKNOWN,
                   CATEGORY_ID_LIMIT);
    return category ? category : CATEGORY_ID_UNKNOWN;
}

/* False for a second mapping of some of a file's code, with no data around it, and once the file
 * has been unloaded. */
static bool is_whole_file(const struct code_mapping *code, const struct vma_list *vmas)
{
    uint64_t start, end;

    elf_file_extent(code->module->file, &start, &end);

    const struct vma *first = vma_list_find(vmas, code->bias + start);

    return first && first->inode == code->inode && first->offset == 0;
}

static void note_whole_file(const struct update *update, const struct code_mapping *code)
{
    const struct module *module = code->module;

    jit_watch_add_module(update->subject->jit, module->file, code->bias, module->name,
                         &module->plan);
    vec_for_each (known, &update->image->probed) {
        if (known->module == module && known->start < code->end && code->start < known->end)
            return;
    }
    if (module->plan.groups.count || module->gates.groups.count)
        vec_push(&update->image->probed, *code);
}

static bool maps_code(const struct vma *vma, const struct code_mapping *code)
{
    return vma && code && vma->start == code->start && vma->end == code->end &&
           vma->offset == code->offset && vma->inode == code->inode && (vma->prot & PROT_EXEC);
}

/* Finding a file is most of what a known module costs, and a fork has dozens of its parent's. */
static int take_module(const struct update *update, const struct vma *vma,
                       const struct module **out)
{
    const struct subject *subject = update->subject;
    const struct code_mapping *inherited = image_find(update->parent, vma->start);

    if (!maps_code(vma, inherited) || !inherited->module)
        return module_registry_take(subject->run.modules, subject->target, subject->program, vma,
                                    out);
    module_registry_take_again(subject->run.modules, *out = inherited->module);
    return 0;
}

static struct code_mapping load_code(const struct update *update, const struct vma *vma)
{
    const struct subject *subject = update->subject;
    struct code_mapping code = {vma->start, vma->end, vma->offset, vma->inode, 0, NULL};
    struct code_range range = {0};
    const struct module *module = NULL;
    int rc = take_module(update, vma, &module);

    if (!rc && elf_file_bias(module->file, vma->start, vma->offset, &code.bias)) {
        code.module = module;
        adopt_module(update, module);
        if (is_whole_file(&code, update->vmas))
            note_whole_file(update, &code);
        range = (struct code_range){
            .bias = code.bias,
            .rows = module->rows,
            .module = module->id,
            .category = category_of(subject, module),
            .rule = module->rule,
            .flags = module->allocators.code_flags,
            .identity = code_mapping_identity(&code),
        };
    } else if (!rc) {
        module_registry_drop(subject->run.modules, module);
    } else if (rc != -ENOEXEC && rc != -ENOENT && rc != -ESRCH) {
        notes_warn(subject->notes, "cannot read %s (%s): its code has no names, stacks or probes",
                   vma->path, target_file_strerror(rc));
        if (is_shortage(-rc)) {
            update->image->shortage = rc;
            notes_mark_probes_missing(subject->notes);
        }
    }
    if (probes_set_code(subject->run.probes, &subject->bpf, code.start, code.end, &range))
        notes_add_loss(subject->notes, "no_kernel_memory", 1);
    return code;
}

static int compare_with_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct code_mapping *code = element;

    return address < code->start ? -1 : address >= code->end;
}

const struct code_mapping *image_find(const struct image *image, uint64_t address)
{
    if (!image || !image->code.count)
        return NULL;
    return bsearch(&address, image->code.items, image->code.count, sizeof(struct code_mapping),
                   compare_with_address);
}

bool image_lacks(const struct image *image, const struct vma *vma)
{
    return (vma->prot & PROT_EXEC) && (vma->inode || strcmp(vma->path, "[vdso]") == 0) &&
           !maps_code(vma, image_find(image, vma->start));
}

/* What has gone goes first, since new code may lie where it did. */
static void carry_over(const struct update *update, const struct image *old, uint64_t known_until)
{
    const struct subject *subject = update->subject;

    vec_for_each (module, &old->modules)
        vec_push(&update->image->modules, *module);
    update->image->program = old->program;
    vec_for_each (code, &old->code) {
        if (code->start >= known_until || maps_code(vma_list_find(update->vmas, code->start), code))
            continue;
        probes_set_code(subject->run.probes, &subject->bpf, code->start, code->end, NULL);
        module_registry_drop(subject->run.modules, code->module);
    }
    vec_for_each (code, &old->probed) {
        if (code->start >= known_until || is_whole_file(code, update->vmas))
            vec_push(&update->image->probed, *code);
    }
}

/* Any other allocator replaces the C library's, unless a library keeps it to itself. */
static const char *find_allocator(const struct image *image)
{
    const char *name = NULL;

    vec_for_each (module, &image->modules) {
        const struct file_allocators *found = &(*module)->allocators;

        if (found->is_private)
            continue;
        if (found->name && !found->is_c_library)
            return found->name;
        name = name ? name : found->name;
    }
    return name;
}

struct allocator_list image_allocators(const struct image *image)
{
    struct allocator_list list = {0};

    vec_for_each (module, &image->modules) {
        const struct allocator_list *copies = &(*module)->allocators.copies;

        for (size_t i = 0; i < copies->count; i++)
            allocator_list_add(&list, copies->items[i]);
    }
    return list;
}

/* Only a program without sections can be packed, which spares all others a look at their file. */
static void warn_if_packed(const struct image *image, const struct subject *subject)
{
    bool is_plain = image->program && elf_file_has_section(image->program->file, ".text");
    const char *trouble = is_plain ? NULL : program_trouble(subject->target);

    if (trouble)
        notes_warn(subject->notes, "%s %s", subject->program, trouble);
}

static void guard_probed_code(const struct image *image, const struct subject *subject,
                              bool is_first)
{
    struct guarded_code guarded = {0};

    for (size_t i = 0; i < MIN(image->probed.count, MAX_GUARDED_RANGES); i++) {
        guarded.ranges[i].start = image->probed.items[i].start;
        guarded.ranges[i].end = image->probed.items[i].end;
    }
    if (is_first && subject->from_start && image_awaits_libraries(image)) {
        vec_for_each (code, &image->code)
            guarded.first_code_bytes += code->end - code->start;
    }
    probes_guard_code(subject->run.probes, &subject->bpf, &guarded);
}

const struct image *image_update(const struct image *old, const struct image *parent,
                                 const struct subject *subject, const struct vma_list *vmas,
                                 uint64_t known_until, const _Atomic bool *cancelled)
{
    struct image *image = mem_alloc(1, sizeof(*image));
    const struct update update = {subject, vmas, image, parent};

    image->shared = SHARED(destroy);
    if (old)
        carry_over(&update, old, known_until);
    vec_for_each (vma, &vmas->vmas) {
        const struct code_mapping *known = image_find(old, vma->start);

        if (maps_code(vma, known))
            vec_push(&image->code, *known);
        else if (image_lacks(old, vma) && !*cancelled)
            vec_push(&image->code, load_code(&update, vma));
    }
    for (size_t i = 0; old && i < old->code.count; i++) {
        if (old->code.items[i].start >= known_until)
            vec_push(&image->code, old->code.items[i]);
    }
    if (!old)
        warn_if_packed(image, subject);
    image->allocator = find_allocator(image);
    guard_probed_code(image, subject, !old);
    return image;
}

void image_forget_code(const struct image *image, const struct subject *subject)
{
    vec_for_each (code, &image->code)
        probes_set_code(subject->run.probes, &subject->bpf, code->start, code->end, NULL);
}

void image_drop_modules(const struct image *image, struct module_registry *registry)
{
    vec_for_each (code, &image->code)
        module_registry_drop(registry, code->module);
}

bool image_has_same_probes(const struct image *image, const struct image *other)
{
    bool same = image->allocator == other->allocator && image->probed.count == other->probed.count;

    for (size_t i = 0; same && i < image->probed.count; i++)
        same = image->probed.items[i].module == other->probed.items[i].module;
    return same;
}

bool image_awaits_libraries(const struct image *image)
{
    return image->program && elf_file_has_interpreter(image->program->file) && !image->allocator;
}

/* A launched program has not loaded its libraries yet, so it is asked whether it needs any. */
bool image_bypasses_libc(const struct image *image)
{
    vec_for_each (module, &image->modules) {
        vec_for_each (placement, &(*module)->plan.placements) {
            if (!placement->failed && strcmp(placement->family, MAPPING_FAMILY) == 0)
                return false;
        }
    }
    return image->program && elf_file_is_static(image->program->file) &&
           !image->program->allocators.is_loader;
}

bool image_has_gates(const struct image *image)
{
    const struct module *program = image->program;
    unsigned ops = 0;

    if (!program || program->makes_own_calls)
        return false;
    vec_for_each (module, &image->modules)
        ops |= (*module)->gate_ops;
    /* A loader's gate brings the C library's. */
    if (elf_file_has_interpreter(program->file) || !elf_file_is_static(program->file) ||
        program->allocators.is_loader)
        return ops >> GATE_LIBRARIES & 1;
    return ops >> GATE_EXIT & 1;
}
