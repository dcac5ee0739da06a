#include "steps.h"

#include <capstone/capstone.h>

#define WORD 8
/* Where linkers put a program that is not position-independent. Smaller constants are numbers. */
#define FIRST_FIXED_ADDRESS 0x400000

static bool is_register(const cs_x86_op *operand, x86_reg name)
{
    return operand->type == X86_OP_REG && operand->reg == name;
}

static bool is_offset_from(const cs_x86_op *operand, x86_reg base)
{
    return operand->type == X86_OP_MEM && operand->mem.base == base &&
           operand->mem.index == X86_REG_INVALID;
}

static struct step step_of(enum step_kind kind, int64_t value)
{
    return (struct step){.kind = kind, .value = value == (int32_t)value ? value : 0};
}

static struct step write_to_sp(const cs_insn *instruction, const cs_x86_op *source)
{
    if (instruction->id == X86_INS_SUB && source->type == X86_OP_IMM)
        return step_of(STEP_GROW_STACK, source->imm);
    if (instruction->id == X86_INS_ADD && source->type == X86_OP_IMM)
        return step_of(STEP_GROW_STACK, -source->imm);
    if (instruction->id == X86_INS_LEA && is_offset_from(source, X86_REG_RSP))
        return step_of(STEP_GROW_STACK, -source->mem.disp);
    if (instruction->id == X86_INS_LEA && is_offset_from(source, X86_REG_RBP))
        return step_of(STEP_SP_FROM_FP, source->mem.disp);
    if (instruction->id == X86_INS_MOV && is_register(source, X86_REG_RBP))
        return step_of(STEP_SP_FROM_FP, 0);
    return step_of(STEP_CHANGE_SP, 0);
}

static struct step classify_data(const cs_insn *instruction)
{
    const cs_x86 *x86 = &instruction->detail->x86;
    const cs_x86_op *target = &x86->operands[0], *source = &x86->operands[1];

    if (x86->op_count == 0 || target->type != X86_OP_REG || instruction->id == X86_INS_CMP ||
        instruction->id == X86_INS_TEST)
        return step_of(STEP_OTHER, 0);
    if (target->reg == X86_REG_RSP)
        return write_to_sp(instruction, source);
    if (target->reg == X86_REG_RBP && instruction->id == X86_INS_MOV &&
        is_register(source, X86_REG_RSP))
        return step_of(STEP_FP_FROM_SP, 0);
    if (target->reg == X86_REG_RBP || target->reg == X86_REG_EBP)
        return step_of(STEP_CHANGE_FP, 0);
    if (instruction->id == X86_INS_LEA && is_offset_from(source, X86_REG_RIP))
        return step_of(STEP_TAKE_ADDRESS,
                       instruction->address + instruction->size + source->mem.disp);
    if (instruction->id == X86_INS_MOV && source->type == X86_OP_IMM &&
        source->imm >= FIRST_FIXED_ADDRESS)
        return step_of(STEP_TAKE_ADDRESS, source->imm);
    return step_of(STEP_OTHER, 0);
}

static struct step classify(csh decoder, const cs_insn *instruction)
{
    const cs_x86_op *first = &instruction->detail->x86.operands[0];
    int64_t destination = first->type == X86_OP_IMM ? first->imm : 0;

    switch (instruction->id) {
    case X86_INS_NOP:
    case X86_INS_INT3:
        return step_of(STEP_PADDING, 0);
    case X86_INS_PUSH:
    case X86_INS_PUSHFQ:
        return step_of(is_register(first, X86_REG_RBP) ? STEP_PUSH_FP : STEP_GROW_STACK, WORD);
    case X86_INS_POP:
    case X86_INS_POPFQ:
        return step_of(is_register(first, X86_REG_RBP) ? STEP_POP_FP : STEP_GROW_STACK, -WORD);
    case X86_INS_LEAVE:
        return step_of(STEP_LEAVE, 0);
    case X86_INS_CALL:
        return step_of(STEP_CALL, destination);
    case X86_INS_JMP:
        return step_of(STEP_JUMP, destination);
    case X86_INS_RET:
        return step_of(STEP_RETURN, 0);
    case X86_INS_HLT:
    case X86_INS_UD2:
        return step_of(STEP_STOP, 0);
    default:
        return cs_insn_group(decoder, instruction, CS_GRP_JUMP) ? step_of(STEP_BRANCH, destination)
                                                                : classify_data(instruction);
    }
}

static void decode_range(csh decoder, const struct elf_file *file, struct elf_range range,
                         struct step_list *list)
{
    AUTO_FREE uint8_t *bytes = mem_alloc(1, range.size + 1);
    size_t left = elf_file_read(file, range.vaddr, bytes, range.size);
    cs_insn *instruction = cs_malloc(decoder);
    const uint8_t *at = bytes;

    for (uint64_t vaddr = range.vaddr; instruction && left;) {
        /* What cannot be decoded leaves a hole, which ends any path that reaches it. */
        if (!cs_disasm_iter(decoder, &at, &left, &vaddr, instruction)) {
            at++, vaddr++, left--;
            continue;
        }

        struct step step = classify(decoder, instruction);

        step.vaddr = instruction->address;
        step.size = instruction->size;
        vec_push(&list->steps, step);
    }
    if (instruction)
        cs_free(instruction, 1);
}

void steps_decode(const struct elf_file *file, const struct elf_range *ranges, size_t count,
                  struct step_list *list)
{
    csh decoder;

    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder) != CS_ERR_OK)
        return;
    cs_option(decoder, CS_OPT_DETAIL, CS_OPT_ON);
    for (size_t i = 0; i < count; i++)
        decode_range(decoder, file, ranges[i], list);
    cs_close(&decoder);
}
