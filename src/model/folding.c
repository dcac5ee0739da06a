/* Everything here goes by the names in frames alone, so it works on a saved report too. */
#include "nmtbpf/model/folding.h"

#include "known_names.h"
#include "nmtbpf/base/text.h"

#include <inttypes.h>

/* "x", "g_" and "mem_" are a project's mark on a wrapper. A longer word may say what the memory is
 * for. */
#define MAX_WRAPPER_PREFIX 4
#define MAX_WRAPPER_LENGTH 24
#define DIRECTORY_BUFFER_BYTES 32768
#define MIN_WARNED_PERCENT 1

bool module_is_runtime(const char *module)
{
    return name_list_has(&runtime_modules, module);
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

static bool is_wrapper(const struct frame *frame)
{
    return name_list_has(&allocator_modules, frame->module) ||
           name_list_has(&wrapper_functions, frame->function) ||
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

static bool is_library(const struct frame *frame)
{
    return module_is_runtime(frame->module) || name_list_has(&runtime_functions, frame->function) ||
           is_rust_library(frame) || (frame->file && strstr(frame->file, "/include/c++/"));
}

/* For a stack with no code of the program's own in sight. */
static size_t most_telling_frame(const struct site *site)
{
    /* A template that the program instantiated may have swallowed the function that it calls. */
    for (size_t i = site->frame_count; i-- > 0;) {
        const struct frame *frame = site->frames[i];

        if (frame->function && !module_is_runtime(frame->module) && strstr(frame->function, "::"))
            return i;
    }
    for (size_t i = 0; i < site->frame_count; i++) {
        if (!is_wrapper(site->frames[i]))
            return i;
    }
    return 0;
}

size_t site_responsible_frame(const struct site *site)
{
    for (size_t i = 0; i < site->frame_count; i++) {
        if (!is_library(site->frames[i]) && !is_wrapper(site->frames[i]))
            return i;
    }
    return most_telling_frame(site);
}

/* Without debug symbols, localtime and gettext show no name: they jump to a private function, which
 * works through others. So do fopen, whose function calls malloc itself, and opendir, which is
 * known by its large blocks. */
static bool ends_in_private_work(const struct site *site, size_t runtime_frames)
{
    if (runtime_frames < 2 || runtime_frames == site->frame_count ||
        (site->kind == SITE_MALLOC && site->live_count > 0 &&
         site->live_bytes / site->live_count >= DIRECTORY_BUFFER_BYTES))
        return false;

    const struct frame *called = site->frames[runtime_frames - 1];

    return !called->function && called->module &&
           (strcmp(called->module, "libc") == 0 || starts_with(called->module, "libc-"));
}

bool site_is_runtime_owned(const struct site *site)
{
    size_t i = 0;

    for (; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        if (name_list_has(&loader_modules, frame->module) ||
            name_list_has(&keeping_functions, frame->function))
            return true;
        /* Rust calls main from here, and a main that ends in a call leaves no frame. */
        if (frame->function && strstr(frame->function, "__rust_begin_short_backtrace"))
            return false;
        if (!is_library(frame) && !is_wrapper(frame))
            break;
    }
    return ends_in_private_work(site, i);
}

/* Whether the mappings were asked for by the program, rather than by its allocator. */
static bool site_maps_for_itself(const struct site *site)
{
    size_t responsible = site_responsible_frame(site);

    /* Only mmap itself may lie beneath the program's own code. */
    for (size_t i = 0; i < responsible; i++) {
        if (!name_list_has(&runtime_functions, site->frames[i]->function))
            return false;
    }
    return site->frame_count > 0 && !is_library(site->frames[responsible]) &&
           !is_wrapper(site->frames[responsible]);
}

bool site_is_left_by_runtime(const struct site *site)
{
    const struct frame *owner =
        site->frame_count ? site->frames[site_responsible_frame(site)] : NULL;

    if (site->kind == SITE_MMAP &&
        (name_list_has(&runtime_categories, site->category) || !site_maps_for_itself(site)))
        return true;
    return site_is_runtime_owned(site) ||
           (owner && name_list_has(&machine_modules, owner->module) &&
            !name_list_has(&machine_services, owner->function));
}

static bool is_in_module(const struct frame *frame, const char *module)
{
    return frame->module && module && strcmp(frame->module, module) == 0;
}

static bool is_application_script(const struct frame *frame)
{
    return !frame->module && frame->function && frame->file &&
           !name_list_has(&platform_files, frame->file) &&
           !name_list_has(&platform_functions, frame->function);
}

/* In the code that a runtime runs, or else in the program's own. Looks from `first` outwards. */
static const struct frame *application_frame(const struct site *site, size_t first,
                                             const char *program)
{
    for (size_t i = first; i < site->frame_count; i++) {
        if (is_application_script(site->frames[i]))
            return site->frames[i];
    }
    while (first < site->frame_count && !is_in_module(site->frames[first], program))
        first++;
    if (first == site->frame_count)
        return NULL;

    struct site rest = {.frames = site->frames + first, .frame_count = site->frame_count - first};
    const struct frame *frame = rest.frames[site_responsible_frame(&rest)];

    return frame->function && strcmp(frame->function, "_start") != 0 ? frame : NULL;
}

struct site_owner site_owner(const struct site *site, const char *program)
{
    if (!site->frame_count)
        return (struct site_owner){0};

    size_t responsible = site_responsible_frame(site);
    const struct frame *owner = site->frames[responsible];
    const struct frame *client = application_frame(site, responsible, program);

    if (client && (client == owner || (client->module && is_in_module(owner, program))))
        client = NULL;
    return (struct site_owner){owner, client};
}

struct frame_text frame_text(const struct frame *frame)
{
    struct frame_text result;

    if (!frame->function) {
        snprintf(result.text, sizeof(result.text), "%.200s%s0x%" PRIx64,
                 frame->module ? frame->module : "", frame->module ? "+" : "", frame->offset);
    } else {
        bool fits = strnlen(frame->function, sizeof(result.text)) < sizeof(result.text);
        size_t most = sizeof(result.text) - (fits ? 1 : sizeof("..."));

        snprintf(result.text, sizeof(result.text), "%.*s%s",
                 (int)text_fitting_length(frame->function, most), frame->function,
                 fits ? "" : "...");
    }
    return result;
}

static int64_t add_capped(int64_t total, int64_t bytes)
{
    return bytes <= 0 ? total : total + MIN(bytes, INT64_MAX - total);
}

static struct stack_coverage measure_coverage(const struct report *report, bool live)
{
    struct stack_coverage coverage = {0};

    vec_for_each (site, &report->sites) {
        int64_t bytes = live ? site->live_bytes : site->allocated_bytes;

        if (site->kind != SITE_MALLOC)
            continue;
        coverage.bytes = add_capped(coverage.bytes, bytes);
        if (site->stack == STACK_TRUNCATED)
            coverage.truncated = add_capped(coverage.truncated, bytes);
        else if (site->stack != STACK_COMPLETE)
            coverage.missing = add_capped(coverage.missing, bytes);
    }
    return coverage;
}

struct stack_coverage report_live_stack_coverage(const struct report *report)
{
    return measure_coverage(report, true);
}

struct stack_coverage report_allocated_stack_coverage(const struct report *report)
{
    return measure_coverage(report, false);
}

static double percent_of(int64_t part, int64_t whole)
{
    return whole > 0 ? 100 * (double)part / (double)whole : 0;
}

void report_warn_of_missing_stacks(struct report *report)
{
    struct stack_coverage live = report_live_stack_coverage(report);
    struct stack_coverage allocated = report_allocated_stack_coverage(report);
    double live_missing = percent_of(live.missing, live.bytes);
    double allocated_missing = percent_of(allocated.missing, allocated.bytes);
    double truncated = percent_of(live.truncated, live.bytes);

    if (MAX(live_missing, allocated_missing) >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes (%.0f%% of all allocated) lack a full stack; "
                    "build the code where those stacks end with -fasynchronous-unwind-tables or "
                    "-fno-omit-frame-pointer",
                    live_missing, allocated_missing);
    if (truncated >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes have a stack that was cut short; raise --depth to "
                    "see their outer callers",
                    truncated);
}
