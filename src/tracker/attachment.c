/* A process's links. They come in parts, so that the costly ones can be taken away and put back. */
#include "internal.h"

/* Whether an entry probe of the malloc family can end a block's life, as free and realloc do. */
static bool may_free(uint64_t cookie)
{
    uint8_t op = cookie & 0xff;

    return op != ALLOC_STRING && op != ALLOC_TAG &&
           (cookie >> COOKIE_OPERAND_SHIFT(ALLOC_OLD) & COOKIE_NO_OPERAND) != COOKIE_NO_OPERAND;
}

static enum probe_part part_of(const struct probe_group *group, uint64_t cookie)
{
    if (strcmp(group->family, ALLOC_FAMILY) == 0)
        return group->kind == PROBE_ENTRY && may_free(cookie) ? PART_FREES : PART_ALLOCATIONS;
    return strcmp(group->family, MAPPING_FAMILY) == 0 ? PART_MAPPINGS : PART_LASTING;
}

/* Adds one part of `whole` to `plan`. */
static void select_part(const struct probe_plan *whole, enum probe_part part,
                        struct probe_plan *plan)
{
    vec_for_each (group, &whole->groups) {
        struct probe_group selected = {.family = group->family, .kind = group->kind};

        for (size_t i = 0; i < group->offsets.count; i++) {
            if (part_of(group, group->cookies.items[i]) == part) {
                vec_push(&selected.offsets, group->offsets.items[i]);
                vec_push(&selected.cookies, group->cookies.items[i]);
            }
        }
        if (selected.offsets.count)
            vec_push(&plan->groups, selected);
    }
}

static int link_module(struct process *process, const struct module *module, enum probe_part part,
                       struct error *err)
{
    struct attachment *attachment = &process->attachment;
    struct probe_plan plan = {0};

    select_part(&module->plan, part, &plan);

    AUTO_CLOSE int fd = plan.groups.count ? target_file_handle(elf_file_source(module->file)) : -1;
    int rc = plan.groups.count && fd < 0
                 ? fail(err, fd, "%s", target_file_strerror(fd))
                 : probes_attach(process->tracker->probes, &plan, fd, process->bpf.pid,
                                 attachment->anchor, &attachment->links[part], err);

    probe_plan_release(&plan);
    if (!rc || target_has_exited(process->target))
        return 0;
    error_prefix(err, "cannot probe %s", module->path);
    process_mark_probes_missing(process);
    process_add_loss(process, "probe_refused");
    process_warn(process, "%s", err->text);
    return rc;
}

int attachment_add(struct process *process, struct module *module, bool held, struct error *err)
{
    struct attachment *attachment = &process->attachment;
    int rc = 0;

    vec_for_each (attached, &attachment->modules) {
        if (*attached == module)
            return 0;
    }
    if (!module->plan.groups.count)
        return 0;
    vec_push(&attachment->modules, module);
    if (!held && module->allocators.name)
        process_add_loss(process, "library_load_gap");
    for (enum probe_part part = 0; !rc && part < PROBE_PARTS; part++)
        rc = attachment->on[part] ? link_module(process, module, part, err) : 0;
    return rc;
}

int attachment_turn_on(struct process *process, enum probe_part part, struct error *err)
{
    struct attachment *attachment = &process->attachment;
    int rc = 0;

    if (attachment->on[part])
        return 0;
    attachment->on[part] = true;
    vec_for_each (module, &attachment->modules) {
        if (attachment->anchor && link_module(process, *module, part, err))
            rc = -EIO;
    }
    return rc;
}

void attachment_turn_off(struct process *process, enum probe_part part)
{
    process->attachment.on[part] = false;
    probes_detach(process->tracker->probes, &process->attachment.links[part]);
}

void attachment_turn_all_off(struct process *process)
{
    for (enum probe_part part = PROBE_PARTS; part-- > 0;)
        attachment_turn_off(process, part);
}

void attachment_move_anchor(struct process *process)
{
    struct attachment *attachment = &process->attachment;
    struct attachment old = *attachment;
    struct error err; /* the process's warnings have it too */

    /* A classic link has gone quiet. A multi-link still works, until anyone detaches from the same
     * functions, so it is replaced in good time and nothing is lost. */
    if (attachment->anchor != process->bpf.pid || !process->tracker->features.multi_link)
        process_add_loss(process, "thread_exit_gap");
    *attachment = (struct attachment){.modules = old.modules,
                                      .anchor = target_other_thread(process->target, old.anchor)};
    process->bpf.state->anchor_tid = attachment->anchor;
    for (enum probe_part part = 0; part < PROBE_PARTS; part++) {
        if (old.on[part])
            attachment_turn_on(process, part, &err);
    }
    for (enum probe_part part = PROBE_PARTS; part-- > 0;)
        probes_detach(process->tracker->probes, &old.links[part]);
}

void attachment_clean_children(const struct process *process)
{
    const struct attachment *attachment = &process->attachment;

    if (attachment->anchor != process->bpf.pid)
        return;
    vec_for_each (module, &attachment->modules) {
        AUTO_CLOSE int fd = target_file_handle(elf_file_source((*module)->file));
        struct probe_plan plan = {0};

        for (enum probe_part part = 0; part < PROBE_PARTS; part++) {
            if (attachment->on[part])
                select_part(&(*module)->plan, part, &plan);
        }
        probes_clean_children(process->tracker->probes, &plan, fd, process->bpf.pid);
        probe_plan_release(&plan);
    }
}
