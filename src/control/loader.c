#include "loader.h"

#include "system_calls.h"

#include "nmtbpf/base/pacer.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* Reading all of a process's mappings at each of its many library loads would take quadratic time.
 * So that is paced, and in between only as many are read as it takes to find the new code. The
 * kernel maps downwards, so that is usually among the first. */
#define WHOLE_READ_PACE 10
#define WHOLE_READ_SAVINGS_NS 50000000

struct library_watch {
    struct loader *loader;
    struct library_watch_options options;
    _Atomic bool cancelled, asked_unheld;

    const struct image *image;
    uint64_t code_bytes; /* at the last gate; 0 if the image has changed since */
    struct pacer whole_reads;
    bool owes_whole_read;
    struct load_answer last_answer;
};

struct loader {
    struct module_registry *registry;
    struct mailbox *mailbox, *answers;
    VEC(struct library_watch *) watches; /* that have not been stopped */
};

struct question {
    struct library_watch *watch;
    uint64_t code_bytes;
    struct load_answer answer;
};

struct code_search {
    const struct image *image;
    int64_t missing_bytes;
    uint64_t last_inode;
};

static bool finds_the_rest(void *context, const struct vma *vma)
{
    struct code_search *search = context;

    /* The file's data follows its code. */
    if (search->missing_bytes <= 0 && vma->inode != search->last_inode && !(vma->prot & PROT_EXEC))
        return true;
    if (image_lacks(search->image, vma)) {
        search->missing_bytes -= (int64_t)(vma->end - vma->start);
        search->last_inode = vma->inode;
    }
    return false;
}

/* Only for a fork's first image. */
static const struct image *find_parents_image(const struct library_watch *watch)
{
    const struct subject *subject = watch->options.subject;
    pid_t parent = subject->forked && !watch->image ? parent_of(subject->bpf.pid) : 0;

    vec_for_each (other, &watch->loader->watches) {
        if (parent && !(*other)->cancelled && (*other)->options.subject->bpf.pid == parent)
            return (*other)->image;
    }
    return NULL;
}

/* A process that dies while its files are read seems to have no allocator, whatever it had. */
static bool is_cut_short(const struct image *image, const struct target *target)
{
    struct vma_list vmas = {0};
    bool has_died = !image->allocator && target_read_maps(target, &vmas, NULL) == -ESRCH;

    vma_list_release(&vmas);
    return has_died;
}

static void replace_image(struct library_watch *watch, struct maps_reading *maps,
                          uint64_t known_until, bool held, struct load_answer *answer)
{
    const struct library_watch_options *options = &watch->options;
    const struct image *image =
        image_update(watch->image, find_parents_image(watch), options->subject, &maps->vmas,
                     known_until, &watch->cancelled);

    if (watch->image ? !image_has_same_probes(image, watch->image)
                     : !is_cut_short(image, options->subject->target))
        answer->rc = collection_set_image(options->collection, image, held, &answer->err);
    if (image->shortage)
        answer->rc = fail(&answer->err, image->shortage, "cannot read the process's libraries: %s",
                          error_text(-image->shortage));
    shared_release(watch->image);
    watch->image = image;
    if (known_until != UINT64_MAX)
        vma_list_release(&maps->vmas);
    accountant_set_image(options->accountant, image, maps);
}

static void read_whole(struct library_watch *watch, bool held, struct load_answer *answer)
{
    const struct subject *subject = watch->options.subject;
    struct maps_reading maps = {.began_ns = now_ns()};
    uint32_t unloads = subject->bpf.state->unloads;

    subject->bpf.state->rescan_asked = false;
    watch->owes_whole_read = false;

    struct error err;
    int rc = target_read_maps(subject->target, &maps.vmas, &err);

    maps.ended_ns = now_ns();
    pacer_charge(&watch->whole_reads, maps.ended_ns, maps.ended_ns - maps.began_ns);
    if (!rc || !watch->image)
        replace_image(watch, &maps, UINT64_MAX, held, answer);
    if (!rc)
        subject->bpf.state->unloads_read = unloads;
    if (is_shortage(-rc)) {
        notes_add_loss(subject->notes, "library_load_gap", 1);
        answer->rc = fail(&answer->err, rc, "%s", err.text);
    }
}

static void read_new_code(struct library_watch *watch, int64_t bytes, struct load_answer *answer)
{
    struct code_search search = {watch->image, bytes, 0};
    struct maps_reading maps = {0};

    watch->owes_whole_read = true;
    if (bytes > 0 && target_read_maps_until(watch->options.subject->target, &maps.vmas,
                                            finds_the_rest, &search) == 0)
        replace_image(watch, &maps, vec_last(&maps.vmas.vmas)->end, true, answer);
}

static void reply(struct library_watch *watch, struct load_answer answer)
{
    watch->last_answer = (struct load_answer){answer.handle, .epoch = answer.epoch};
    answer.image = shared_retain(watch->image);
    mailbox_post(watch->loader->answers, answer.handle, answer);
}

static int64_t read_when_due(void *owner, int64_t now)
{
    const struct loader *loader = owner;
    int64_t due_ns = INT64_MAX;

    vec_for_each (entry, &loader->watches) {
        struct library_watch *watch = *entry;
        struct load_answer answer = watch->last_answer;
        /* Late enough that a run of loads is over. */
        int64_t own_due_ns = pacer_due_ns(&watch->whole_reads, WHOLE_READ_SAVINGS_NS / 4);

        if (watch->owes_whole_read && now >= own_due_ns) {
            read_whole(watch, false, &answer);
            reply(watch, answer);
        } else if (watch->owes_whole_read) {
            due_ns = MIN(due_ns, own_due_ns);
        }
    }
    return due_ns;
}

struct loader *loader_create(struct module_registry *registry, struct mailbox *answers)
{
    struct loader *loader = mem_alloc(1, sizeof(*loader));

    *loader = (struct loader){.registry = registry, .answers = answers};
    loader->mailbox = mailbox_start("loader", loader, read_when_due);
    return loader;
}

void loader_destroy(struct loader *loader)
{
    if (!loader)
        return;
    mailbox_destroy(loader->mailbox);
    vec_free(&loader->watches);
    free(loader);
}

static void on_watch(void *owner, void *message)
{
    struct loader *loader = owner;
    struct question *question = message;
    struct library_watch *watch = question->watch;

    vec_push(&loader->watches, watch);
    if (watch->options.previous)
        collection_inherit(watch->options.collection, watch->options.previous);
    read_whole(watch, true, &question->answer);
    /* A running process may have loaded a library while the loader's probe was off. */
    if (!question->answer.rc && !question->answer.tid)
        read_whole(watch, false, &question->answer);
    question->answer.is_first = true;
    reply(watch, question->answer);
}

struct library_watch *loader_watch(struct loader *loader,
                                   const struct library_watch_options *options,
                                   struct load_answer answer)
{
    struct library_watch *watch = mem_alloc(1, sizeof(*watch));

    watch->loader = loader;
    watch->options = *options;
    watch->whole_reads = (struct pacer){WHOLE_READ_PACE, .max_savings_ns = WHOLE_READ_SAVINGS_NS};
    mailbox_post(loader->mailbox, on_watch, (struct question){watch, 0, answer});
    return watch;
}

static void on_update(void *owner, void *message)
{
    struct question *question = message;
    struct library_watch *watch = question->watch;
    bool held = question->answer.tid;

    (void)owner;
    if (!held)
        watch->asked_unheld = false;
    if (held && watch->code_bytes && !pacer_is_due(&watch->whole_reads, now_ns()))
        read_new_code(watch, (int64_t)(question->code_bytes - watch->code_bytes),
                      &question->answer);
    else
        read_whole(watch, held, &question->answer);
    watch->code_bytes = held ? question->code_bytes : 0;
    reply(watch, question->answer);
}

void loader_update(struct library_watch *watch, uint64_t code_bytes, struct load_answer answer)
{
    /* One look serves a whole run of loads that nothing waits for. */
    if (answer.tid || !atomic_exchange(&watch->asked_unheld, true))
        mailbox_post(watch->loader->mailbox, on_update,
                     (struct question){watch, code_bytes, answer});
}

static void on_stop(void *owner, void *message)
{
    struct loader *loader = owner;
    const struct question *question = message;

    vec_for_each (watch, &loader->watches) {
        if (*watch == question->watch)
            *watch = loader->watches.items[--loader->watches.count];
    }
    reply(question->watch, question->answer);
}

void loader_stop(struct library_watch *watch, struct load_answer answer)
{
    watch->cancelled = true;
    mailbox_post(watch->loader->mailbox, on_stop, (struct question){watch, 0, answer});
}

static void on_forget(void *owner, void *message)
{
    const struct loader *loader = owner;
    AUTO_FREE struct library_watch *watch = ((struct question *)message)->watch;

    image_drop_modules(watch->image, loader->registry);
    shared_release(watch->image);
}

void loader_forget(struct library_watch *watch)
{
    mailbox_post(watch->loader->mailbox, on_forget, (struct question){.watch = watch});
}
