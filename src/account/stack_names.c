#include "stack_names.h"

#include "nmtbpf/abi/jit_abi.h"
#include "nmtbpf/symbolize/perf_names.h"

#include <pthread.h>

struct stack {
    bool taken;                  /* from the kernel */
    uint32_t count;              /* of the frames, or until then of the entries */
    uint64_t *entries;           /* until it has been named */
    const struct frame **frames; /* NULL until then */
    struct symbolizer **awaited; /* for each frame, who may yet name it better; or NULL if none */
};

struct frame_list {
    VEC(const struct frame *) frames;
    VEC(struct symbolizer *) awaited;
    bool awaits_any;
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

static void add_frames(struct frame_list *list, const struct frame *frames, size_t count,
                       struct symbolizer *awaited)
{
    for (size_t i = 0; i < count; i++) {
        vec_push(&list->frames, &frames[i]);
        vec_push(&list->awaited, awaited);
    }
    list->awaits_any |= awaited != NULL;
}

static void add_from_file(struct frame_list *list, struct symbolizer *symbolizer, uint64_t vaddr)
{
    bool is_waiting = symbolizer_is_waiting(symbolizer);
    const struct frame *frames;
    size_t count = symbolizer_resolve(symbolizer, vaddr, &frames);

    add_frames(list, frames, count, is_waiting ? symbolizer : NULL);
}

/* BPF stores an absolute address for a library that it met before its tables were loaded. Its mark
 * says whether that is the library which has the address now. */
static const struct code_mapping *find_late_code(const struct image *image, uint64_t entry)
{
    const struct code_mapping *code = image_find(image, (entry & FRAME_ADDRESS_MASK) - 1);
    uint64_t mark = entry >> FRAME_MODULE_SHIFT;

    return code && code->module && (!mark || mark == FRAME_MARK(code_mapping_identity(code)))
               ? code
               : NULL;
}

static void add_entry(struct frame_list *list, const struct stack_names *names,
                      const struct image *image, uint64_t entry)
{
    const struct module *module =
        module_registry_get(names->subject->run.modules, entry >> FRAME_MODULE_SHIFT);
    const struct code_mapping *code = module ? NULL : find_late_code(image, entry);
    uint64_t address = entry & JIT_FRAME_TOKEN ? entry : entry & FRAME_ADDRESS_MASK;

    if (module) {
        add_from_file(list, module->symbolizer, address);
    } else if (code) {
        add_from_file(list, code->module->symbolizer, address - code->bias);
    } else {
        const struct frame *frames;
        size_t count = resolve_outside_files(names, address, &frames);

        add_frames(list, frames, count, NULL);
    }
}

/* Under the lock. Takes the list. */
static void keep_frames(struct stack_names *names, struct stack *stack, struct frame_list *list)
{
    size_t bytes = list->frames.count * sizeof(void *);

    free(stack->entries);
    *stack = (struct stack){
        true, list->frames.count, NULL, arena_copy(&names->arena, list->frames.items, bytes),
        list->awaits_any ? arena_copy(&names->arena, list->awaited.items, bytes) : NULL};
    vec_free(&list->frames);
    vec_free(&list->awaited);
}

static void name_stack(struct stack_names *names, const struct image *image, struct stack *stack)
{
    uint64_t entries[MAX_FRAMES];
    size_t entry_count = stack->count;
    struct frame_list list = {0};

    memcpy(entries, stack->entries, entry_count * sizeof(*entries));
    pthread_mutex_unlock(&names->lock);
    for (size_t i = 0; i < entry_count; i++)
        add_entry(&list, names, image, entries[i]);
    pthread_mutex_lock(&names->lock);
    keep_frames(names, stack, &list);
}

static bool has_download_ended(const struct stack *stack)
{
    for (size_t i = 0; stack->awaited && i < stack->count; i++) {
        if (stack->awaited[i] && !symbolizer_is_waiting(stack->awaited[i]))
            return true;
    }
    return false;
}

/* The other frames stay, since JIT code and libraries may have moved since they were named. */
static void rename_awaited(struct stack_names *names, struct stack *stack)
{
    struct stack old = *stack;
    struct frame_list list = {0};

    pthread_mutex_unlock(&names->lock);
    for (size_t i = 0; i < old.count; i++) {
        if (!old.awaited[i])
            add_frames(&list, old.frames[i], 1, NULL);
        else if (!old.frames[i]->inlined)
            add_from_file(&list, old.awaited[i], old.frames[i]->offset);
    }
    pthread_mutex_lock(&names->lock);
    keep_frames(names, stack, &list);
}

static void name_site(struct stack_source *source, const struct image *image, struct site *site)
{
    struct stack_names *names = (struct stack_names *)source;

    pthread_mutex_lock(&names->lock);

    struct stack *stack = take_stack(names, site->id);

    if (!stack->frames)
        name_stack(names, image, stack);
    else if (has_download_ended(stack))
        rename_awaited(names, stack);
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
