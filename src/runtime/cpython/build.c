/* The offsets are those of CPython's own headers, which hold within a minor version. From 3.13 the
 * file lists some for debuggers, and those are taken from there. */
#include "build.h"

#include "../script_functions.h"

#define OLDEST_MINOR 9
#define NEWEST_MINOR (OLDEST_MINOR + (int)ARRAY_SIZE(versions) - 1)
#define OBJECT_BYTES 16
#define FREE_THREADED_EXTRA 16 /* in an object's head */
#define THREAD_INTERPRETER 16
#define STRING_STATE 16
#define STRING_IS_COMPACT 8
#define STRING_IS_ASCII 16

/* Words of the list for debuggers, with which _PyRuntime begins. */
enum {
    LISTED_FREE_THREADED = 2,
    LISTED_INTERPRETERS = 5,
    LISTED_INTERPRETER_NEXT = 8,
    LISTED_INTERPRETER_THREADS,
    LISTED_WORDS = 64,
};

struct version {
    struct cpython_layout layout; /* `interpreters` counts from _PyRuntime */
    /* More words of that list. The last is the first of a frame's previous, code and position,
     * which its locals and its owner follow. */
    uint8_t listed_thread_frame, listed_thread_id, listed_frame;
};

// clang-format off
#define FRAME_OBJECTS \
    .interpreters = 32, .interpreter_threads = 8, .thread_id = 176, .thread_frame = 24, \
    .frame_previous = 24, .frame_code = 32, .frame_globals = 48, .frame_locals = 56, \
    .frame_bytes = 112, .code_first_line = 40, .code_parts = {112, 104, 120}, .code_bytes = 176, \
    .ascii_text = 48, .other_text = 72
#define INSTRUCTIONS_AT(start) \
    .frame_position = 56, .frame_bytes = 80, .code_parts = {128, 112, 136}, .code_bytes = (start), \
    .code_start = (start), .code_first_traced = (start) - 16, .has_small_keys = true
#define MARKED_ENTRIES \
    .frame_previous = 8, .frame_globals = 24, .frame_locals = 40, .least_entry = 3, \
    .entries_are_marks = true, .code_first_line = 68, .ascii_text = 40, .other_text = 56

static const struct version versions[] = {
    /* 3.9 */
    {.layout = {FRAME_OBJECTS, .frame_position = 104}},
    {.layout = {FRAME_OBJECTS, .frame_position = 96, .thread_call = 48, .call_previous = 8}},
    {.layout = {INSTRUCTIONS_AT(184), .interpreters = 40, .interpreter_threads = 16,
                .thread_id = 152, .thread_call = 56, .call_previous = 16, .call_frame = 8,
                .frame_previous = 48, .frame_code = 32, .frame_globals = 8, .frame_locals = 24,
                .frame_entry = 68, .least_entry = 1, .code_first_line = 72, .ascii_text = 48,
                .other_text = 72}},
    {.layout = {INSTRUCTIONS_AT(192), MARKED_ENTRIES, .interpreters = 40, .interpreter_threads = 72,
                .thread_id = 136, .thread_call = 56, .frame_entry = 70}},
    /* 3.13 */
    {{INSTRUCTIONS_AT(200), MARKED_ENTRIES}, 23, 24, 29},
    {{INSTRUCTIONS_AT(208), MARKED_ENTRIES}, 26, 27, 32},
    {{INSTRUCTIONS_AT(208), MARKED_ENTRIES}, 26, 30, 40},
};
// clang-format on

/* 0 if the file does not have it. */
static uint64_t initial_word(struct elf_file *file, const char *name, uint64_t offset)
{
    struct elf_symbol symbol;
    uint64_t word = 0;

    if (elf_file_find_symbol(file, name, &symbol))
        elf_file_read(file, symbol.vaddr + offset, &word, sizeof(word));
    return word;
}

/* As PY_VERSION_HEX. Before 3.11 only the functions that each version has added say so. */
static uint32_t find_version(struct elf_file *file)
{
    uint32_t version = initial_word(file, "Py_Version", 0);
    struct elf_symbol symbol;

    if (version)
        return version;
    if (elf_file_find_symbol(file, "PyIter_Send", &symbol))
        return 0x030a0000;
    return elf_file_find_symbol(file, "PyFrame_GetCode", &symbol) ? 0x03090000 : 0;
}

static void widen_objects(struct cpython_build *build)
{
    struct cpython_layout *layout = &build->layout;
    uint16_t *const moved[] = {&layout->object_bytes,  &layout->ascii_text,
                               &layout->other_text,    &layout->code_bytes,
                               &layout->code_start,    &layout->code_first_line,
                               &layout->code_parts[0], &layout->code_parts[1],
                               &layout->code_parts[2], &layout->code_first_traced};

    for (size_t i = 0; i < ARRAY_SIZE(moved); i++)
        *moved[i] += FREE_THREADED_EXTRA;
    if (build->minor < 14)
        return;
    layout->string_state_shift = 8;
    layout->frame_copy = 72;
    layout->code_copies = layout->code_start;
    layout->code_bytes = layout->code_start += sizeof(uint64_t);
}

static bool take_listed(struct elf_file *file, const struct version *version,
                        struct cpython_build *build)
{
    struct cpython_layout *layout = &build->layout;
    uint64_t words[LISTED_WORDS];
    const uint64_t *frame = &words[version->listed_frame];

    for (size_t i = 0; i < LISTED_WORDS; i++)
        words[i] = initial_word(file, "_PyRuntime", i * sizeof(*words));
    build->free_threaded = words[LISTED_FREE_THREADED];
    layout->interpreters = words[LISTED_INTERPRETERS];
    layout->interpreter_next = words[LISTED_INTERPRETER_NEXT];
    layout->interpreter_threads = words[LISTED_INTERPRETER_THREADS];
    layout->thread_frame = words[version->listed_thread_frame];
    layout->thread_id = words[version->listed_thread_id];
    layout->frame_entry = frame[4];
    if (build->free_threaded)
        widen_objects(build);
    return memcmp(words, "xdebugpy", sizeof(*words)) == 0 && frame[0] == layout->frame_previous &&
           frame[1] == layout->frame_code && frame[2] == layout->frame_position &&
           frame[4] < layout->frame_bytes;
}

static int refuse(const struct cpython_build *build, struct error *err)
{
    return fail(err, -ENOTSUP, "this Python 3.%u is not laid out as its releases are",
                build->minor);
}

int cpython_build_read(struct elf_file *file, uint64_t bias, struct cpython_build *build,
                       struct error *err)
{
    struct elf_symbol symbol, runtime = {0};

    if (!elf_file_find_symbol(file, "PyEval_EvalCode", &symbol))
        return elf_file_has_section(file, ".PyRuntime")
                   ? fail(err, -ENOTSUP, "the Python that is linked in has none of its symbols")
                   : -ENOENT;

    uint32_t number = find_version(file);
    int major = number >> 24, minor = number >> 16 & 0xff;

    if (!number)
        return fail(err, -ENOTSUP,
                    "this Python is older than those that nmtbpf knows, 3.%d to 3.%d", OLDEST_MINOR,
                    NEWEST_MINOR);
    if (major != 3 || minor < OLDEST_MINOR || minor > NEWEST_MINOR)
        return fail(err, -ENOTSUP,
                    "Python %d.%d is not among those that nmtbpf knows, 3.%d to 3.%d", major, minor,
                    OLDEST_MINOR, NEWEST_MINOR);

    const struct version *version = &versions[minor - OLDEST_MINOR];
    struct cpython_layout *layout = &build->layout;

    elf_file_find_symbol(file, "_PyRuntime", &runtime);
    *build = (struct cpython_build){minor, false, bias + runtime.vaddr, version->layout};
    layout->object_bytes = OBJECT_BYTES;
    layout->string_state_shift = 2;
    if (!runtime.vaddr || (version->listed_frame && !take_listed(file, version, build)) ||
        initial_word(file, "PyCode_Type", layout->object_bytes + CPYTHON_TYPE_BASIC_SIZE) !=
            layout->code_bytes ||
        initial_word(file, "PyUnicode_Type", layout->object_bytes + CPYTHON_TYPE_BASIC_SIZE) !=
            layout->other_text + sizeof(uint64_t))
        return refuse(build, err);
    layout->interpreters += build->runtime;
    return 0;
}

int cpython_build_check(const struct cpython_build *build, struct remote *remote, struct error *err)
{
    const struct cpython_layout *layout = &build->layout;
    uint64_t interpreter = remote_u64(remote, layout->interpreters);
    uint64_t thread = remote_u64(remote, interpreter + layout->interpreter_threads);

    if (!interpreter || !thread)
        return -EAGAIN;
    if (remote_u64(remote, thread + THREAD_INTERPRETER) == interpreter)
        return 0;
    /* The thread may have ended between the reads. */
    remote_forget(remote);
    return remote_u64(remote, interpreter + layout->interpreter_threads) == thread
               ? refuse(build, err)
               : -EAGAIN;
}

bool cpython_read_string(const struct cpython_build *build, struct remote *remote, uint64_t address,
                         char *text, size_t capacity)
{
    const struct cpython_layout *layout = &build->layout;
    uint64_t body = address + layout->object_bytes;
    uint32_t state = remote_u32(remote, body + STRING_STATE) >> layout->string_state_shift;
    unsigned width = state % STRING_IS_COMPACT;
    size_t bytes = MIN(remote_u64(remote, body + CPYTHON_SIZE), capacity) * width;
    AUTO_FREE uint8_t *units = mem_alloc(bytes + 1, 1);

    return state & STRING_IS_COMPACT &&
           remote_read(remote,
                       address +
                           (state & STRING_IS_ASCII ? layout->ascii_text : layout->other_text),
                       units, bytes) &&
           script_text_encode(units, bytes, width, text, capacity);
}
