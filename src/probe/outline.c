#include "nmtbpf/probe/outline.h"

#include "decode.h"

static bool goes_on(const struct instruction *insn)
{
    return insn->kind != INSTRUCTION_JUMP && insn->kind != INSTRUCTION_JUMP_VIA_SLOT &&
           insn->kind != INSTRUCTION_JUMP_INDIRECT && insn->kind != INSTRUCTION_RETURN &&
           insn->kind != INSTRUCTION_TRAP;
}

/* Such as the mark that an indirect call may land on. */
static bool does_nothing(const struct instruction *insn)
{
    return insn->kind == INSTRUCTION_PLAIN && !insn->written && !insn->stores &&
           !insn->stack_change && insn->stack_use == STACK_UNUSED;
}

static bool follow(struct decoder *decoder, uint64_t start, struct outline *outline)
{
    bool seen[MAX_OUTLINE_BYTES] = {false}, decoded = true;
    VEC(uint64_t) pending = {0};
    uint64_t first_deed = start;
    struct instruction insn;

    vec_push(&pending, start);
    while (pending.count) {
        uint64_t at = pending.items[--pending.count];

        if (at - start >= MAX_OUTLINE_BYTES || seen[at - start])
            continue;
        seen[at - start] = true;
        decoded = decode_instruction(decoder, at, &insn);
        if (!decoded)
            break;
        outline->size = MAX(outline->size, insn.next - start);
        if (insn.kind == INSTRUCTION_CALL)
            vec_push(&outline->calls, (struct outlined_call){at, insn.target});
        if (at == start && does_nothing(&insn))
            first_deed = insn.next;
        if (insn.kind == INSTRUCTION_JUMP && at == first_deed)
            outline->jumps_to = insn.target;
        else if (insn.kind == INSTRUCTION_JUMP || insn.kind == INSTRUCTION_BRANCH)
            vec_push(&pending, insn.target);
        if (goes_on(&insn))
            vec_push(&pending, insn.next);
    }
    vec_free(&pending);
    return decoded;
}

bool outline_function(const struct elf_file *file, uint64_t vaddr, struct outline *outline)
{
    struct decoder *decoder = elf_file_is_code(file, vaddr) ? decoder_create(file) : NULL;

    if (!decoder)
        return false;

    bool decoded = follow(decoder, vaddr, outline);

    decoder_destroy(decoder);
    return decoded;
}
