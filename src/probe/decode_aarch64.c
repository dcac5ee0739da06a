/* A64 is regular enough to decode by masks, which also covers the instructions for pointer
 * authentication and branch targets that Capstone 4 lacks. What is not listed is opaque.
 *
 * The kernel (arch/arm64/kernel/probes/decode-insn.c) emulates what reads or writes the pc: every
 * plain branch, `ret` among them, adr and adrp. It refuses authenticated branches, exclusive and
 * literal loads, system calls and most hints, and steps the rest.
 *
 * A trap between an exclusive load and its store makes the store fail for ever. So those two are
 * opaque, and no branch has a condition: no search for a probe's place can then enter such a loop.
 */
#include "decode.h"

#include "code_window.h"

#include "nmtbpf/base/util.h"

#define INSTRUCTION_BYTES 4
#define ARGUMENT_REGISTERS 8
#define PROBED_REGISTERS 16 /* that BPF can read an operand from */
#define X16 16
#define FP 29
#define LR 30
#define SP 31 /* or the zero register, depending on the instruction */

struct decoder {
    const struct elf_file *file;
    struct code_window window;
};

struct decoder *decoder_create(const struct elf_file *file)
{
    struct decoder *decoder = mem_alloc(1, sizeof(*decoder));

    decoder->file = file;
    return decoder;
}

void decoder_destroy(struct decoder *decoder)
{
    free(decoder);
}

int argument_register(unsigned argument)
{
    return argument - 1 < ARGUMENT_REGISTERS ? (int)argument - 1 : NO_REGISTER;
}

int result_register(void)
{
    return 0;
}

int frame_register(void)
{
    return FP;
}

int return_address_bytes(void)
{
    return 0;
}

static bool matches(uint32_t word, uint32_t mask, uint32_t value)
{
    return (word & mask) == value;
}

static uint32_t field(uint32_t word, int shift, int bits)
{
    return word >> shift & ((1U << bits) - 1);
}

static int64_t signed_field(uint32_t word, int shift, int bits)
{
    int64_t sign = 1L << (bits - 1);

    return (field(word, shift, bits) ^ sign) - sign;
}

static void set_written(struct instruction *out, uint32_t reg)
{
    if (reg != SP)
        out->written |= 1U << reg;
    /* An entry's probe reads the link register, so it must come before anything that changes
     * that. Marking the frame register is what holds a probe back. */
    if (reg == LR)
        out->written |= 1U << FP;
}

static void note_source(struct instruction *out, uint32_t reg)
{
    if (reg == LR)
        set_written(out, LR);
}

static bool describe_immediate(uint32_t word, struct instruction *out)
{
    uint32_t to = field(word, 0, 5), from = field(word, 5, 5);
    bool is_add = matches(word, 0x3f800000, 0x11000000); /* or sub; with no flags set */
    bool is_logical = matches(word, 0x1f800000, 0x12000000) && field(word, 29, 2) != 3;

    if (matches(word, 0x1f000000, 0x10000000)) { /* adr, adrp */
        out->emulated = true;
    } else if (to == SP && is_add && from == SP && field(word, 31, 1)) {
        int bytes = (int)(field(word, 10, 12) << 12 * field(word, 22, 1));

        out->stack_change = field(word, 30, 1) ? -bytes : bytes;
    } else if ((to == SP && (is_add || is_logical)) || matches(word, 0x1f800000, 0x11800000)) {
        return false;
    } else if (!matches(word, 0x1f800000, 0x12800000)) { /* movz and its like have no source */
        note_source(out, from);
    }
    set_written(out, to);
    return true;
}

static bool describe_register(uint32_t word, struct instruction *out)
{
    uint32_t to = field(word, 0, 5), from = field(word, 16, 5);

    if (matches(word, 0x1fe00000, 0x1a400000)) /* ccmp, ccmn */
        return true;
    if ((to == SP && !field(word, 29, 1)) || matches(word, 0x5fe00000, 0x5ac00000))
        return false; /* may write sp; has one source, as pacia does */
    set_written(out, to);
    note_source(out, from);
    note_source(out, field(word, 5, 5));
    if (matches(word, 0xffe0ffe0, 0xaa0003e0) && to < PROBED_REGISTERS && from < PROBED_REGISTERS)
        out->copied_from = (int)from;
    return true;
}

static void transfer(uint32_t word, uint32_t reg, bool loads, struct instruction *out)
{
    bool is_vector = field(word, 26, 1);

    out->stores = !loads && field(word, 5, 5) != SP;
    if (!is_vector && loads)
        set_written(out, reg);
    else if (!is_vector)
        note_source(out, reg);
}

static void write_back(uint32_t word, int64_t bytes, struct instruction *out)
{
    if (field(word, 5, 5) == SP)
        out->stack_change = (int)bytes;
    else
        set_written(out, field(word, 5, 5));
}

static bool describe_memory(uint32_t word, struct instruction *out)
{
    bool is_vector = field(word, 26, 1);

    if (matches(word, 0x3a000000, 0x28000000)) { /* ldp, stp */
        uint32_t size = field(word, 30, 2);

        if (size == 3 || (size == 1 && !is_vector))
            return false;
        transfer(word, field(word, 0, 5), field(word, 22, 1), out);
        transfer(word, field(word, 10, 5), field(word, 22, 1), out);
        if (field(word, 23, 1))
            write_back(word, signed_field(word, 15, 7) * (4 << (is_vector ? size : size / 2)), out);
        return true;
    }

    bool nine_bits = matches(word, 0x3b200000, 0x38000000);

    /* ldr and str, with twelve bits of offset, with nine, or with a register */
    if (!matches(word, 0x3b000000, 0x39000000) && !nine_bits &&
        !matches(word, 0x3b200c00, 0x38200800))
        return false;
    transfer(word, field(word, 0, 5), field(word, 22, is_vector ? 1 : 2), out);
    if (nine_bits && field(word, 10, 1))
        write_back(word, signed_field(word, 12, 9), out);
    return true;
}

static bool describe_system(uint32_t word, struct instruction *out)
{
    if (matches(word, 0xffffffe0, 0xd53bd040)) { /* mrs from tpidr_el0 */
        set_written(out, field(word, 0, 5));
    } else if (matches(word, 0xffffff1f, 0xd503231f)) { /* paciasp, autiasp and their like */
        set_written(out, LR);
        out->refused = field(word, 7, 1);
    } else if (word != 0xd503201f && !matches(word, 0xffffff3f, 0xd503241f) &&
               !matches(word, 0xfffff0ff, 0xd50330bf)) {        /* nop, bti, dmb */
        out->refused = matches(word, 0xff000000, 0xd4000000) || /* svc */
                       matches(word, 0xfff00000, 0xd5100000);   /* msr */
        return false;
    }
    return true;
}

static bool describe_plain(uint32_t word, struct instruction *out)
{
    /* exclusive loads and stores; loads of a literal */
    if (matches(word, 0x3f800000, 0x08000000) || matches(word, 0x3b000000, 0x18000000)) {
        out->refused = true;
        return false;
    }
    if (matches(word, 0x1c000000, 0x10000000))
        return describe_immediate(word, out);
    if (matches(word, 0x0e000000, 0x0a000000))
        return describe_register(word, out);
    if (matches(word, 0x0a000000, 0x08000000))
        return describe_memory(word, out);
    return matches(word, 0xfe000000, 0xd4000000) && describe_system(word, out);
}

/* Of an instruction that is otherwise described. */
static void describe_prologue(uint32_t word, struct instruction *out)
{
    bool stores_on_stack = matches(word, 0x0a4003e0, 0x080003e0) && !field(word, 23, 1);
    bool stores_pair = matches(word, 0x3a4003e0, 0x280003e0);

    if (matches(word, 0xffc07fff, 0xa9007bfd)) { /* stp x29, x30, [sp, N] */
        out->prologue = PROLOGUE_SAVE;
        out->record_offset = (int)signed_field(word, 15, 7) * 8;
    } else if (matches(word, 0xffc07fff, 0xa9807bfd)) { /* stp x29, x30, [sp, N]! */
        out->prologue = PROLOGUE_SAVE;
    } else if (matches(word, 0xffc003ff, 0x910003fd)) { /* add x29, sp, N */
        out->prologue = PROLOGUE_LINK;
        out->record_offset = (int)field(word, 10, 12);
    } else if (stores_on_stack || stores_pair || matches(word, 0xff8003ff, 0xd10003ff) ||
               matches(word, 0xffffffbf, 0xd503233f)) { /* sub sp, sp, N; paciasp, pacibsp */
        out->prologue = PROLOGUE_HARMLESS;
    }
}

/* An entry of the PLT: adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17 */
static bool find_slot(const struct decoder *decoder, uint32_t jump, struct instruction *out)
{
    uint32_t before[3];
    uint64_t start = out->vaddr - sizeof(before);

    if (jump != 0xd61f0220 ||
        elf_file_read(decoder->file, start, before, sizeof(before)) != sizeof(before) ||
        !matches(before[0], 0x9f00001f, 0x90000000 | X16) ||
        !matches(before[1], 0xffc003ff, 0xf9400211) || !matches(before[2], 0xffc003ff, 0x91000210))
        return false;

    int64_t pages = signed_field(before[0], 5, 19) * 4 + field(before[0], 29, 2);

    out->target = align_down(start, 4096) + pages * 4096 + field(before[1], 10, 12) * 8UL;
    return true;
}

static bool describe_branch(const struct decoder *decoder, uint32_t word, struct instruction *out)
{
    out->emulated = true;
    if (matches(word, 0x7c000000, 0x14000000)) { /* b, bl */
        out->kind = field(word, 31, 1) ? INSTRUCTION_CALL : INSTRUCTION_JUMP;
        out->target = out->vaddr + signed_field(word, 0, 26) * INSTRUCTION_BYTES;
    } else if (matches(word, 0xff000010, 0x54000000) || matches(word, 0x7c000000, 0x34000000)) {
        bool tests_bit = matches(word, 0x7e000000, 0x36000000); /* b.cond, cbz; or tbz */

        out->kind = INSTRUCTION_BRANCH;
        out->target = out->vaddr + signed_field(word, 5, tests_bit ? 14 : 19) * INSTRUCTION_BYTES;
    } else if (matches(word, 0xfe800000, 0xd6000000)) { /* br, blr, ret, signed or not */
        out->refused = field(word, 11, 1);
        out->emulated = !out->refused;
        out->kind = field(word, 22, 1)              ? INSTRUCTION_RETURN
                    : field(word, 21, 1)            ? INSTRUCTION_CALL
                    : find_slot(decoder, word, out) ? INSTRUCTION_JUMP_VIA_SLOT
                                                    : INSTRUCTION_JUMP_INDIRECT;
    } else {
        out->emulated = false;
        return false;
    }
    if (out->kind == INSTRUCTION_CALL)
        out->written = ~0U;
    return true;
}

bool decode_instruction(struct decoder *decoder, uint64_t vaddr, struct instruction *out)
{
    uint32_t word;

    /* A jump that is not understood (bc.cond) would hide the code that it leads to. */
    if (vaddr % INSTRUCTION_BYTES ||
        code_window_read(&decoder->window, decoder->file, vaddr, &word, sizeof(word)) !=
            sizeof(word) ||
        matches(word, 0xff000010, 0x54000010))
        return false;

    const struct instruction blank = {.vaddr = vaddr,
                                      .next = vaddr + INSTRUCTION_BYTES,
                                      .condition = NO_CONDITION,
                                      .copied_from = NO_REGISTER};

    *out = blank;
    if (word >> 16 == 0 || matches(word, 0xffe0001f, 0xd4200000)) /* udf, brk */
        out->kind = INSTRUCTION_TRAP;
    else if (!describe_branch(decoder, word, out) && !describe_plain(word, out))
        out->kind = word == 0xd4000001 ? INSTRUCTION_SYSTEM_CALL : INSTRUCTION_OPAQUE;
    else if (out->kind == INSTRUCTION_PLAIN)
        describe_prologue(word, out);
    out->steppable =
        out->kind != INSTRUCTION_OPAQUE && out->kind != INSTRUCTION_TRAP && !out->refused;
    return true;
}
