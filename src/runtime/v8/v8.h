/* What the parts of the V8 adapter share.
 *
 * A reference to a heap object is its address plus 1. Other words are small integers, held in
 * their upper half. An object starts with a reference to its Map, which gives its type. */
#pragma once

#include "../adapter.h"

#define CATEGORY_V8_HEAP "V8 Heap"

#define V8_WORD 8

/* Byte offsets, and other facts of one release, beyond those in its v8dbg_ symbols. */
struct v8_version {
    int major, minor, node;
    const char *relocate, *build_baseline, *get_regexp_code; /* functions to probe */
    unsigned relocate_delta_argument;

    unsigned instructions; /* where they start in the object that holds them */
    unsigned code_stream;  /* from a Code to that object; 0 if they are one */
    unsigned code_flags, code_size, code_deopt, code_positions;
    unsigned code_osr; /* 0 unless names show it */
    unsigned deopt_literals, deopt_shared, deopt_inlining;
    bool shared_is_wrapped;
    unsigned shared_name, shared_script, function_shared;
    unsigned scope_flags, scope_variables;
    unsigned scope_position; /* 0 if it follows the names */
    unsigned module_scope;   /* the type of a scope with one more slot; 0 if none has */
    int regexp_kind;
    unsigned regexp_code, regexp_source;
    bool regexp_holds_wrapper;
    unsigned free_space_type, free_space_unit;
    bool positions_have_two_flags;

    /* How --perf-basic-prof writes names. */
    const char *baseline_tag, *optimized_tag;
    const char *regexp_tag; /* NULL: "RegExp:" and the pattern alone */
    bool columns;
    unsigned specialized_flag; /* 0 unless names show it */
};

/* NULL if it is unknown. */
const struct v8_version *v8_find_version(int major, int minor);
/* "18, 20, ..." */
void v8_list_versions(struct name *list);

struct v8 {
    const struct runtime_host *host;
    const struct v8_version *version;
    int32_t baseline_kind; /* Maglev's and TurboFan's follow it */
    int32_t code_type, stream_type, shared_type, scope_type, script_type, regexp_holder_type;
    struct table announced; /* by thread: what it is compiling */
    struct table scripts;   /* where their lines end */
    size_t cached_lines;
};

static inline bool v8_is_reference(uint64_t word)
{
    return (word & 7) == 1;
}

static inline int32_t v8_integer(uint64_t word)
{
    return (int32_t)(word >> 32);
}

static inline uint64_t v8_field(const struct v8 *v8, uint64_t reference, uint64_t offset)
{
    return v8_is_reference(reference) ? remote_u64(v8->host->remote, reference - 1 + offset) : 0;
}

/* An element of a FixedArray or one of its kin; 0 if there is none. */
uint64_t v8_element(const struct v8 *v8, uint64_t array, uint64_t index);
/* The type that a Map describes, and the type of an object; -1 if it is none. */
int v8_map_type(const struct v8 *v8, uint64_t map);
int v8_type(const struct v8 *v8, uint64_t reference);

/* Strings */

/* -1 if it is not a string. */
int64_t v8_string_length(const struct v8 *v8, uint64_t string);
/* Copies `count` UTF-16 units from `start` on. */
bool v8_string_read(const struct v8 *v8, uint64_t string, size_t start, size_t count,
                    uint16_t *units);
bool v8_add_string(const struct v8 *v8, uint64_t string, struct name *name);
/* The same from a copy of the object, if all its text is in that. */
bool v8_add_copied_string(const struct v8 *v8, const void *copy, size_t size, struct name *name);

/* Functions */

struct v8_function {
    struct name name, script;
    uint32_t line, column; /* from 1; 0 if unknown */
};

/* Describes a SharedFunctionInfo, at `position` in its script or, if that is negative, at its
 * start. Returns false if `shared` is not one. */
bool v8_read_function(struct v8 *v8, uint64_t shared, int64_t position, struct v8_function *out);
void v8_forget_scripts(struct v8 *v8);

/* Code */

/* The first words of a Code object. */
struct v8_code {
    uint64_t words[JIT_OBJECT_WORDS];
};

/* Finds the Code for the object that holds instructions, or returns 0. */
uint64_t v8_code_of_stream(const struct v8 *v8, uint64_t stream, struct v8_code *code);
/* All but the name. `reference` is where `code` was read from. */
struct code v8_describe(const struct v8 *v8, uint64_t reference, const struct v8_code *code);
/* The function that optimised code was compiled for, or 0. */
uint64_t v8_shared_of(const struct v8 *v8, const struct v8_code *code);

/* These add an entry. `shared` may be 0, and `pattern` NULL, if it is not known. */
void v8_add_code(struct v8 *v8, struct code entry, const struct v8_code *code, uint64_t shared,
                 int64_t time_ns);
void v8_add_regexp(const struct v8 *v8, struct code entry, const char *pattern, uint32_t flags,
                   int64_t time_ns);

bool v8_scan(void *self, enum scan_depth depth, int64_t time_ns);
void v8_find_names(void *self);
void v8_name_frame(void *self, const struct jit_event *event, struct runtime_frames *out);

/* chunks.c */

extern const struct memory_owner v8_owner;
