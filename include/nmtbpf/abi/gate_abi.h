/* Gates: probes at which a thread waits for nmtbpf. */
#pragma once

#include "nmtbpf/abi/event_abi.h"

/* How long a thread waits without a sign of life from nmtbpf. */
#define GATE_PATIENCE_NS 1000000000
#define MAX_WAITING_THREADS 1024

enum gate_op {
    GATE_LIBRARIES, /* the loader is about to change them, or just has */
    GATE_EXEC,
    GATE_FORK,
    GATE_SPAWN,
    GATE_EXIT,
    GATE_EXIT_BEGINS, /* exit(), before its handlers. It only notes the registers. */
    GATE_MAP,         /* mmap and mremap, which matter only at a fixed address over probed code */
    GATE_REMAP,
    GATE_PROTECT,
};

enum gate_operand {
    GATE_ADDRESS,
    GATE_LENGTH,
    GATE_FLAGS,
};

#define MAX_GUARDED_RANGES 32

/* The code of one process that has breakpoints in it. */
struct guarded_code {
    struct {
        __u64 start, end;
    } ranges[MAX_GUARDED_RANGES];
    /* All the code of a program that has just been started, and awaits its libraries; or else 0. */
    __u64 first_code_bytes;
};

#define EXIT_REGISTERS 11

/* What the thread that ends its process still has a use for. Its stack is dead below the pointer.
 */
struct exit_registers {
    __u64 stack_pointer, instruction_pointer;
    __u64 kept[EXIT_REGISTERS];
    __u64 tid;
};
