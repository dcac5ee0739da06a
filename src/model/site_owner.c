#include "nmtbpf/model/site_owner.h"

#include "interpreted.h"
#include "known_names.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"

/* A main that lies further out than this runs an event loop, and did not ask for the memory.
 * OpenSSL's constructors, which are deep, take six calls. */
#define MAX_CALLS_BENEATH_MAIN 8
/* Between the code that gets a chunk and a pool's entry point. */
#define MAX_POOL_FRAMES 3

static bool is_in_module(const struct frame *frame, const char *module)
{
    return frame->module && module && strcmp(frame->module, module) == 0;
}

static bool is_folded(const struct frame *frame)
{
    return frame_is_library(frame) || frame_is_wrapper(frame);
}

static bool may_be_application(const struct frame *frame)
{
    return frame->module && !is_folded(frame) && !frame_is_platform(frame);
}

static bool is_system_library(const struct report *report, const struct frame *frame)
{
    /* Plugins are installed there too, but are seldom named so. */
    if (!starts_with(frame->module, "lib"))
        return false;
    vec_for_each (module, &report->modules) {
        if (is_in_module(frame, module->name))
            return module->path &&
                   (starts_with(module->path, "/usr/lib") || starts_with(module->path, "/lib"));
    }
    return false;
}

/* Each of these gives the count of frames if it finds none. */

static size_t find_script(const struct site *site, size_t i)
{
    while (i < site->frame_count && !frame_is_application_script(site->frames[i]))
        i++;
    return i;
}

static size_t find_program(const struct report *report, const struct site *site, size_t first)
{
    size_t calls = 0;

    for (size_t i = first; i < site->frame_count; calls += !site->frames[i++]->inlined) {
        const struct frame *frame = site->frames[i];

        if (!is_in_module(frame, report->target.program) || !may_be_application(frame))
            continue;
        /* The outermost frame of a stripped program is its entry point. */
        if (i > first && !frame->function && i + 1 == site->frame_count)
            break;
        return calls > MAX_CALLS_BENEATH_MAIN && frame_is_main(frame) ? site->frame_count : i;
    }
    return site->frame_count;
}

/* A library of the application's own is not the system's, and was built as its client was. */
static size_t find_own_library(const struct report *report, const struct site *site, size_t first,
                               size_t client)
{
    bool needs_line = client < site->frame_count && site->frames[client]->line;
    const char *passed = NULL; /* a module's frames come in runs, and share its name */

    for (size_t i = first; i < client; i++) {
        const struct frame *frame = site->frames[i];

        if (!frame->module || frame->module == passed || !frame->function ||
            (needs_line && !frame->line))
            continue;
        if (is_in_module(frame, report->target.program) || frame_is_interpreter(frame) ||
            module_is_runtime(frame->module) || is_system_library(report, frame))
            passed = frame->module;
        else if (may_be_application(frame))
            return i;
    }
    return site->frame_count;
}

struct site_owner site_owner(const struct report *report, const struct site *site, size_t first)
{
    size_t none = site->frame_count, line = site_interpreted_lead(site);

    if (!none)
        return (struct site_owner){0};
    if (line < none)
        return site_interpreted_owner(site, line);
    first = MIN(first, none - 1);

    size_t script = find_script(site, first), program = find_program(report, site, first);
    size_t client = script < none && program > first ? script : program;
    size_t lead = MIN(find_own_library(report, site, first, client), client);

    if (lead == none)
        lead = first;
    if (lead == client)
        client = script > lead ? script : none;

    struct site_owner owner = {
        .frame = site->frames[lead],
        .caller = lead + 1 < none ? site->frames[lead + 1] : NULL,
        .client = client < none ? site->frames[client] : NULL,
    };

    for (size_t i = first; i < lead; i++) {
        if (!owner.through || site->frames[i]->function)
            owner.through = site->frames[i];
    }
    return owner;
}

struct site_maker site_maker(const struct site *site)
{
    struct site_maker maker = {.index = site_asking_frame(site)};
    size_t end = MIN(maker.index + MAX_POOL_FRAMES + 1, site->frame_count);

    for (size_t i = 0; i < end; i++) {
        const struct frame *frame = site->frames[i];

        if (name_has_role(frame->function, POOL_CREATOR)) {
            maker.past_new_pool = i + 1;
        } else if (!maker.pool && name_has_role(frame->function, POOL_FUNCTION)) {
            maker.pool = frame;
            maker.index = MIN(maker.index, i);
        }
    }
    maker.pool = maker.pool ?: site_interpreters_pool(site);
    return maker;
}

uint64_t frame_hash_function(uint64_t seed, const struct frame *frame)
{
    if (!frame)
        return hash_text(seed, NULL);
    /* Every file has its "<module>", and many an "__init__". */
    if (frame_is_interpreted(frame))
        seed = hash_text(seed, frame->file);
    if (frame->function)
        return hash_text(seed, frame->function);
    return hash_bytes(hash_text(seed, frame->module), &frame->offset, sizeof(frame->offset));
}
