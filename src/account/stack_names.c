#include "stack_names.h"

#include "nmtbpf/symbolize/perf_names.h"

#include <pthread.h>

struct stack {
    bool taken;                  /* from the kernel */
    uint32_t count;              /* of the frames, or until then of the entries */
    uint64_t *entries;           /* until it has been named */
    const struct frame **frames; /* NULL until then */
};

/* Sites are named in the order of their ids, so a page at a time they stay in the cache. */
struct stack_page {
    struct stack stacks[SITE_SLOT_MASK + 1];
};

struct stack_names {
    struct stack_source source;
    const struct subject *subject;
    struct perf_names *perf_names;

    pthread_mutex_t lock; /* of what follows; never held while a name is looked up */
    struct table pages;
    struct arena arena;
};

/* Under the lock. */
static struct stack *take_stack(struct stack_names *names, uint64_t site)
{
    struct stack_page *page = table_get(&names->pages, site & ~SITE_SLOT_MASK);
    uint64_t entries[MAX_FRAMES];

    if (!page) {
        page = arena_alloc(&names->arena, 1, sizeof(*page));
        table_put(&names->pages, site & ~SITE_SLOT_MASK, page);
    }

    struct stack *stack = &page->stacks[site & SITE_SLOT_MASK];

    if (!stack->taken) {
        stack->taken = true;
        stack->count = probes_take_stack(names->subject->run.probes, site, entries);
        stack->entries = memcpy(mem_alloc(stack->count + 1, sizeof(*entries)), entries,
                                stack->count * sizeof(*entries));
    }
    return stack;
}

static size_t resolve_outside_files(const struct stack_names *names, uint64_t entry,
                                    const struct frame **frames)
{
    bool named;
    size_t count = jit_watch_resolve(names->subject->jit, entry, frames, &named);
    const struct frame *listed = named ? NULL : perf_names_find(names->perf_names, entry);

    if (!listed)
        return count;
    *frames = listed;
    return 1;
}

static size_t resolve(const struct stack_names *names, const struct image *image, uint64_t entry,
                      const struct frame **frames)
{
    const struct module *module =
        module_registry_get(names->subject->run.modules, entry >> FRAME_MODULE_SHIFT);
    /* BPF stores an absolute address for a library that it met before its tables were loaded. */
    const struct code_mapping *code = module ? NULL : image_find(image, entry - 1);

    if (module)
        return symbolizer_resolve(module->symbolizer, entry & FRAME_ADDRESS_MASK, frames);
    if (code && code->module)
        return symbolizer_resolve(code->module->symbolizer, entry - code->bias, frames);
    return resolve_outside_files(names, entry, frames);
}

static void name_stack(struct stack_names *names, const struct image *image, struct stack *stack)
{
    uint64_t entries[MAX_FRAMES];
    size_t entry_count = stack->count;
    VEC(const struct frame *) all = {0};

    memcpy(entries, stack->entries, entry_count * sizeof(*entries));
    pthread_mutex_unlock(&names->lock);
    for (size_t i = 0; i < entry_count; i++) {
        const struct frame *frames;
        size_t count = resolve(names, image, entries[i], &frames);

        for (size_t inner = 0; inner < count; inner++)
            vec_push(&all, &frames[inner]);
    }
    pthread_mutex_lock(&names->lock);
    free(stack->entries);
    *stack = (struct stack){true, all.count, NULL,
                            arena_copy(&names->arena, all.items, all.count * sizeof(*all.items))};
    vec_free(&all);
}

static void name_site(struct stack_source *source, const struct image *image, struct site *site)
{
    struct stack_names *names = (struct stack_names *)source;

    pthread_mutex_lock(&names->lock);

    struct stack *stack = take_stack(names, site->id);

    if (!stack->frames)
        name_stack(names, image, stack);
    site->frames = stack->frames;
    site->frame_count = stack->count;
    pthread_mutex_unlock(&names->lock);
}

static void destroy(void *self)
{
    struct stack_names *names = self;

    table_for_each (slot, &names->pages) {
        for (size_t i = 0; i <= SITE_SLOT_MASK; i++)
            free(((struct stack_page *)slot->value)->stacks[i].entries);
    }
    table_release(&names->pages);
    arena_release(&names->arena);
    perf_names_destroy(names->perf_names);
    shared_release(names->subject);
    free(names);
}

struct stack_source *stack_names_create(const struct subject *subject)
{
    struct stack_names *names = mem_alloc(1, sizeof(*names));

    *names = (struct stack_names){{SHARED(destroy), name_site},
                                  shared_retain(subject),
                                  perf_names_create(),
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return &names->source;
}

void stack_names_read_perf_map(struct stack_source *source)
{
    const struct stack_names *names = (struct stack_names *)source;

    if (!jit_watch_owns_map(names->subject->jit))
        perf_names_refresh(names->perf_names, names->subject->target);
}

struct rescue {
    struct stack_names *names;
    const struct image *image;
};

static void rescue_site(void *context, uint64_t id, const struct site_counters *counters)
{
    const struct rescue *rescue = context;

    (void)counters;
    pthread_mutex_lock(&rescue->names->lock);

    struct stack *stack = take_stack(rescue->names, id);

    if (rescue->image && !stack->frames)
        name_stack(rescue->names, rescue->image, stack);
    pthread_mutex_unlock(&rescue->names->lock);
}

void stack_names_rescue(struct stack_source *source, const struct image *image)
{
    struct rescue rescue = {(struct stack_names *)source, image};
    const struct subject *subject = rescue.names->subject;

    probes_for_each_site(subject->run.probes, &subject->bpf, rescue_site, &rescue);
}
