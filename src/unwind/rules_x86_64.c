/* From the state of the CFI machine to the few kinds of row that BPF knows. */
#include "internal.h"

#include <dwarf.h>

/* DWARF's register numbers. */
enum {
    RBX = 3,
    RBP = 6,
    RSP = 7,
    RIP = 16
};

#define WORD 8
#define PLT_ENTRY_BYTES 16
#define MAX_PLT_BYTES (1 << 22)

const uint64_t cfi_frame_pointer_register = RBP;

static struct unwind_row make_row(enum unwind_kind kind, int64_t cfa_offset,
                                  struct cfi_register frame_pointer)
{
    int64_t fp_offset = frame_pointer.place == CFI_AT_OFFSET ? frame_pointer.offset : 0;

    if (kind == UNWIND_NONE || cfa_offset != (int32_t)cfa_offset || fp_offset != (int16_t)fp_offset)
        return (struct unwind_row){.kind = UNWIND_NONE};
    return (struct unwind_row){.kind = kind, .cfa_offset = cfa_offset, .fp_offset = fp_offset};
}

static struct unwind_row row_from_register(const struct cfi_state *state)
{
    enum unwind_kind kind = state->cfa_register == RSP   ? UNWIND_CFA_SP
                            : state->cfa_register == RBP ? UNWIND_CFA_FP
                            : state->cfa_register == RBX ? UNWIND_CFA_BX
                                                         : UNWIND_NONE;

    return make_row(kind, state->cfa_offset, state->frame_pointer);
}

/* Knows *(rbp + N), and *(rsp + N) + 8. */
static struct unwind_row row_from_expression(const struct cfi_state *state)
{
    struct cursor expression = state->cfa_expression;
    uint8_t base = cursor_byte(&expression);
    int64_t offset = cursor_sleb(&expression);
    enum unwind_kind kind = UNWIND_NONE;

    if (cursor_accept(&expression, DW_OP_deref)) {
        if (base == DW_OP_breg0 + RBP)
            kind = UNWIND_CFA_AT_FP;
        else if (base == DW_OP_breg0 + RSP && cursor_accept(&expression, DW_OP_plus_uconst) &&
                 cursor_accept(&expression, WORD))
            kind = UNWIND_CFA_AT_SP;
    }
    return make_row(cursor_left(&expression) ? UNWIND_NONE : kind, offset, state->frame_pointer);
}

/* The linker describes a whole PLT as rsp + 8, plus 8 once an entry has pushed its index. Returns
 * how far into an entry that is, or 0 for any other expression. */
static unsigned plt_push_end(struct cursor expression)
{
    static const uint8_t before[] = {DW_OP_breg0 + RSP, WORD,     DW_OP_breg0 + RIP, 0,
                                     DW_OP_lit15,       DW_OP_and};
    static const uint8_t after[] = {DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus};

    if (cursor_left(&expression) != sizeof(before) + 1 + sizeof(after) ||
        memcmp(expression.at, before, sizeof(before)) != 0 ||
        memcmp(expression.end - sizeof(after), after, sizeof(after)) != 0)
        return 0;

    unsigned offset = expression.at[sizeof(before)] - DW_OP_lit0;

    return offset < PLT_ENTRY_BYTES ? offset : 0;
}

static void append_plt_rows(uint64_t start, uint64_t end, unsigned push_end,
                            struct unwind_table *table)
{
    for (uint64_t vaddr = start; vaddr < end;) {
        bool pushed = vaddr % PLT_ENTRY_BYTES >= push_end;

        unwind_table_append(
            table, vaddr,
            (struct unwind_row){.kind = UNWIND_CFA_SP, .cfa_offset = pushed ? 2 * WORD : WORD});
        vaddr = align_down(vaddr, PLT_ENTRY_BYTES) + (pushed ? PLT_ENTRY_BYTES : push_end);
    }
}

void cfi_append_rows(const struct cfi_state *state, uint64_t start, uint64_t end,
                     struct unwind_table *table)
{
    const struct cfi_register *return_address = &state->return_address;
    unsigned push_end = state->cfa_expression.at ? plt_push_end(state->cfa_expression) : 0;

    if (return_address->place == CFI_UNDEFINED)
        unwind_table_append(table, start, (struct unwind_row){.kind = UNWIND_END});
    else if (return_address->place != CFI_AT_OFFSET || return_address->offset != -WORD)
        unwind_table_append(table, start, (struct unwind_row){.kind = UNWIND_NONE});
    else if (!state->cfa_expression.at)
        unwind_table_append(table, start, row_from_register(state));
    else if (push_end && end - start <= MAX_PLT_BYTES && table->rows.count < UNWIND_MAX_ROWS)
        append_plt_rows(start, end, push_end, table);
    else
        unwind_table_append(table, start, row_from_expression(state));
}
