/* From the state of the CFI machine to the few kinds of row that BPF knows. */
#include "internal.h"

#include "nmtbpf/abi/saved_registers_aarch64.h"

/* DWARF's register numbers. */
enum {
    X29 = 29,
    SP = 31
};

#define WORD 8

const uint64_t cfi_frame_pointer_register = X29;

static bool fits_row(int64_t offset)
{
    return offset == (int16_t)offset && offset % WORD == 0;
}

/* False if a row cannot say it. */
static bool encode_saved(const struct cfi_state *state, int16_t *saved)
{
    const struct cfi_register *fp = &state->frame_pointer, *lr = &state->return_address;
    enum saved_layout layout = SAVED_WITHOUT_FP;

    *saved = SAVED_NOTHING;
    if (lr->place == CFI_UNCHANGED)
        return true;
    if (lr->place != CFI_AT_OFFSET || lr->offset != (int32_t)lr->offset)
        return false;

    int64_t record = lr->offset - WORD;

    if (fp->place == CFI_AT_OFFSET && fp->offset != record && fp->offset != record - WORD)
        return false;
    if (fp->place == CFI_AT_OFFSET)
        layout = fp->offset == record ? SAVED_AS_RECORD : SAVED_WITH_GAP;
    if (fits_row(record))
        *saved = (int16_t)(record + layout);
    else if (state->cfa_register == SP && fits_row(record + state->cfa_offset))
        *saved = (int16_t)(record + state->cfa_offset + SAVED_FROM_SP + layout);
    else
        return false;
    return true;
}

void cfi_append_rows(const struct cfi_state *state, uint64_t start, uint64_t end,
                     struct unwind_table *table)
{
    struct unwind_row row = {.kind = UNWIND_NONE};
    int16_t saved;

    (void)end;
    if (state->return_address.place == CFI_UNDEFINED)
        row.kind = UNWIND_END;
    else if (!state->cfa_expression.at && state->cfa_offset == (int32_t)state->cfa_offset &&
             (state->cfa_register == SP || state->cfa_register == X29) &&
             encode_saved(state, &saved))
        row = (struct unwind_row){.kind = state->cfa_register == SP ? UNWIND_CFA_SP : UNWIND_CFA_FP,
                                  .cfa_offset = (int32_t)state->cfa_offset,
                                  .fp_offset = saved};
    unwind_table_append(table, start, row);
}
