#include "attachment.h"

#include "nmtbpf/probe/gates.h"

struct linked_file {
    const struct module *module;
    int fd; /* its own: across an exec, the module may let go of the file for a moment */
    struct link_set links[PROBE_PARTS];
};

struct attachment {
    const struct subject *subject;
    VEC(struct linked_file) files;
    bool on[PROBE_PARTS], paused;
    pid_t anchor; /* the thread that the links are tied to; 0 if none is left */
    int rc;
    struct error err;
};

struct attachment *attachment_create(const struct subject *subject)
{
    struct attachment *attachment = mem_alloc(1, sizeof(*attachment));

    attachment->anchor = target_live_thread(subject->target);
    attachment_pass_to(attachment, subject);
    return attachment;
}

void attachment_pass_to(struct attachment *attachment, const struct subject *subject)
{
    attachment->subject = subject;
    subject->bpf.state->anchor_tid = attachment->anchor;
}

/* Whether an entry probe of the malloc family can end a block's life, as free and realloc do. */
static bool may_free(uint64_t cookie)
{
    uint8_t op = cookie;

    return op != ALLOC_STRING && op != ALLOC_TAG &&
           (cookie >> COOKIE_OPERAND_SHIFT(ALLOC_OLD) & COOKIE_NO_OPERAND) != COOKIE_NO_OPERAND;
}

static enum probe_part part_of(const struct probe_group *group, uint64_t cookie)
{
    if (strcmp(group->family, ALLOC_FAMILY) == 0 && group->kind == PROBE_ENTRY &&
        (uint8_t)cookie == ALLOC_DETOUR)
        return PART_DETOURS;
    if (strcmp(group->family, ALLOC_FAMILY) == 0)
        return group->kind == PROBE_ENTRY && may_free(cookie) ? PART_FREES : PART_ALLOCATIONS;
    if (strcmp(group->family, SPLIT_FAMILY) == 0)
        return PART_SPLITS;
    if (strcmp(group->family, GATE_FAMILY) == 0)
        return (uint8_t)cookie >= GATE_MAP ? PART_MAPPINGS : PART_LASTING;
    return strcmp(group->family, MAPPING_FAMILY) == 0 ? PART_MAPPINGS : PART_LASTING;
}

static void select_from(const struct probe_plan *whole, enum probe_part part,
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

/* Adds one part of the module's probes to `plan`. */
static void select_part(const struct module *module, enum probe_part part, struct probe_plan *plan)
{
    select_from(&module->gates, part, plan);
    select_from(&module->plan, part, plan);
    select_from(&module->splits, part, plan);
}

/* Those from `first` to `last` that are on. */
static void link_parts(struct attachment *attachment, struct linked_file *file,
                       enum probe_part first, enum probe_part last)
{
    const struct subject *subject = attachment->subject;
    struct probe_plan plans[PROBE_PARTS] = {0};
    struct link_order orders[PROBE_PARTS];
    size_t count = 0;
    struct error err;

    for (enum probe_part part = first; part <= last; part++) {
        if (!attachment->on[part] || attachment->paused || !attachment->anchor)
            continue;
        select_part(file->module, part, &plans[count]);
        orders[count] = (struct link_order){&plans[count], &file->links[part]};
        count++;
    }
    if (!count)
        return;

    int rc = probes_attach_all(subject->run.probes, orders, count, file->fd, subject->bpf.pid,
                               attachment->anchor, &err);

    while (count > 0)
        probe_plan_release(&plans[--count]);
    if (!rc || target_has_exited(subject->target))
        return;
    error_prefix(&err, "cannot probe %s", file->module->path);
    notes_mark_probes_missing(subject->notes);
    notes_add_loss(subject->notes, "probe_refused", 1);
    notes_warn(subject->notes, "%s", err.text);
    if (!attachment->rc) {
        attachment->rc = rc;
        attachment->err = err;
    }
}

static void link_file(struct attachment *attachment, struct linked_file *file)
{
    link_parts(attachment, file, 0, PROBE_PARTS - 1);
}

static void move_links(struct linked_file *file, struct link_set *to)
{
    for (enum probe_part part = 0; part < PROBE_PARTS; part++) {
        vec_for_each (link, &file->links[part].links)
            vec_push(&to->links, *link);
        vec_free(&file->links[part].links);
    }
}

static void unlink_file(const struct attachment *attachment, struct linked_file *file)
{
    struct link_set all = {0};

    move_links(file, &all);
    probes_detach(attachment->subject->run.probes, &all);
}

void attachment_destroy(struct attachment *attachment)
{
    struct link_set all = {0};

    if (!attachment)
        return;
    vec_for_each (file, &attachment->files) {
        move_links(file, &all);
        cleanup_close(&file->fd);
    }
    probes_detach(attachment->subject->run.probes, &all);
    vec_free(&attachment->files);
    free(attachment);
}

static void add_file(struct attachment *attachment, const struct module *module, bool held)
{
    vec_for_each (file, &attachment->files) {
        if (file->module == module)
            return;
    }

    vec_push(&attachment->files,
             (struct linked_file){module, .fd = target_file_handle(elf_file_source(module->file))});
    if (!held && module->allocators.name)
        notes_add_loss(attachment->subject->notes, "library_load_gap", 1);
    link_file(attachment, vec_last(&attachment->files));
}

static bool has_probed(const struct image *image, const struct module *module)
{
    vec_for_each (code, &image->probed) {
        if (code->module == module)
            return true;
    }
    return false;
}

void attachment_set_image(struct attachment *attachment, const struct image *image, bool held)
{
    size_t kept = 0;

    vec_for_each (code, &image->probed)
        add_file(attachment, code->module, held);
    /* The last program's libraries are most likely this one's too. */
    if (image_awaits_libraries(image))
        return;
    vec_for_each (file, &attachment->files) {
        if (has_probed(image, file->module)) {
            attachment->files.items[kept++] = *file;
        } else {
            unlink_file(attachment, file);
            cleanup_close(&file->fd);
        }
    }
    attachment->files.count = kept;
}

void attachment_set_part(struct attachment *attachment, enum probe_part part, bool on)
{
    if (attachment->on[part] == on)
        return;
    attachment->on[part] = on;
    vec_for_each (file, &attachment->files) {
        if (on)
            link_parts(attachment, file, part, part);
        else
            probes_detach(attachment->subject->run.probes, &file->links[part]);
    }
}

void attachment_pause(struct attachment *attachment, bool paused)
{
    attachment->paused = paused;
    vec_for_each (file, &attachment->files) {
        unlink_file(attachment, file);
        link_file(attachment, file);
    }
}

void attachment_move_anchor(struct attachment *attachment)
{
    const struct subject *subject = attachment->subject;

    /* A classic link has gone quiet. A multi-link still works, until anyone detaches from the same
     * functions, so it is replaced in good time and nothing is lost. */
    if (attachment->anchor != subject->bpf.pid || !probes_use_multi_links(subject->run.probes))
        notes_add_loss(subject->notes, "thread_exit_gap", 1);
    attachment->anchor = target_other_thread(subject->target, attachment->anchor);
    subject->bpf.state->anchor_tid = attachment->anchor;
    vec_for_each (file, &attachment->files) {
        struct linked_file old = *file;

        memset(file->links, 0, sizeof(file->links));
        link_file(attachment, file);
        unlink_file(attachment, &old);
    }
}

void attachment_clean_children(const struct attachment *attachment)
{
    const struct subject *subject = attachment->subject;

    if (attachment->anchor != subject->bpf.pid || attachment->paused)
        return;
    vec_for_each (file, &attachment->files) {
        struct probe_plan plan = {0};

        for (enum probe_part part = 0; part < PROBE_PARTS; part++) {
            if (attachment->on[part])
                select_part(file->module, part, &plan);
        }
        probes_clean_children(subject->run.probes, &plan, file->fd, subject->bpf.pid);
        probe_plan_release(&plan);
    }
}

int attachment_take_error(struct attachment *attachment, struct error *err)
{
    int rc = attachment->rc;

    attachment->rc = 0;
    return rc ? fail(err, rc, "%s", attachment->err.text) : 0;
}
