/* What bpf/alone/threads.bpf.c says of a thread. */
#pragma once

#define THREAD_REGISTERS 31
#define THREAD_NAME_BYTES 16

/* The registers are as they were when it last entered the kernel. */
struct thread_record {
    __u64 registers[THREAD_REGISTERS];
    __u64 stack_pointer, thread_pointer;
    __u64 red_zone_bytes; /* below the stack pointer, that may be in use */
    __u64 ran_ns;
    __u32 tid, is_running;
    char name[THREAD_NAME_BYTES];
};
