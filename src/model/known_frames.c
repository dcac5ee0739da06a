#include "known_names.h"

#include "nmtbpf/model/folding.h"

/* "x", "g_" and "mem_" are a project's mark on a wrapper. A longer word may say what the memory is
 * for. */
#define MAX_WRAPPER_PREFIX 4
#define MAX_WRAPPER_LENGTH 24
#define DIRECTORY_BUFFER_BYTES 32768

bool module_is_runtime(const char *module)
{
    return name_has_role(module, RUNTIME_MODULE);
}

bool module_is_allocator(const char *module)
{
    return name_has_role(module, ALLOCATOR_MODULE);
}

static bool looks_like_wrapper(const char *name)
{
    static const char *const verbs[] = {"malloc",  "calloc", "realloc",  "reallocarray", "zalloc",
                                        "strndup", "strdup", "memalign", "memdup"};

    name += strspn(name, "_");

    size_t length = strnlen(name, MAX_WRAPPER_LENGTH);
    const char *parameters = memchr(name, '(', length);

    length = parameters ? (size_t)(parameters - name) : length;
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
        size_t verb = strlen(verbs[i]);

        if (length >= verb && length - verb <= MAX_WRAPPER_PREFIX &&
            strncasecmp(name + length - verb, verbs[i], verb) == 0)
            return true;
    }
    return false;
}

bool frame_is_wrapper(const struct frame *frame)
{
    return module_is_allocator(frame->module) || name_has_role(frame->function, WRAPPER_FUNCTION) ||
           (frame->function && looks_like_wrapper(frame->function));
}

static bool is_in_rust_library(const char *path)
{
    return starts_with(path, "alloc::") || starts_with(path, "core::") ||
           starts_with(path, "std::") || starts_with(path, "hashbrown::");
}

/* "<Type as Trait>::method" belongs to the type's crate; if the type is generic or built in, to the
 * trait's. */
static bool is_rust_library_method(const char *name)
{
    const char *type = name + strspn(name, "<&[(*"), *trait = strstr(name, " as ");
    const char *path = strstr(type, "::");

    if (starts_with(type, "mut ") || starts_with(type, "dyn "))
        type += strlen("mut ");
    if (is_in_rust_library(type))
        return true;
    return trait ? path > trait && is_in_rust_library(trait + strlen(" as "))
                 : path && path[-1] == '>';
}

static bool is_rust_library(const struct frame *frame)
{
    const char *name = frame->function;

    if (!name)
        return false;
    if (name[0] == '<')
        return is_rust_library_method(name);
    if (!is_in_rust_library(name))
        return false;

    /* A C++ program may well have a namespace "core". Its names end in their parameters. */
    const char *extension = frame->file ? strrchr(frame->file, '.') : NULL;
    const char *parameters = strrchr(name, ')');

    return extension ? strcmp(extension, ".rs") == 0 : !parameters || strpbrk(parameters, ":>");
}

bool frame_is_library(const struct frame *frame)
{
    return module_is_runtime(frame->module) || name_has_role(frame->function, RUNTIME_FUNCTION) ||
           is_rust_library(frame) || (frame->file && strstr(frame->file, "/include/c++/"));
}

/* Without debug symbols, localtime and gettext show no name: they jump to a private function, which
 * works through others. So do fopen, whose function calls malloc itself, and opendir, which is
 * known by its large blocks. */
bool site_ends_in_private_work(const struct site *site, size_t runtime_frames)
{
    if (runtime_frames < 2 || runtime_frames == site->frame_count ||
        (site->kind == SITE_MALLOC && site->live_count > 0 &&
         site->live_bytes / site->live_count >= DIRECTORY_BUFFER_BYTES))
        return false;

    const struct frame *called = site->frames[runtime_frames - 1];

    return !called->function && called->module &&
           (strcmp(called->module, "libc") == 0 || starts_with(called->module, "libc-"));
}

bool frame_is_interpreter(const struct frame *frame)
{
    return name_has_role(frame->module, INTERPRETER_MODULE) ||
           name_has_role(frame->module, MACHINE_MODULE);
}

bool frame_is_platform(const struct frame *frame)
{
    return frame_is_interpreter(frame) || name_has_role(frame->file, PLATFORM_FILE) ||
           name_has_role(frame->function, PLATFORM_FUNCTION) ||
           name_has_mark(frame->file, PLATFORM_MARK) ||
           name_has_mark(frame->function, PLATFORM_MARK);
}

bool frame_is_application_script(const struct frame *frame)
{
    return !frame->module && frame->function &&
           (frame->file || name_has_mark(frame->function, SCRIPT_MARK)) &&
           !frame_is_platform(frame);
}

bool frame_is_main(const struct frame *frame)
{
    const char *name = frame->function ?: "", *last = strpbrk(name, ":.");

    return strcmp(last ? last + strspn(last, ":.") : name, "main") == 0;
}

bool frame_keeps_blocks(const struct frame *frame)
{
    return name_has_role(frame->module, LOADER_MODULE) ||
           name_has_role(frame->function, KEEPING_FUNCTION);
}

bool frame_calls_main(const struct frame *frame)
{
    return frame->function && strstr(frame->function, "__rust_begin_short_backtrace");
}

bool frame_is_machine_structure(const struct frame *frame)
{
    return (name_has_role(frame->module, MACHINE_MODULE) ||
            name_has_role(frame->function, MACHINE_FUNCTION)) &&
           !name_has_role(frame->function, MACHINE_SERVICE);
}
