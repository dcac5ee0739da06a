/* Reads the frames of CPython for the calling thread, which cannot change them meanwhile. */
#pragma once

#include "script_stack.bpf.h"

#define MAX_PYTHON_THREADS 8192
#define PYTHON_THREAD_NEXT 8
#define PYTHON_THREAD_WORDS 24
/* From the end of an object's head. */
#define PYTHON_STRING_STATE 16
#define PYTHON_BYTES_DATA 16
#define PYTHON_TYPE_BASIC_SIZE 16
#define PYTHON_DICT_KEYS 16

#define PYTHON_STRING_WIDTH 7
#define PYTHON_STRING_IS_COMPACT 8
#define PYTHON_STRING_IS_ASCII 16

#define PYTHON_POOL_SIZE_CLASS 36
#define PYTHON_POOL_BYTES 16384 /* at most */

/* Eight characters, as a word. */
#define WORD_NAME 0x5f5f656d616e5f5fULL      /* __name__ */
#define WORD_MAIN 0x5f5f6e69616d5f5fULL      /* __main__ */
#define WORD_FROZEN 0x206e657a6f72663cULL    /* "<frozen " */
#define WORD_IMPORTLIB 0x696c74726f706d69ULL /* importli */

/* The word that holds a byte of an array; and what starts at that byte, to the end of its word. */
#define WORD_AT(words, offset)                                                                     \
    (*(const __u64 *)((const __u8 *)(words) + ((offset) & (sizeof(words) - 8))))
#define FIELD_AT(words, offset) (WORD_AT(words, offset) >> ((offset)&7) * 8)

/* The innermost frame of a thread state, if that is the calling thread's; or 0. */
GLOBAL __u64 current_python_frame(struct script_stack *stack, const struct cpython_layout *layout)
{
    if (!stack || !layout ||
        bpf_probe_read_user(stack->object, PYTHON_THREAD_WORDS * 8, (void *)stack->thread_state) ||
        !is_current_thread(WORD_AT(stack->object, layout->thread_id)))
        return 0;
    stack->call = WORD_AT(stack->object, layout->thread_call);
    return layout->thread_frame ? WORD_AT(stack->object, layout->thread_frame)
                                : user_word(stack->call + layout->call_frame);
}

/* A thread has a state in each interpreter that it has entered, and may be idle in some. */
static __always_inline bool runs_python(struct script_stack *stack,
                                        const struct cpython_layout *layout)
{
    __u64 frame = current_python_frame(stack, layout);

    return frame && (!layout->entries_are_marks || user_word(frame + layout->frame_previous));
}

/* `frame` stands for the next interpreter meanwhile. Returns 1 at the search's end. */
GLOBAL int try_python_thread(struct script_stack *stack, const struct cpython_layout *layout)
{
    if (!stack || !layout)
        return 1;
    if (stack->thread_state) {
        if (runs_python(stack, layout))
            return 1;
        stack->thread_state = user_word(stack->thread_state + PYTHON_THREAD_NEXT);
        return 0;
    }
    if (!stack->frame)
        return 1;
    stack->thread_state = user_word(stack->frame + layout->interpreter_threads);
    stack->frame = user_word(stack->frame + layout->interpreter_next);
    return 0;
}

static long search_python_threads(__u32 step, struct script_loop *loop)
{
    return try_python_thread(loop->stack, loop->layout) ? 1 : 0;
}

/* The interpreter's own variable for this is empty while a thread has let go of the GIL. Of several
 * interpreters the newest comes first, and is most likely the one that an older has called. */
static __always_inline void find_python_thread(struct script_stack *stack,
                                               const struct cpython_layout *layout)
{
    struct script_loop loop = {stack, layout};

    stack->frame = user_word(layout->interpreters);
    if (!user_word(stack->frame + layout->interpreter_next) && runs_python(stack, layout))
        return;
    stack->thread_state = 0;
    bpf_loop(MAX_PYTHON_THREADS, search_python_threads, &loop, 0);
}

/* Leaves the code object in stack->object, and returns what tells it from others; or 0.
 *
 * The body of a module or a class, and what is given to exec, is freed once it has run, and the
 * next such code often gets its address. So that is known by what it holds. */
GLOBAL __u64 identify_python_code(struct script_stack *stack, const struct cpython_layout *layout,
                                  __u64 code, __u64 runs_once)
{
    if (!stack || !layout ||
        bpf_probe_read_user(stack->object, layout->code_bytes & (sizeof(stack->object) - 1),
                            (void *)code))
        return 0;

    __u64 hash = mix_hash(stack->epoch, FIELD_AT(stack->object, layout->code_first_line) << 32);
    __u64 file = WORD_AT(stack->object, layout->code_parts[SCRIPT_FILE]);
    __u64 lines = WORD_AT(stack->object, layout->code_parts[SCRIPT_LINES]);

    if (!runs_once)
        return mix_hash(mix_hash(mix_hash(mix_hash(hash, code), file), lines),
                        WORD_AT(stack->object, layout->code_parts[SCRIPT_NAME]));

    __u64 *name = (__u64 *)stack->function.texts;

    __builtin_memset(name, 0, sizeof(stack->function.texts));
    if (bpf_probe_read_user_str(name, sizeof(stack->function.texts),
                                (void *)(file + layout->ascii_text)) <= 2)
        name[0] = file; /* it is not ASCII */
#pragma clang loop unroll(disable)
    for (__u64 i = 0; i < sizeof(stack->function.texts) / 8 && name[i]; i++)
        hash = mix_hash(hash, name[i]);
    return hash;
}

/* Empty unless it is a plain string. */
GLOBAL int find_python_text(const struct cpython_layout *layout, __u64 string,
                            struct script_text *text)
{
    if (!layout || !text)
        return 0;

    __u64 body = string + layout->object_bytes;
    __u32 state = user_word(body + PYTHON_STRING_STATE) >> (layout->string_state_shift & 31);
    __u64 bytes = user_word(body) * (state & PYTHON_STRING_WIDTH);

    text->address =
        string + (state & PYTHON_STRING_IS_ASCII ? layout->ascii_text : layout->other_text);
    text->width = state & PYTHON_STRING_WIDTH;
    text->bytes = state & PYTHON_STRING_IS_COMPACT && bytes <= MAX_SCRIPT_NAME_BYTES ? bytes : 0;
    return 0;
}

/* A module's name is the first entry of its globals. Returns the string, or 0. */
GLOBAL __u64 find_python_module(const struct cpython_layout *layout, __u64 globals)
{
    if (!layout)
        return 0;

    __u64 keys = user_word(globals + layout->object_bytes + PYTHON_DICT_KEYS);
    __u64 size = user_word(keys + 8), key;

    /* The entries follow the head and the index. Some begin with a hash. */
    if (layout->has_small_keys)
        key = keys + 32 + (1ULL << (size >> 8 & 31)) + (size >> 16 & 0xff ? 0 : 8);
    else
        key = keys + 40 + size * (size <= 0xff ? 1 : size <= 0xffff ? 2 : 4) + 8;
    return user_word(user_word(key) + layout->ascii_text) == WORD_NAME ? user_word(key + 8) : 0;
}

GLOBAL int read_python_rule_texts(struct script_function *function,
                                  const struct cpython_layout *layout, __u64 globals)
{
    if (!function || !layout)
        return 0;

    const struct script_text *file = &function->parts[SCRIPT_FILE];
    __u64 module = find_python_module(layout, globals) + layout->ascii_text;
    __u64 skipped = file->bytes < RULE_TEXT_BYTES ? 0 : file->bytes - RULE_TEXT_BYTES + 1;

    bpf_probe_read_user_str(function->texts[TEXT_FUNCTION], RULE_TEXT_BYTES,
                            (void *)function->parts[SCRIPT_NAME].address);
    bpf_probe_read_user_str(function->texts[TEXT_MODULE], RULE_TEXT_BYTES, (void *)module);
    function->texts[TEXT_FILE][0] = 0;
    if (user_word(module) == WORD_MAIN)
        bpf_probe_read_user_str(function->texts[TEXT_FILE], RULE_TEXT_BYTES,
                                (void *)(file->address + skipped));
    return 0;
}

/* Fills stack->function from the code in stack->object. False if that is no code. */
GLOBAL int read_python_function(struct script_stack *stack, const struct cpython_layout *layout)
{
    if (!stack || !layout)
        return false;

    struct script_text *parts = stack->function.parts;
    __u64 type = WORD_AT(stack->object, layout->object_bytes - 8);
    __u64 lines = WORD_AT(stack->object, layout->code_parts[SCRIPT_LINES]) + layout->object_bytes;
    __u64 bytes = user_word(lines);

    stack->function.first_line = (__u32)FIELD_AT(stack->object, layout->code_first_line);
    parts[SCRIPT_LINES] =
        (struct script_text){lines + PYTHON_BYTES_DATA,
                             bytes < MAX_SCRIPT_PART_BYTES ? bytes : MAX_SCRIPT_PART_BYTES, 1};
    find_python_text(layout, WORD_AT(stack->object, layout->code_parts[SCRIPT_NAME]),
                     &parts[SCRIPT_NAME]);
    find_python_text(layout, WORD_AT(stack->object, layout->code_parts[SCRIPT_FILE]),
                     &parts[SCRIPT_FILE]);
    return user_word(type + layout->object_bytes + PYTHON_TYPE_BASIC_SIZE) == layout->code_bytes;
}

/* For the code in stack->object. Returns its word in jit_seen, or 0. */
GLOBAL __u64 meet_python_function(struct script_stack *stack, const struct cpython_layout *layout,
                                  __u64 id, __u64 globals)
{
    __u64 *seen = seen_slot(id), word;

    if (!stack || !layout || !seen)
        return 0;
    word = READ_ONCE(*seen);
    if (id && (word ^ id) <= SCRIPT_FACTS_MASK)
        return word;
    stack->function.id = id & ~SCRIPT_FACTS_MASK;
    if (!id || !read_python_function(stack, layout)) {
        stack->outcome = SCRIPT_MISFIT;
        return 0;
    }
    if (settings.has_frame_rules)
        read_python_rule_texts(&stack->function, layout, globals);

    __u64 file = stack->function.parts[SCRIPT_FILE].address;
    __u64 other = (user_word(file) ^ WORD_FROZEN) | (user_word(file + 8) ^ WORD_IMPORTLIB);

    word = *seen = announce_function(stack, other ? 0 : SCRIPT_IS_MACHINERY);
    if (!word)
        stack->outcome = SCRIPT_UNTOLD;
    return word;
}

/* A reference to it may carry a tag. */
static __always_inline __u64 python_code_at(const struct script_stack *stack,
                                            const struct cpython_layout *layout, __u64 at)
{
    return WORD_AT(stack->window, at + layout->frame_code) & ~7ULL;
}

/* Of the instruction that the frame at that byte of the window is at, from the first. Negative if
 * the frame is still being set up, which is its caller's work. */
GLOBAL __s64 python_position(struct script_stack *stack, const struct cpython_layout *layout,
                             __u64 at)
{
    if (!stack || !layout)
        return -1;

    __u64 position = WORD_AT(stack->window, at + layout->frame_position);
    __u64 start = python_code_at(stack, layout, at) + layout->code_start;

    if (!layout->code_start)
        return (__s32)position < 0 ? 0 : (__s32)position;
    if (layout->code_copies)
        start = user_word(WORD_AT(stack->object, layout->code_copies) + 8 +
                          8 * (FIELD_AT(stack->window, at + layout->frame_copy) & 0xffffffff));
    position = (__s64)(position - start) >> 1;
    return (__s64)position < (__s32)FIELD_AT(stack->object, layout->code_first_traced) ? -1
                                                                                       : position;
}

/* From 3.11 most frames lie just above their callers', so one read brings in several. It keeps to
 * the frame's page, since the one below may not be mapped. */
GLOBAL int fill_python_window(struct script_stack *stack, const struct cpython_layout *layout)
{
    if (!stack || !layout)
        return false;

    __u64 room = layout->code_start ? sizeof(stack->window) - layout->frame_bytes : 0;
    __u64 in_page = stack->frame % SMALLEST_PAGE_BYTES;

    stack->window_room = room < in_page ? room : in_page;
    stack->window_start = stack->frame - stack->window_room;

    __u64 bytes = stack->window_room + layout->frame_bytes;

    barrier_var(bytes);
    return bytes <= sizeof(stack->window) &&
           !bpf_probe_read_user(stack->window, bytes, (void *)stack->window_start);
}

/* Whether the frame is the first of its call of the evaluator. */
static __always_inline bool is_python_entry(const struct script_stack *stack,
                                            const struct cpython_layout *layout, __u64 at)
{
    return (__u8)FIELD_AT(stack->window, at + layout->frame_entry) >= layout->least_entry;
}

/* Moves stack->frame on to its caller. Returns where in the window it was, or -1. */
GLOBAL int hash_python_frame(struct script_stack *stack, const struct cpython_layout *layout)
{
    if (!stack || !layout || !stack->frame)
        return -1;
    if (stack->frame - stack->window_start > stack->window_room &&
        !fill_python_window(stack, layout)) {
        stack->outcome = SCRIPT_MISFIT;
        return -1;
    }

    __u64 at = stack->frame - stack->window_start;

    stack->frame = WORD_AT(stack->window, at + layout->frame_previous);
    if (layout->entries_are_marks && is_python_entry(stack, layout, at))
        return at;

    __u64 code = python_code_at(stack, layout, at);
    __u64 scope = WORD_AT(stack->window, at + layout->frame_locals)
                      ? identify_python_code(stack, layout, code, true)
                      : WORD_AT(stack->window, at + layout->frame_globals);

    stack->hash = mix_hash(mix_hash(stack->hash, code),
                           scope ^ WORD_AT(stack->window, at + layout->frame_position) << 32);
    return at;
}

GLOBAL int name_python_frame(struct script_stack *stack, const struct cpython_layout *layout,
                             __u64 at)
{
    if (!stack || !layout || (layout->entries_are_marks && is_python_entry(stack, layout, at)))
        return 0;

    __u64 id = identify_python_code(stack, layout, python_code_at(stack, layout, at),
                                    WORD_AT(stack->window, at + layout->frame_locals));

    /* Many pieces of such code are "<string>" from their first line on. */
    if (id && WORD_AT(stack->window, at + layout->frame_locals))
        id = mix_hash(id, user_word(WORD_AT(stack->object, layout->code_parts[SCRIPT_LINES]) +
                                    layout->object_bytes));

    __u64 function =
        meet_python_function(stack, layout, id, WORD_AT(stack->window, at + layout->frame_globals));
    __s64 position = python_position(stack, layout, at);

    if (function && position >= 0)
        add_script_frame(stack, function, position);
    return 0;
}

GLOBAL int end_python_run(struct script_stack *stack, const struct cpython_layout *layout, __u64 at)
{
    if (!stack || !layout || !is_python_entry(stack, layout, at))
        return 0;
    if (layout->entries_are_marks) {
        end_run(stack, stack->window_start + at);
    } else if (layout->thread_call) {
        end_run(stack, stack->call);
        stack->call = user_word(stack->call + layout->call_previous);
    } else {
        end_run(stack, 0);
    }
    return 0;
}

static long hash_python_frames(__u32 step, struct script_loop *loop)
{
    return hash_python_frame(loop->stack, loop->layout) < 0 ? 1 : 0;
}

static long name_python_frames(__u32 step, struct script_loop *loop)
{
    int at = hash_python_frame(loop->stack, loop->layout);

    if (at < 0)
        return 1;
    name_python_frame(loop->stack, loop->layout, at);
    end_python_run(loop->stack, loop->layout, at);
    return 0;
}

/* Leaves stack->frame at the first that did not fit. */
static __always_inline void read_python_stack(struct script_stack *stack,
                                              const struct cpython_layout *layout, bool names)
{
    if (names)
        find_python_thread(stack, layout);
    stack->window_start = stack->window_room = 0;
    stack->frame = current_python_frame(stack, layout);
    bpf_loop(MAX_FRAMES, names ? name_python_frames : hash_python_frames,
             &(struct script_loop){stack, layout}, 0);
}

/* Of a block of pymalloc's; 0 if it does not lie in that pool. */
static __always_inline __u64 python_block_bytes(__u64 pool, __u64 block)
{
    if (pool % SMALLEST_PAGE_BYTES || block - pool >= PYTHON_POOL_BYTES)
        return 0;
    return ((user_word(pool + PYTHON_POOL_SIZE_CLASS) & 31) + 1) * OBJECT_GRAIN;
}
