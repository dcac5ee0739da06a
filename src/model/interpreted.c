#include "interpreted.h"

#include "known_names.h"

/* Up to which numpy keeps them. */
#define MAX_RECYCLED_BYTES 1024

/* The best to lead with comes first. */
enum origin {
    APPLICATION,
    MADE_UP, /* "<string>": a command line, or a method that a library has generated */
    PACKAGE, /* which is the application, if that was installed as one */
    STANDARD_LIBRARY,
    NOT_INTERPRETED,
};

/* Code that a JIT has made lies in no file either, but has an address. */
bool frame_is_interpreted(const struct frame *frame)
{
    return !frame->module && !frame->offset && frame->function && frame->file;
}

/* The few lines that start an installed program have a file without a suffix. */
static bool starts_program(const struct frame *frame)
{
    return name_has_role(frame->function, MODULE_BODY) &&
           (!strchr(basename(frame->file), '.') || name_has_mark(frame->file, MAIN_MARK));
}

static enum origin origin_of(const struct frame *frame)
{
    if (!frame_is_interpreted(frame))
        return NOT_INTERPRETED;
    if (name_has_mark(frame->file, PACKAGE_MARK))
        return PACKAGE;
    if (frame_is_platform(frame))
        return STANDARD_LIBRARY;
    if (frame->file[0] == '<')
        return MADE_UP;
    return starts_program(frame) ? PACKAGE : APPLICATION;
}

size_t site_interpreted_lead(const struct site *site)
{
    enum origin best = NOT_INTERPRETED;
    size_t lead = site->frame_count;

    for (size_t i = 0; i < site->frame_count && best != APPLICATION; i++) {
        enum origin origin = origin_of(site->frames[i]);

        if (origin < best) {
            best = origin;
            lead = i;
        }
    }
    return lead;
}

size_t site_next_line(const struct site *site, size_t line)
{
    enum origin origin = origin_of(site->frames[line]);

    do
        line++;
    while (line < site->frame_count && origin_of(site->frames[line]) > origin);
    return line;
}

bool site_loads_library(const struct site *site)
{
    for (size_t i = 0; i < site->frame_count && origin_of(site->frames[i]) != APPLICATION; i++) {
        const struct frame *frame = site->frames[i];

        if (frame_is_interpreted(frame) &&
            (name_has_role(frame->file, LOADER_FILE) ||
             (name_has_role(frame->function, MODULE_BODY) && origin_of(frame) != MADE_UP &&
              (frame->file[0] == '<' || !starts_program(frame)))))
            return true;
    }
    return false;
}

bool site_is_interpreters_own(const struct site *site)
{
    if (site_interpreted_lead(site) < site->frame_count)
        return false;
    for (size_t i = 0; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        if (!frame_is_interpreter(frame) && !frame_is_library(frame))
            return false;
        if (frame_keeps_blocks(frame) && frame_is_interpreter(frame))
            return true;
    }
    return false;
}

static bool is_of_extension(const struct frame *frame)
{
    return frame->module && !frame_is_interpreter(frame) && !frame_is_library(frame) &&
           !name_has_role(frame->module, ALLOCATOR_MODULE);
}

/* The function by which native code was entered last: the outermost one with a name, if any has. */
static const struct frame *find_extension(const struct site *site)
{
    const struct frame *found = NULL;

    for (size_t i = 0; !frame_is_interpreted(site->frames[i]); i++) {
        const struct frame *frame = site->frames[i];

        if (is_of_extension(frame) && (frame->function || !found || !found->function))
            found = frame;
    }
    return found;
}

const struct frame *site_interpreters_pool(const struct site *site)
{
    const struct frame *first = site->frames[0], *last = site->frames[site->frame_count - 1];

    /* BPF gives no callers to what an interpreter maps for its own objects. */
    if (site->kind == SITE_MMAP)
        return site->stack == STACK_COMPLETE && frame_is_interpreter(last) &&
                       first->offset == last->offset
                   ? first
                   : NULL;
    if (site_interpreted_lead(site) == site->frame_count ||
        site->allocated_bytes >= MAX_RECYCLED_BYTES * site->allocated_count)
        return NULL;
    for (size_t i = 0; !frame_is_interpreted(site->frames[i]); i++) {
        if (is_of_extension(site->frames[i]))
            return name_has_role(site->frames[i]->module, RECYCLING_MODULE) ? site->frames[i]
                                                                            : NULL;
    }
    return NULL;
}

struct site_owner site_interpreted_owner(const struct site *site, size_t lead)
{
    struct site_owner owner = {site->frames[lead], .within = find_extension(site)};

    for (size_t i = 0; i < site->frame_count && !owner.caller; i++) {
        const struct frame *frame = site->frames[i];

        if (!frame_is_interpreted(frame) || i == lead)
            continue;
        *(i < lead ? &owner.through : &owner.caller) = frame;
        owner.within = owner.within ?: i < lead ? frame : NULL;
    }
    if (!owner.through || owner.through == owner.within) {
        owner.through = owner.within;
        owner.within = NULL;
    }
    return owner;
}
