#include "memory_view.h"

#include "handle.h"
#include "nmtbpf/base/pacer.h"

#include <pthread.h>

#define NS_PER_MS 1000000LL
#define MAX_AGE_NS (1000 * NS_PER_MS)

struct view_keeper {
    pthread_mutex_t lock; /* never held through a system call */
    struct memory_view *current;
    /* Apart, so that wild pointers cannot keep a mapping that is really new from being found. */
    struct pacer possible, contradicted;
};

static struct memory_view *memory_view_create(int mem_fd, int pagemap_fd, int64_t opened_ns)
{
    struct memory_view *view = mem_alloc(1, sizeof(*view));

    *view = (struct memory_view){mem_fd, pagemap_fd, .opened_ns = opened_ns, .references = 1};
    return view;
}

struct memory_view *memory_view_open(const struct target *target)
{
    return memory_view_create(target_open_proc(target, "mem"), target_open_proc(target, "pagemap"),
                              now_ns());
}

void memory_view_release(struct memory_view **view)
{
    if (--(*view)->references > 0)
        return;
    cleanup_close(&(*view)->mem_fd);
    cleanup_close(&(*view)->pagemap_fd);
    vma_list_release(&(*view)->maps);
    free(*view);
}

struct view_keeper *view_keeper_create(void)
{
    struct view_keeper *keeper = mem_alloc(1, sizeof(*keeper));

    pthread_mutex_init(&keeper->lock, NULL);
    keeper->current = memory_view_create(-ESRCH, -ESRCH, -MAX_AGE_NS);
    keeper->possible = (struct pacer){.one_part_in = 100, .max_savings_ns = 10 * NS_PER_MS};
    keeper->contradicted = (struct pacer){.one_part_in = 20, .max_savings_ns = 100 * NS_PER_MS};
    return keeper;
}

void view_keeper_destroy(struct view_keeper *keeper)
{
    if (!keeper)
        return;
    memory_view_release(&keeper->current);
    pthread_mutex_destroy(&keeper->lock);
    free(keeper);
}

static struct memory_view *retain_current(struct view_keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);

    struct memory_view *view = keeper->current;

    view->references++;
    pthread_mutex_unlock(&keeper->lock);
    return view;
}

/* smaps costs as much as the target is large, so what it said of a mapping is carried over. */
static void copy_maps(struct vma_list *copy, const struct vma_list *maps,
                      const struct vma_list *earlier)
{
    vec_reserve(&copy->vmas, maps->vmas.count);
    vec_for_each (original, &maps->vmas) {
        struct vma vma = *original;
        const struct vma *was = vma.nature ? NULL : vma_list_find(earlier, vma.start);

        if (was && was->inode == vma.inode && was->device == vma.device &&
            strcmp(was->path, vma.path) == 0)
            vma.nature = was->nature;
        vma.path = *vma.path ? arena_strdup(&copy->arena, vma.path) : "";
        vec_push(&copy->vmas, vma);
    }
}

void memory_view_publish(const struct target *target, struct memory_view *view,
                         const struct vma_list *maps)
{
    struct view_keeper *keeper = target->views;
    AUTO_VIEW struct memory_view *earlier = retain_current(keeper);

    copy_maps(&view->maps, maps, &earlier->maps);
    view->references++;
    pthread_mutex_lock(&keeper->lock);

    __attribute__((unused)) AUTO_VIEW struct memory_view *replaced = keeper->current;

    keeper->current = view;
    pthread_mutex_unlock(&keeper->lock);
}

bool memory_view_renew(const struct target *target, struct memory_view **view, enum doubt doubt)
{
    struct view_keeper *keeper = target->views;
    struct pacer *pacer = doubt == DOUBT_POSSIBLE ? &keeper->possible : &keeper->contradicted;
    struct vma_list maps = {0};
    int64_t cpu_ns = thread_cpu_ns();

    /* Flags are needed once for each file that is mapped and read, which paces them. */
    pthread_mutex_lock(&keeper->lock);

    bool is_due = doubt == DOUBT_FLAGS || pacer_is_due(pacer, now_ns());

    pthread_mutex_unlock(&keeper->lock);
    if (!is_due ||
        (doubt == DOUBT_FLAGS ? target_read_smaps : target_read_maps)(target, &maps, NULL))
        return false;
    vma_list_release(&maps);
    cpu_ns = doubt == DOUBT_FLAGS ? 0 : thread_cpu_ns() - cpu_ns;
    pthread_mutex_lock(&keeper->lock);
    pacer_charge(pacer, now_ns(), cpu_ns);
    pthread_mutex_unlock(&keeper->lock);
    memory_view_release(view);
    *view = retain_current(keeper);
    return true;
}

struct memory_view *memory_view_acquire(const struct target *target)
{
    struct memory_view *view = retain_current(target->views);

    if (now_ns() - view->opened_ns >= MAX_AGE_NS)
        memory_view_renew(target, &view, DOUBT_POSSIBLE);
    return view;
}
