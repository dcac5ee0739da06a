/* Instructions, described just well enough to place probes. Registers are numbered as the words of
 * the kernel's pt_regs. */
#pragma once

#include "nmtbpf/elf/elf_file.h"

#define NO_REGISTER (-1)
#define NO_CONDITION 0xff /* a branch on something other than the flags */
#define CONDITION_ABOVE 7 /* on x86-64; with its lowest bit flipped, below or equal */
#define MAX_REGISTERS 32

enum instruction_kind {
    INSTRUCTION_PLAIN,  /* goes on to the next, with no effect on registers but those given */
    INSTRUCTION_OPAQUE, /* goes on to the next, and may do anything */
    INSTRUCTION_SYSTEM_CALL,
    INSTRUCTION_CALL, /* of `target`, or with 0 of a computed address */
    INSTRUCTION_JUMP,
    INSTRUCTION_BRANCH,        /* to `target` if `condition` holds */
    INSTRUCTION_JUMP_VIA_SLOT, /* to the address that is stored at `target` */
    INSTRUCTION_JUMP_INDIRECT,
    INSTRUCTION_RETURN,
    INSTRUCTION_TRAP, /* or padding: nothing follows it */
};

/* The steps of a prologue after which BPF can still find the caller's frame. Only arm64 needs them:
 * x86-64 begins a prologue with a push, which is emulated. */
enum prologue_step {
    PROLOGUE_NONE,
    PROLOGUE_HARMLESS, /* grows the stack, stores on it, or signs the return address */
    PROLOGUE_SAVE,     /* stores the frame record at `record_offset` */
    PROLOGUE_LINK,     /* points the frame register at `record_offset` */
};

enum stack_use {
    STACK_UNUSED,
    STACK_SPILL,   /* stores `store_from` at `stack_offset` */
    STACK_RELOAD,  /* loads the one written register from there */
    STACK_WRITE,   /* any other store */
    STACK_ADDRESS, /* takes the address of something on it */
};

struct instruction {
    uint64_t vaddr, next, target;
    enum instruction_kind kind;
    bool emulated;        /* by the kernel, under a probe */
    bool steppable;       /* the kernel accepts a probe on it */
    bool refused;         /* the kernel is known not to */
    bool stores;          /* to memory other than the stack */
    bool stores_register; /* all of `store_from`, at the address in `store_to` */
    int store_to, store_from;
    uint8_t condition;  /* with its lowest bit flipped, the opposite one */
    uint32_t written;   /* a bit for each register, the stack pointer aside */
    int copied_from;    /* the register whose value the one written register takes */
    bool copies_half;   /* only the lower half of it */
    bool takes_address; /* of something in the file */
    bool is_constant;   /* or it takes the value `constant` */
    int8_t constant;
    int64_t compared_with; /* on x86-64: a constant that the register `compared` is held against */
    int compared;
    uint32_t adjusts; /* on x86-64: a bit for the register that it adds a constant to, or masks */
    int stack_change; /* in bytes */
    enum stack_use stack_use; /* on x86-64; arm64 has no need to move exits */
    int64_t stack_offset;
    enum prologue_step prologue;
    int record_offset; /* from the stack pointer that the instruction leaves */
};

struct decoder;

/* NULL if the file is for another machine. */
struct decoder *decoder_create(const struct elf_file *file);
void decoder_destroy(struct decoder *decoder);
bool decode_instruction(struct decoder *decoder, uint64_t vaddr, struct instruction *out);

/* `argument` counts from 1. */
int argument_register(unsigned argument);
int result_register(void);
int frame_register(void);
/* How far a call moves the stack pointer. */
int return_address_bytes(void);
