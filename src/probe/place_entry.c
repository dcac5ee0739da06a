/* Takes the first emulated instruction that every call passes exactly once while the arguments are
 * still in known registers, or else the entry. On x86-64 the kernel emulates `push`, jumps,
 * relative calls and `nop`. The probe's cookie names the registers, so one program serves a whole
 * family of functions. */
#include "placement.h"

#define MAX_PROLOGUE_INSTRUCTIONS 48
#define MAX_SCANNED_BYTES (64 * 1024)

/* The lowest address past the first instruction that the function itself jumps to. From there on,
 * an instruction may run more than once in a call. */
static uint64_t first_jump_target(struct decoder *decoder, const struct probe_request *request)
{
    uint64_t lowest = UINT64_MAX, end = request->vaddr + MIN(request->size, MAX_SCANNED_BYTES);
    struct instruction insn;

    for (uint64_t at = request->vaddr; at < end && decode_instruction(decoder, at, &insn);
         at = insn.next) {
        bool jumps = insn.kind == INSTRUCTION_JUMP || insn.kind == INSTRUCTION_BRANCH;

        if (jumps && insn.target > request->vaddr)
            lowest = MIN(lowest, insn.target);
    }
    return lowest;
}

void hold_arguments(uint8_t *holds)
{
    for (unsigned argument = 1; argument_register(argument) != NO_REGISTER; argument++)
        holds[argument_register(argument)] = argument;
}

bool make_cookie(const struct probe_request *request, const uint8_t *holds, uint64_t *cookie)
{
    *cookie = request->op;
    for (unsigned i = 0; i < COOKIE_OPERANDS; i++) {
        const uint8_t *found = memchr(holds, request->arguments[i], MAX_REGISTERS);

        if (request->arguments[i] && !found)
            return false;
        *cookie |= cookie_operand(i, request->arguments[i] ? (int)(found - holds) : NO_REGISTER);
    }
    return true;
}

static bool can_pass(const struct probe_request *request, const struct instruction *insn)
{
    /* A store could hand a freed block to another thread before the probe has seen the free. */
    if (insn->kind != INSTRUCTION_PLAIN || insn->stores)
        return false;
    /* The unwinder needs to find the frame as the caller left it. */
    return request->result == RESULT_UNUSED ||
           (!insn->stack_change && !(insn->written >> frame_register() & 1));
}

/* What a prologue has done so far. Distances are in bytes, down from the entry's stack pointer. */
struct frame_so_far {
    int bytes, record_at;
    bool linked;
};

static bool follow_prologue(const struct instruction *insn, struct frame_so_far *frame)
{
    frame->bytes -= insn->stack_change;

    int record_at = frame->bytes - insn->record_offset;

    if (insn->prologue == PROLOGUE_SAVE && !frame->linked)
        frame->record_at = record_at;
    if (insn->prologue == PROLOGUE_LINK && (!record_at || record_at != frame->record_at))
        return false;
    frame->linked |= insn->prologue == PROLOGUE_LINK;
    return frame->bytes >= 0 && frame->bytes % 8 == 0 && frame->bytes / 8 <= COOKIE_MAX_FRAME_WORDS;
}

void follow_registers(const struct instruction *insn, uint8_t *holds)
{
    uint8_t value =
        insn->copied_from == NO_REGISTER || insn->copies_half ? 0 : holds[insn->copied_from];

    for (int reg = 0; reg < MAX_REGISTERS; reg++) {
        if (insn->written >> reg & 1)
            holds[reg] = value;
    }
}

struct probe_point place_entry(struct decoder *decoder, const struct probe_request *request)
{
    struct frame_so_far frame = {0};
    struct probe_point entry = {.vaddr = request->vaddr}, point = entry;
    uint64_t limit = first_jump_target(decoder, request);
    uint8_t holds[MAX_REGISTERS] = {0};
    struct instruction insn;

    hold_arguments(holds);
    make_cookie(request, holds, &entry.cookie);
    for (int i = 0; i < MAX_PROLOGUE_INSTRUCTIONS && point.vaddr < limit; i++) {
        if (!decode_instruction(decoder, point.vaddr, &insn) ||
            !make_cookie(request, holds, &point.cookie))
            break;
        point.cookie |= (uint64_t)frame.bytes / 8 << COOKIE_FRAME_SHIFT |
                        (frame.linked ? COOKIE_FRAME_LINKED : 0);
        point.emulated = insn.emulated;
        if (insn.emulated)
            return point;
        if (request->result != RESULT_UNUSED && insn.prologue ? !follow_prologue(&insn, &frame)
                                                              : !can_pass(request, &insn))
            break;
        follow_registers(&insn, holds);
        point.vaddr = insn.next;
    }
    return entry;
}
