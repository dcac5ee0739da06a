#include "nmtbpf/subject/subject.h"

#include "nmtbpf/probe/gates.h"

static void destroy(void *self)
{
    struct subject *subject = self;

    jit_watch_destroy(subject->jit);
    notes_destroy(subject->notes);
    categories_destroy(subject->categories);
    free(subject->command);
    free(subject->program);
    free(subject->directory);
    free(subject);
}

static uint16_t find_category(void *categories, const char *name)
{
    return categories_id(categories, name);
}

int subject_create(const struct run_context *run, struct target *target, bool from_start,
                   struct jit_watch_options jit, struct subject **out, struct error *err)
{
    struct tracked_process bpf;
    int rc = probes_add_process(run->probes, target_pid(target), &bpf);

    if (rc) {
        target_close(target);
        return fail(err, rc, "no room to track one more process");
    }

    struct subject *subject = *out = mem_alloc(1, sizeof(*subject));

    *subject = (struct subject){
        .shared = SHARED(destroy),
        .run = *run,
        .target = target,
        .bpf = bpf,
        .categories = categories_create(run->rules->categories.items, run->rules->categories.count),
        .notes = notes_create(),
        .command = target_command(target),
        .program = target_program(target),
        .directory = target_directory(target),
        .from_start = from_start,
        .started_ms = now_ms(),
        .started_at = time(NULL),
    };
    subject->forked = target_is_forked(target);
    subject->newborn = from_start && subject->forked;

    struct target_status status;

    if ((subject->forked || !from_start) && target_read_status(target, &status) == 0)
        subject->first_anonymous_bytes = status.anonymous_bytes;
    jit.epoch = bpf.epoch;
    jit.find_category = find_category;
    jit.context = subject->categories;
    subject->jit = jit_watch_create(run->jit, target, &jit);
    return 0;
}

void subject_close(const struct subject *subject)
{
    jit_watch_stop(subject->jit);
    probes_guard_code(subject->run.probes, &subject->bpf, NULL);
    probes_remove_process(subject->run.probes, &subject->bpf);
    target_close(subject->target);
}
