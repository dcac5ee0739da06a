/* The functions of an interpreter, put together from the pieces that BPF has copied. */
#pragma once

#include "adapter.h"

/* Writes characters of 1, 2 or 4 bytes as UTF-8, cut to fit. False for any other width. */
bool script_text_encode(const uint8_t *units, size_t bytes, unsigned width, char *text,
                        size_t capacity);

struct script_function {
    uint32_t first_line;
    struct {
        uint8_t *bytes;
        uint32_t size, width;
        uint32_t filled; /* from the start */
    } parts[SCRIPT_PARTS];
};

/* Zeroed, it is empty. */
struct script_functions {
    struct table by_id;
    struct arena arena;
    size_t bytes;
    bool is_full;
};

/* Takes a JIT_SCRIPT_PIECE event. `remote` reads what BPF could not. */
void script_functions_add(struct script_functions *functions, const struct jit_event *event,
                          struct remote *remote);
void script_functions_release(struct script_functions *functions);

/* The line of a position in a function, or 0. */
typedef uint32_t (*line_finder)(const void *context, const struct script_function *function,
                                uint64_t position);

/* Adds the frame for a JIT_FRAME event. */
void script_functions_name(const struct script_functions *functions, const struct jit_event *event,
                           line_finder find_line, const void *context, struct runtime_frames *out);
