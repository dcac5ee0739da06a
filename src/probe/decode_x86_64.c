/* Capstone's tables of what each instruction writes have gaps, and a wrong guess here would be a
 * wrong number later. So only a short list of instructions is understood; the rest are opaque. */
#include "decode.h"

#include "code_window.h"

#include "nmtbpf/base/util.h"

#include <capstone.h>

#define LONGEST_INSTRUCTION 15

enum {
    R15,
    R14,
    R13,
    R12,
    RBP,
    RBX,
    R11,
    R10,
    R9,
    R8,
    RAX,
    RCX,
    RDX,
    RSI,
    RDI,
    RSP
};

/* Each register under its names, the 64-bit one first. */
static const x86_reg register_names[][5] = {
    [R15] = {X86_REG_R15, X86_REG_R15D, X86_REG_R15W, X86_REG_R15B},
    [R14] = {X86_REG_R14, X86_REG_R14D, X86_REG_R14W, X86_REG_R14B},
    [R13] = {X86_REG_R13, X86_REG_R13D, X86_REG_R13W, X86_REG_R13B},
    [R12] = {X86_REG_R12, X86_REG_R12D, X86_REG_R12W, X86_REG_R12B},
    [RBP] = {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL},
    [RBX] = {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH},
    [R11] = {X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B},
    [R10] = {X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B},
    [R9] = {X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B},
    [R8] = {X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B},
    [RAX] = {X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH},
    [RCX] = {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH},
    [RDX] = {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH},
    [RSI] = {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
    [RDI] = {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL},
    [RSP] = {X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL},
};

static const x86_insn writing_nothing[] = {X86_INS_CMP, X86_INS_TEST, X86_INS_BT, X86_INS_NOP,
                                           X86_INS_ENDBR64};

static const x86_insn writing_first_operand[] = {
    X86_INS_MOV,  X86_INS_MOVABS, X86_INS_MOVZX, X86_INS_MOVSX,  X86_INS_MOVSXD, X86_INS_LEA,
    X86_INS_ADD,  X86_INS_SUB,    X86_INS_AND,   X86_INS_OR,     X86_INS_XOR,    X86_INS_NEG,
    X86_INS_NOT,  X86_INS_INC,    X86_INS_DEC,   X86_INS_SHL,    X86_INS_SHR,    X86_INS_SAR,
    X86_INS_MOVQ, X86_INS_MOVD,   X86_INS_PXOR,  X86_INS_MOVUPS, X86_INS_MOVAPS, X86_INS_XORPS,
};

static const x86_insn traps[] = {X86_INS_INT3, X86_INS_UD2, X86_INS_HLT};

struct decoder {
    const struct elf_file *file;
    csh handle;
    cs_insn *scratch;
    struct code_window window;
};

struct decoder *decoder_create(const struct elf_file *file)
{
    csh handle;

    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) != CS_ERR_OK)
        return NULL;
    cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);

    struct decoder *decoder = mem_alloc(1, sizeof(*decoder));

    *decoder = (struct decoder){.file = file, .handle = handle, .scratch = cs_malloc(handle)};
    return decoder;
}

void decoder_destroy(struct decoder *decoder)
{
    if (!decoder)
        return;
    cs_free(decoder->scratch, 1);
    cs_close(&decoder->handle);
    free(decoder);
}

int argument_register(unsigned argument)
{
    static const int registers[] = {RDI, RSI, RDX, RCX, R8, R9};

    return argument - 1 < ARRAY_SIZE(registers) ? registers[argument - 1] : NO_REGISTER;
}

int result_register(void)
{
    return RAX;
}

int frame_register(void)
{
    return RBP;
}

int return_address_bytes(void)
{
    return 8;
}

static bool is_among(unsigned id, const x86_insn *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (list[i] == id)
            return true;
    }
    return false;
}

static int register_of(const cs_x86_op *operand)
{
    for (size_t i = 0; operand->type == X86_OP_REG && i < ARRAY_SIZE(register_names); i++) {
        for (size_t name = 0; name < ARRAY_SIZE(register_names[i]); name++) {
            if (register_names[i][name] == operand->reg)
                return (int)i;
        }
    }
    return NO_REGISTER;
}

/* Results that are constants are 0, -1 and error numbers, as pointers or as ints. */
static void describe_constant(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *to = &insn->detail->x86.operands[0], *from = to + 1;

    if (to->size < 4)
        return;
    if (insn->id == X86_INS_XOR) {
        out->is_constant = from->type == X86_OP_REG && from->reg == to->reg;
    } else if ((insn->id == X86_INS_MOV || insn->id == X86_INS_OR) && from->type == X86_OP_IMM) {
        int64_t value = to->size == 4 ? (int32_t)from->imm : from->imm;

        out->constant = (int8_t)value;
        out->is_constant = value == (insn->id == X86_INS_OR ? -1 : out->constant);
    }
}

static void describe_store(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *to = &insn->detail->x86.operands[0], *from = to + 1;

    out->stores = to->mem.base != X86_REG_RSP;
    if (insn->id != X86_INS_MOV || to->size != 8 || !to->mem.base || to->mem.segment ||
        to->mem.index || to->mem.disp)
        return;
    out->store_to = register_of(&(cs_x86_op){.type = X86_OP_REG, .reg = to->mem.base});
    out->store_from = register_of(from);
    out->stores_register =
        out->store_to != NO_REGISTER && out->store_from != NO_REGISTER && out->store_from != RSP;
}

static void describe_stack_use(const cs_insn *insn, struct instruction *out)
{
    const cs_x86 *x86 = &insn->detail->x86;

    for (size_t i = 0; i < x86->op_count; i++) {
        const cs_x86_op *operand = &x86->operands[i];
        bool moves_word = insn->id == X86_INS_MOV && operand->size == 8 && !operand->mem.index;

        if (i && register_of(operand) == RSP)
            out->stack_use = STACK_ADDRESS;
        if (operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RSP)
            continue;
        out->stack_offset = operand->mem.disp;
        out->store_from = register_of(&x86->operands[1]);
        if (insn->id == X86_INS_LEA)
            out->stack_use = STACK_ADDRESS;
        else if (i == 0)
            out->stack_use =
                moves_word && out->store_from != NO_REGISTER ? STACK_SPILL : STACK_WRITE;
        else if (moves_word)
            out->stack_use = STACK_RELOAD;
    }
}

static void describe_adjustment(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *from = &insn->detail->x86.operands[1];
    int base = NO_REGISTER;

    if (insn->id == X86_INS_LEA && from->mem.base && !from->mem.index)
        base = register_of(&(cs_x86_op){.type = X86_OP_REG, .reg = from->mem.base});
    if (base != NO_REGISTER)
        out->adjusts = 1U << base;
    else if ((insn->id == X86_INS_ADD || insn->id == X86_INS_AND) && from->type == X86_OP_IMM)
        out->adjusts = out->written;
}

/* Returns false if the effect cannot be described. */
static bool describe_write(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *operands = insn->detail->x86.operands;
    int written = register_of(&operands[0]);

    if (written == RSP) {
        if ((insn->id != X86_INS_ADD && insn->id != X86_INS_SUB) || operands[0].size != 8 ||
            operands[1].type != X86_OP_IMM || llabs(operands[1].imm) > 1 << 20)
            return false;
        out->stack_change = (int)(insn->id == X86_INS_ADD ? operands[1].imm : -operands[1].imm);
    } else if (written != NO_REGISTER) {
        out->written = 1U << written;
        out->takes_address = insn->id == X86_INS_LEA && operands[1].mem.base == X86_REG_RIP;
        describe_constant(insn, out);
        if (insn->id == X86_INS_MOV && operands[0].size >= 4 && register_of(&operands[1]) != RSP)
            out->copied_from = register_of(&operands[1]);
        out->copies_half = operands[0].size == 4;
        describe_adjustment(insn, out);
    } else if (operands[0].type == X86_OP_MEM) {
        describe_store(insn, out);
    }
    return true;
}

static void describe_comparison(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *operands = insn->detail->x86.operands;

    if (insn->id == X86_INS_CMP && operands[0].size == 8 && operands[1].type == X86_OP_IMM &&
        register_of(&operands[0]) != NO_REGISTER) {
        out->compared = register_of(&operands[0]);
        out->compared_with = operands[1].imm;
    }
}

static bool describe_plain(const struct decoder *decoder, const cs_insn *insn,
                           struct instruction *out)
{
    const cs_x86 *x86 = &insn->detail->x86;

    describe_comparison(insn, out);
    if (is_among(insn->id, writing_nothing, ARRAY_SIZE(writing_nothing)))
        return true;
    if (insn->id == X86_INS_PUSH && x86->operands[0].size == 8) {
        out->stack_change = -8;
        out->emulated = x86->operands[0].type == X86_OP_REG && insn->size <= 2 &&
                        (insn->size == 1 || insn->bytes[0] == 0x41) && insn->bytes[0] != 0x54;
        return true;
    }
    if (insn->id == X86_INS_POP && x86->operands[0].size == 8) {
        bool known = register_of(&x86->operands[0]) != RSP && describe_write(insn, out);

        out->stack_change = 8;
        return known;
    }
    if (insn->id == X86_INS_MUL || (insn->id == X86_INS_IMUL && x86->op_count == 1)) {
        out->written = 1U << RAX | 1U << RDX;
        return true;
    }
    return (insn->id == X86_INS_IMUL || cs_insn_group(decoder->handle, insn, X86_GRP_CMOV) ||
            is_among(insn->id, writing_first_operand, ARRAY_SIZE(writing_first_operand))) &&
           x86->op_count > 0 && describe_write(insn, out);
}

static void describe_jump(const cs_insn *insn, struct instruction *out)
{
    const cs_x86_op *operand = &insn->detail->x86.operands[0];
    const uint8_t *bytes = insn->bytes;

    if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP) {
        out->kind = INSTRUCTION_JUMP_VIA_SLOT;
        out->target = out->next + operand->mem.disp;
    } else if (operand->type != X86_OP_IMM) {
        out->kind = INSTRUCTION_JUMP_INDIRECT;
    } else if (insn->id == X86_INS_JMP) {
        out->kind = INSTRUCTION_JUMP;
        out->target = operand->imm;
        out->emulated = bytes[0] == 0xe9 || bytes[0] == 0xeb;
    } else {
        out->kind = INSTRUCTION_BRANCH;
        out->target = operand->imm;
        out->emulated =
            (bytes[0] & 0xf0) == 0x70 || (bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80);
        out->condition = bytes[bytes[0] == 0x0f] & 0xf;
    }
}

/* The kernel refuses the lock prefix and the segment prefixes other than fs and gs. */
static bool has_refused_prefix(const cs_insn *insn)
{
    const uint8_t *prefix = insn->detail->x86.prefix;

    return prefix[0] == X86_PREFIX_LOCK ||
           (prefix[1] && prefix[1] != X86_PREFIX_FS && prefix[1] != X86_PREFIX_GS);
}

bool decode_instruction(struct decoder *decoder, uint64_t vaddr, struct instruction *out)
{
    uint8_t bytes[LONGEST_INSTRUCTION];
    const uint8_t *code = bytes;
    size_t size = code_window_read(&decoder->window, decoder->file, vaddr, bytes, sizeof(bytes));
    uint64_t next = vaddr;
    const cs_insn *insn = decoder->scratch;

    if (!cs_disasm_iter(decoder->handle, &code, &size, &next, decoder->scratch))
        return false;
    *out = (struct instruction){.vaddr = vaddr, .next = next, .copied_from = NO_REGISTER};
    if (is_among(insn->id, traps, ARRAY_SIZE(traps)) ||
        (insn->size == 2 && !bytes[0] && !bytes[1])) {
        out->kind = INSTRUCTION_TRAP;
    } else if (insn->id == X86_INS_RET) {
        out->kind = INSTRUCTION_RETURN;
    } else if (insn->id == X86_INS_CALL) {
        out->kind = INSTRUCTION_CALL;
        out->emulated = bytes[0] == 0xe8;
        out->written = ~(1U << RBX | 1U << RBP | 1U << R12 | 1U << R13 | 1U << R14 | 1U << R15);
        out->target = out->emulated ? insn->detail->x86.operands[0].imm : 0;
    } else if (insn->id == X86_INS_SYSCALL) {
        out->kind = INSTRUCTION_SYSTEM_CALL;
    } else if (cs_insn_group(decoder->handle, insn, X86_GRP_JUMP)) {
        describe_jump(insn, out);
    } else if (!describe_plain(decoder, insn, out)) {
        out->kind = INSTRUCTION_OPAQUE;
    }
    describe_stack_use(insn, out);
    /* Newer kernels rewrite a probed five-byte nop into a call, so nops are left alone. */
    out->steppable = out->kind != INSTRUCTION_OPAQUE && out->kind != INSTRUCTION_TRAP &&
                     out->kind != INSTRUCTION_SYSTEM_CALL && insn->id != X86_INS_NOP &&
                     !has_refused_prefix(insn);
    return true;
}
