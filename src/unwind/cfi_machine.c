/* Runs call frame instructions (DWARF 5, section 6.4.2) for the CFA and the two registers that the
 * unwinder follows. Arithmetic is unsigned, so that a damaged file wraps it harmlessly. */
#include "internal.h"

#include <dwarf.h>

#define MAX_REMEMBERED_STATES 16
#define OPCODE_MASK 0xc0

struct machine {
    const struct cfi_common *common;
    struct cursor code;
    struct cfi_state state;
    struct cfi_state *remembered;
    size_t remembered_count;
};

static int64_t factored(struct machine *machine, bool is_signed)
{
    return (int64_t)(cursor_leb(&machine->code, is_signed) * machine->common->data_factor);
}

static struct cursor take_expression(struct machine *machine)
{
    return cursor_take(&machine->code, cursor_uleb(&machine->code));
}

static void set_register(struct machine *machine, uint64_t number, enum cfi_place place,
                         int64_t offset)
{
    if (number == cfi_frame_pointer_register)
        machine->state.frame_pointer = (struct cfi_register){place, offset};
    else if (number == machine->common->return_register)
        machine->state.return_address = (struct cfi_register){place, offset};
}

static void restore_register(struct machine *machine, uint64_t number)
{
    const struct cfi_state *initial = &machine->common->initial;
    struct cfi_register rule =
        number == cfi_frame_pointer_register ? initial->frame_pointer : initial->return_address;

    set_register(machine, number, rule.place, rule.offset);
}

/* An instruction whose first operand is a register. False if it is none that is known. */
static bool run_register_rule(struct machine *machine, uint8_t opcode)
{
    uint64_t number = cursor_uleb(&machine->code);

    switch (opcode) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        set_register(machine, number, CFI_AT_OFFSET,
                     factored(machine, opcode == DW_CFA_offset_extended_sf));
        return true;
    case DW_CFA_restore_extended:
        restore_register(machine, number);
        return true;
    case DW_CFA_undefined:
        set_register(machine, number, CFI_UNDEFINED, 0);
        return true;
    case DW_CFA_same_value:
        set_register(machine, number, CFI_UNCHANGED, 0);
        return true;
    case DW_CFA_register:
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        cursor_uleb(&machine->code);
        set_register(machine, number, CFI_ELSEWHERE, 0);
        return true;
    case DW_CFA_expression:
    case DW_CFA_val_expression:
        take_expression(machine);
        set_register(machine, number, CFI_ELSEWHERE, 0);
        return true;
    default:
        return false;
    }
}

static bool run_rule(struct machine *machine, uint8_t opcode)
{
    struct cfi_state *state = &machine->state;

    switch (opcode) {
    case DW_CFA_nop:
    case DW_CFA_AARCH64_negate_ra_state: /* every return address is stripped of its signature */
        return true;
    case DW_CFA_GNU_args_size:
        cursor_uleb(&machine->code);
        return true;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_register:
        state->cfa_expression.at = NULL;
        state->cfa_register = cursor_uleb(&machine->code);
        if (opcode == DW_CFA_def_cfa)
            state->cfa_offset = (int64_t)cursor_uleb(&machine->code);
        else if (opcode == DW_CFA_def_cfa_sf)
            state->cfa_offset = factored(machine, true);
        return true;
    case DW_CFA_def_cfa_offset:
        state->cfa_offset = (int64_t)cursor_uleb(&machine->code);
        return true;
    case DW_CFA_def_cfa_offset_sf:
        state->cfa_offset = factored(machine, true);
        return true;
    case DW_CFA_def_cfa_expression:
        state->cfa_expression = take_expression(machine);
        return true;
    case DW_CFA_remember_state:
        if (machine->remembered_count == MAX_REMEMBERED_STATES)
            return false;
        machine->remembered[machine->remembered_count++] = *state;
        return true;
    case DW_CFA_restore_state:
        if (machine->remembered_count == 0)
            return false;
        *state = machine->remembered[--machine->remembered_count];
        return true;
    default:
        return run_register_rule(machine, opcode);
    }
}

/* Runs instructions up to one that moves on in the code, and gives the distance: UINT64_MAX at the
 * end. False if the instructions are damaged. */
static bool run_to_advance(struct machine *machine, uint64_t *distance)
{
    struct cursor *code = &machine->code;

    for (*distance = 0; !code->failed && *distance == 0;) {
        if (!cursor_left(code)) {
            *distance = UINT64_MAX;
            break;
        }

        uint8_t opcode = cursor_byte(code), operand = opcode & ~OPCODE_MASK;
        uint64_t steps = 0;

        if ((opcode & OPCODE_MASK) == DW_CFA_advance_loc)
            steps = operand;
        else if ((opcode & OPCODE_MASK) == DW_CFA_offset)
            set_register(machine, operand, CFI_AT_OFFSET, factored(machine, false));
        else if ((opcode & OPCODE_MASK) == DW_CFA_restore)
            restore_register(machine, operand);
        else if (opcode >= DW_CFA_advance_loc1 && opcode <= DW_CFA_advance_loc4)
            steps = cursor_unsigned(code, 1 << (opcode - DW_CFA_advance_loc1));
        else if (!run_rule(machine, opcode))
            return false;
        *distance = steps * machine->common->code_factor;
    }
    return !code->failed;
}

bool cfi_run_common(struct cfi_common *common, struct cursor instructions)
{
    struct cfi_state remembered[MAX_REMEMBERED_STATES];
    struct machine machine = {.common = common, .code = instructions, .remembered = remembered};
    uint64_t distance;
    bool valid = run_to_advance(&machine, &distance);

    common->initial = machine.state;
    return valid;
}

void cfi_run_function(const struct cfi_common *common, struct cursor instructions, uint64_t start,
                      uint64_t end, struct unwind_table *table)
{
    struct cfi_state remembered[MAX_REMEMBERED_STATES];
    struct machine machine = {common, instructions, common->initial, remembered, 0};

    if (common->signal_frame) {
        unwind_table_append(table, start, (struct unwind_row){.kind = UNWIND_SIGNAL});
        return;
    }
    for (uint64_t vaddr = start, distance; vaddr < end; vaddr += distance) {
        if (!run_to_advance(&machine, &distance)) {
            unwind_table_append(table, vaddr, (struct unwind_row){.kind = UNWIND_NONE});
            return;
        }
        distance = MIN(distance, end - vaddr);
        cfi_append_rows(&machine.state, vaddr, vaddr + distance, table);
    }
}
