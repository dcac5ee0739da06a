/* What the reader of interpreted frames (bpf/scripts.bpf.h) shares with user space. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* An interpreter frees a function whenever it likes, so BPF copies these when it first meets one.
 */
enum script_part {
    SCRIPT_NAME,
    SCRIPT_FILE,
    SCRIPT_LINES, /* the interpreter's own table */
    SCRIPT_PARTS,
};

/* Python's largest modules have tables of half this. Later lines of a longer one stay unknown. */
#define MAX_SCRIPT_PART_BYTES (128 << 10)
#define MAX_SCRIPT_NAME_BYTES 2048
#define SCRIPT_PIECE_BYTES 232

struct script_text {
    __u64 address;
    __u32 bytes;
    __u32 width; /* of a character: Latin-1, UCS-2 or UCS-4 */
};

/* The `copy` of a JIT_SCRIPT_PIECE event. */
struct script_piece {
    struct script_text whole;
    __u32 at;
    __u16 part;
    __u16 is_read; /* BPF cannot read a page that is not mapped in */
    __u8 bytes[SCRIPT_PIECE_BYTES];
};

struct code_span {
    __u64 start, size;
};

static inline __attribute__((always_inline)) int span_has(struct code_span span, __u64 address)
{
    return address - span.start < span.size;
}

/* The file that holds an interpreter. */
struct script_host {
    struct code_span code;
    struct code_span evaluator[2]; /* the function that executes frames, and its cold part */
    __u32 source;
    __u32 stands_alone; /* no application is linked into the file */
};

/* Offsets, in bytes. A frame is a PyFrameObject up to 3.10, and then a _PyInterpreterFrame. */
struct cpython_layout {
    __u64 interpreters; /* where the first of their list is stored */
    __u16 interpreter_next, interpreter_threads;
    __u16 thread_id, thread_frame;
    /* From 3.10 to 3.12 each call of the evaluator has a record on the native stack. */
    __u16 thread_call, call_previous, call_frame;
    __u16 frame_previous, frame_code, frame_globals, frame_locals, frame_position;
    /* A frame is the first of its call of the evaluator if this byte is at least `least_entry`. */
    __u16 frame_entry, least_entry;
    __u16 entries_are_marks; /* such a frame runs no code, and lies on the native stack */
    __u16 frame_bytes;       /* that hold all of the above */
    __u16 code_first_line, code_parts[SCRIPT_PARTS], code_bytes;
    /* Where its instructions begin, and the number of the first that has a caller's arguments in
     * place. Both are 0 up to 3.10, where a position is a number and no address. */
    __u16 code_start, code_first_traced;
    __u16 code_copies, frame_copy; /* free-threaded 3.14: each thread runs a copy of them */
    __u16 object_bytes;            /* of the head that every object has */
    __u16 string_state_shift, ascii_text, other_text;
    __u16 has_small_keys; /* a dictionary of strings keeps no hashes, as from 3.11 */
    __u16 unused[2];
};

_Static_assert(sizeof(struct script_piece) == 256, "BPF ABI");
_Static_assert(sizeof(struct cpython_layout) == 72, "BPF ABI");
