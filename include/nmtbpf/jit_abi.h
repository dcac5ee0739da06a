/* What the JIT probes and the unwinder's JIT step share with user space. */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

/* A frame in JIT code is stored as a token with this bit set, not as its address: interpreted
 * functions share their addresses, and compiled code moves and is replaced. A JIT_FRAME event
 * tells user space what a token stands for, the first time that it is seen. */
#define JIT_FRAME_TOKEN (1ULL << 63)

enum jit_event_type {
    JIT_PUBLISH,  /* object: the runtime's record of new code */
    JIT_FREE,     /* object: likewise */
    JIT_FREE_ALL, /* the runtime has dropped all its code */
    JIT_MOVE,     /* object: where it is now; detail: by how many bytes it moved */
    JIT_FUNCTION, /* object: the function that this thread's next JIT_PUBLISH compiles */
    JIT_REGEXP,   /* likewise for a pattern, which `copy` holds; detail: its flags */
    JIT_FRAME,    /* see enum jit_frame_word */
};

/* The words of `copy` in a JIT_FRAME event, whose `object` is the token. */
enum jit_frame_word {
    JIT_FRAME_PC,
    JIT_FRAME_FUNCTION, /* HotSpot's Method if interpreted, V8's SharedFunctionInfo; or 0 */
    JIT_FRAME_BLOB,     /* HotSpot's CodeBlob if compiled */
    JIT_FRAME_POSITION, /* HotSpot's bytecode pointer, or the blob's compile id */
    JIT_FRAME_WORDS,
};

#define JIT_COPY_WORDS 32

/* The ring holds only as much of `copy` as was filled. */
struct jit_event {
    __u32 process, thread;
    __u32 type;   /* enum jit_event_type */
    __u32 source; /* which of the process's adapters asked for the probe */
    __u64 time_ns, object, detail;
    __u64 copy[JIT_COPY_WORDS]; /* the object's first bytes, which may change before it is read */
};

/* A probe's cookie: the source in the top byte, and below it a parameter for the program. */
#define JIT_COOKIE_SOURCE_SHIFT 56

#define JIT_MAX_CODE_HEAPS 4

struct jit_code_heap {
    __u64 start, end;
    __u64 segment_map; /* a byte a segment: how far back its block starts */
};

/* What the unwinder needs to step through one process's JIT frames. A part that is zero is off. */
struct jit_frame_layout {
    struct {
        struct jit_code_heap heaps[JIT_MAX_CODE_HEAPS];
        __u64 interpreter; /* where its code starts */
        __u32 segment_shift, block_header_size;
        __u32 frame_size_offset, compile_id_offset; /* in a CodeBlob and in an nmethod */
        __u32 source, unused;
    } hotspot;
    struct {
        __u32 shared_offset; /* of the SharedFunctionInfo in a JSFunction */
        __u32 shared_type;   /* its instance type */
        __u32 source, unused;
    } v8;
};

_Static_assert(sizeof(struct jit_event) == 296, "BPF ABI");
_Static_assert(sizeof(struct jit_frame_layout) == 144, "BPF ABI");
