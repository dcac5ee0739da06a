/* What the JIT probes and the unwinder's JIT step share with user space. */
#pragma once

#include "nmtbpf/abi/script_abi.h"

/* A frame in JIT code is stored as a token with this bit set, not as its address: interpreted
 * functions share their addresses, and compiled code moves and is replaced. A JIT_FRAME event
 * tells user space what a token stands for, the first time that it is seen. */
#define JIT_FRAME_TOKEN (1ULL << 63)

#define JIT_RING_BYTES (4 << 20)

enum jit_event_type {
    JIT_PUBLISH,       /* object: the runtime's record of new code */
    JIT_FREE,          /* object: likewise */
    JIT_FREE_ALL,      /* the runtime has dropped all its code */
    JIT_MOVE,          /* object: where it is now; detail: by how many bytes it moved */
    JIT_FUNCTION,      /* object: the function that this thread's next JIT_PUBLISH compiles */
    JIT_REGEXP,        /* likewise for a pattern, which `copy` holds; detail: its flags */
    JIT_FRAME,         /* see enum jit_frame_word */
    JIT_SCRIPT_PIECE,  /* object: an interpreted function's id; detail: its first line */
    JIT_SCRIPT_MISFIT, /* a thread is in the evaluator, and its frames were not found */
};

/* The words of `copy` in a JIT_FRAME event, whose `object` is the token. */
enum jit_frame_word {
    JIT_FRAME_PC,
    JIT_FRAME_FUNCTION, /* HotSpot's Method if interpreted, V8's SharedFunctionInfo, a script's id
                         */
    JIT_FRAME_BLOB,     /* HotSpot's CodeBlob if compiled */
    JIT_FRAME_POSITION, /* HotSpot's bytecode pointer, the blob's compile id, or a script's place */
    JIT_FRAME_WORDS,
};

#define JIT_OBJECT_WORDS 10 /* copied of new code's record */
#define JIT_COPY_WORDS 32

enum java_blob_field {
    BLOB_SIZE,
    BLOB_CODE_BEGIN,
    BLOB_CODE_END,
    BLOB_NAME,
    BLOB_METHOD, /* this and the next are an nmethod's */
    BLOB_LEVEL,
    BLOB_COMPILE_ID,
    BLOB_FIELDS,
};

/* All that names new Java code. The probe reads it for a tenth of what nmtbpf's threads would pay.
 * The last three are HotSpot's Symbols, cut short; zeros if they are not in RAM. */
struct java_code_copy {
    __u64 fields[BLOB_FIELDS]; /* each with whatever follows it in its word */
    __u8 class_name[128], name[64], descriptor[200];
};

/* The ring holds only as much of `copy` as was filled. */
struct jit_event {
    __u32 epoch, thread;
    __u32 type;   /* enum jit_event_type */
    __u32 source; /* which of the process's adapters asked for the probe */
    __u64 time_ns, object, detail;
    union {
        __u64
            copy[JIT_COPY_WORDS]; /* the object's first bytes, which may change before it is read */
        struct java_code_copy java;
    };
};

/* What a probe's function does. */
enum jit_op {
    JIT_OP_JAVA_COMMIT,  /* the operand is the CodeBlob */
    JIT_OP_PUBLISH_COPY, /* the operand is the object, whose first words are sent */
    JIT_OP_FREE,
    JIT_OP_FREE_ALL,
    JIT_OP_GDB,         /* the descriptor says what happened */
    JIT_OP_V8_BUILT,    /* the result is a handle to the Code */
    JIT_OP_V8_BASELINE, /* the operand is the compiler */
    JIT_OP_V8_REGEXP,   /* a handle to the pattern, and its flags */
    JIT_OP_V8_RELOCATE, /* a pointer to the reference, and the distance */
    JIT_OP_BOX64_LINK,  /* what is stored in the jump table, and where */
};

#define JIT_MAX_SOURCES 16

#define JIT_MAX_CODE_HEAPS 4
#define RUNTIME_MAX_TAGS 64

struct jit_code_heap {
    __u64 start, end;
    __u64 segment_map; /* a byte a segment: how far back its block starts */
};

/* The module that an adapter follows. A probe's address tells whose event it is. */
struct jit_source {
    __u64 start, end;
    __u64 gdb_descriptor;
};

/* What BPF needs to know about one process's runtimes. A part that is zero is off. */
struct jit_layout {
    struct {
        struct jit_code_heap heaps[JIT_MAX_CODE_HEAPS];
        __u64 interpreter; /* where its code starts */
        __u32 segment_shift, block_header_size;
        __u32 frame_size_offset, compile_id_offset; /* in a CodeBlob and in an nmethod */
        __u32 source;
        __u32 without_mirror; /* interpreted frames lack the slot for their class */
        __u16 blob_fields[BLOB_FIELDS], pool_size;
        __u16 method_const, const_pool, const_name, const_signature, pool_holder, class_name;
        __u32 unused;
    } hotspot;
    struct {
        __u32 shared_offset; /* of the SharedFunctionInfo in a JSFunction */
        __u32 shared_type;   /* its instance type */
        __u32 name_offset;   /* of the name in it */
        __u32 source;
    } v8;
    struct script_host script_host;
    struct cpython_layout python;
    struct jit_source sources[JIT_MAX_SOURCES];
    __u16
        tag_categories[RUNTIME_MAX_TAGS]; /* by the number that a runtime gives its malloc calls */
};

_Static_assert(sizeof(struct jit_event) == 488, "BPF ABI");
_Static_assert(sizeof(struct jit_layout) == 816, "BPF ABI");
