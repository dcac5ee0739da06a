/* The program's own names come before a package's, and those before the standard library's. In each
 * a module's globals come before a frame's locals, which are mostly passing names for the same. */
#include "objects.h"

/* Bounds on what is read of one process. */
#define MAX_VARIABLES (1 << 20)
#define MAX_THREADS (1 << 14)
#define MAX_FRAMES (1 << 18)
#define MAX_DEPTH 4096

#define THREAD_NEXT 8
#define REFERENCE_TAGS 3ULL /* from 3.14; with both, it is a number */

enum origin {
    ORIGIN_PROGRAM,
    ORIGIN_PACKAGE,
    ORIGIN_STANDARD,
};

struct module {
    const char *name;
    enum origin origin;
};

struct search {
    struct python *python;
    guided_links *out;
    struct table modules; /* by their dictionaries */
    size_t frames;
};

static enum origin origin_of(struct python *python, uint64_t file)
{
    char path[4 * MAX_NAME_BYTES];

    if (!python_is(python, file, FAMILY_STR) ||
        !cpython_read_string(&python->build, python->remote, file, path, sizeof(path)))
        return ORIGIN_STANDARD;
    if (strstr(path, "/site-packages/") || strstr(path, "/dist-packages/"))
        return ORIGIN_PACKAGE;
    return strstr(path, "/lib/python3.") || strstr(path, "/lib64/python3.") ? ORIGIN_STANDARD
                                                                            : ORIGIN_PROGRAM;
}

/* It goes by its own name, since `sys.modules` may list it under several. */
static void add_module(struct search *search, uint64_t object, uint64_t listed_name)
{
    struct python *python = search->python;
    uint64_t dict = python_field(python, object, MODULE_DICT);
    guided_links globals = {0};
    char name[MAX_NAME_BYTES];

    if (search->out->count > MAX_VARIABLES || !python_is(python, object, FAMILY_MODULE) ||
        table_get(&search->modules, dict))
        return;
    python_list_dict(python, dict, (struct guided_link){0}, &globals);
    if (python_text(python, python_find(python, &globals, "__name__") ?: listed_name, name)) {
        struct module *module = arena_alloc(&python->arena, 1, sizeof(*module));

        module->name = pool_intern(&python->names, name);
        if (strcmp(name, "__main__") != 0)
            module->origin = origin_of(python, python_find(python, &globals, "__file__"));
        table_put(&search->modules, dict, module);

        struct guided_link link = {object, module->name, .turn = 2 * module->origin,
                                   .is_reserved = true, .prefix = module->name};

        vec_push(search->out, link);
        link.object = dict;
        vec_push(search->out, link);
        link.form = FORM_ATTRIBUTE;
        vec_for_each (global, &globals) {
            link.object = global->object;
            link.name = global->name;
            vec_push(search->out, link);
        }
    }
    vec_free(&globals);
}

/* An import moves a module to the end of `sys.modules` once it has run, so the one that defines an
 * object comes before those that import it. Only the main one is there from the start. */
static void add_listed_modules(struct search *search, uint64_t dict)
{
    guided_links modules = {0};

    python_list_dict(search->python, dict, (struct guided_link){0}, &modules);

    uint64_t main = python_find(search->python, &modules, "__main__");

    vec_for_each (module, &modules) {
        if (module->object != main)
            add_module(search, module->object, module->name);
    }
    add_module(search, main, 0);
    vec_free(&modules);
}

/* Each interpreter has a `sys`, whose name is its first global. */
static void add_modules(struct search *search)
{
    struct python *python = search->python;

    vec_for_each (module, &python->modules) {
        uint64_t dict = python_field(python, *module, MODULE_DICT);
        uint64_t keys_at = python_field(python, dict, DICT_KEYS);
        struct python_keys keys;
        guided_links globals = {0};
        char name[MAX_NAME_BYTES];

        if (!python_read_keys(python, keys_at, &keys) ||
            !python_text(
                python,
                remote_u64(python->remote, keys_at + keys.entries + keys.entry_bytes - WORD),
                name) ||
            strcmp(name, "sys") != 0 || table_get(&search->modules, dict) ||
            search->out->count > MAX_VARIABLES)
            continue;
        python_list_dict(python, dict, (struct guided_link){0}, &globals);
        add_listed_modules(search, python_find(python, &globals, "modules"));
        vec_free(&globals);
    }
}

static uint64_t code_of(struct python *python, uint64_t frame)
{
    return remote_u64(python->remote, frame + python->build.layout.frame_code) & ~REFERENCE_TAGS;
}

static uint64_t read_local(struct python *python, uint64_t frame, size_t number)
{
    unsigned minor = python->build.minor;
    uint64_t first = minor == 9 ? 360 : minor == 10 ? 352 : minor <= 13 ? 72 : 80;
    uint64_t word = remote_u64(python->remote, frame + first + number * WORD);
    uint64_t object = (word & REFERENCE_TAGS) == REFERENCE_TAGS ? 0 : word & ~REFERENCE_TAGS;

    return python_is(python, object, FAMILY_CELL) ? python_field(python, object, CELL_CONTENTS)
                                                  : object;
}

static void add_frame(struct search *search, uint64_t frame, uint64_t within)
{
    struct python *python = search->python;
    const struct cpython_layout *layout = &python->build.layout;
    const struct module *module =
        table_get(&search->modules, remote_u64(python->remote, frame + layout->frame_globals));
    uint64_t code = code_of(python, frame);
    char function[MAX_NAME_BYTES];

    if (!module || search->out->count > 2 * MAX_VARIABLES ||
        !python_is(python, code, FAMILY_CODE) ||
        !python_text(python, remote_u64(python->remote, code + layout->code_parts[SCRIPT_NAME]),
                     function))
        return;

    AUTO_FREE char *prefix = mem_printf("%s.%s.<locals>", module->name, function);
    struct guided_link link = {.within = within,
                               .turn = 2 * module->origin + 1,
                               .form = FORM_ATTRIBUTE,
                               .prefix = pool_intern(&python->names, prefix)};
    address_list names = python_variable_names(python, code);

    for (size_t i = 0; i < names.count; i++) {
        link.name = names.items[i];
        link.object = read_local(python, frame, i);
        if (link.object)
            vec_push(search->out, link);
        link.is_joined |= link.object != 0;
    }
    vec_free(&names);
}

/* The outermost frame has had its objects for longest. */
static void add_thread(struct search *search, uint64_t thread)
{
    struct remote *remote = search->python->remote;
    const struct cpython_layout *layout = &search->python->build.layout;
    uint64_t frame = layout->thread_frame
                         ? thread + layout->thread_frame
                         : remote_u64(remote, thread + layout->thread_call) + layout->call_frame;
    address_list frames = {0};

    for (frame = remote_u64(remote, frame);
         frame && frames.count < MAX_DEPTH && search->frames++ < MAX_FRAMES;
         frame = remote_u64(remote, frame + layout->frame_previous))
        vec_push(&frames, frame);
    while (frames.count)
        add_frame(search, frames.items[--frames.count], 0);
    vec_free(&frames);
}

/* Both lists have the newest first. */
static void add_threads(struct search *search)
{
    struct remote *remote = search->python->remote;
    const struct cpython_layout *layout = &search->python->build.layout;
    address_list threads = {0};
    size_t steps = 0;

    for (uint64_t at = remote_u64(remote, layout->interpreters); at && steps++ < MAX_THREADS;
         at = remote_u64(remote, at + layout->interpreter_next)) {
        for (uint64_t thread = remote_u64(remote, at + layout->interpreter_threads);
             thread && steps++ < MAX_THREADS; thread = remote_u64(remote, thread + THREAD_NEXT))
            vec_push(&threads, thread);
    }
    while (threads.count)
        add_thread(search, threads.items[--threads.count]);
    vec_free(&threads);
}

/* 0 if it has ended. From 3.11 the frame is a part of it, and its state comes just before. */
static uint64_t frame_of(struct python *python, uint64_t generator)
{
    unsigned minor = python->build.minor;
    uint64_t frame = generator + python->build.layout.object_bytes + (minor == 11 ? 64 : 56);

    if (minor <= 10)
        return python_field(python, generator, 0);
    return (int8_t)remote_number(python->remote, frame - 5, 1) <= (minor >= 15 ? 4 : 0) ? frame : 0;
}

/* The one coroutine of a function is as good as a thread. Many are most likely kept by something.
 */
static void add_generators(struct search *search)
{
    struct python *python = search->python;
    struct table counts = {0};

    vec_for_each (generator, &python->generators) {
        uint64_t code = code_of(python, frame_of(python, *generator));

        table_put(&counts, code, (void *)((uintptr_t)table_get(&counts, code) + 1));
    }
    vec_for_each (generator, &python->generators) {
        uint64_t frame = frame_of(python, *generator);
        bool is_alone = (uintptr_t)table_get(&counts, code_of(python, frame)) == 1;

        if (frame)
            add_frame(search, frame, is_alone ? 0 : *generator);
    }
    table_release(&counts);
}

void python_list_variables(void *self, guided_links *out)
{
    struct python *python = self;
    struct search search = {python, .out = out};

    if (!python->is_known)
        return;
    remote_forget(python->remote);
    add_modules(&search);
    remote_forget(python->remote);
    add_threads(&search);
    add_generators(&search);
    if (!search.modules.count && !cpython_build_check(&python->build, python->remote, NULL))
        fail(&python->warning, -ENOENT,
             "the modules of this Python 3.%u were not found, so its objects have no holders by "
             "name",
             python->build.minor);
    table_release(&search.modules);
}
