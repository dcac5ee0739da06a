/* Any bytes, as .eh_frame and as .debug_frame, give a table that BPF can search. */
#include "../../src/unwind/internal.h"

#define CODE_END (1 << 20)

static void check_table(const struct unwind_table *table)
{
    for (size_t i = 0; i < table->rows.count; i++) {
        const struct unwind_row *row = &table->rows.items[i];

        if (row->kind > UNWIND_END || row->vaddr > CODE_END || (i && row[-1].vaddr >= row->vaddr))
            abort();
    }
    if (table->rows.count && vec_last(&table->rows)->kind != UNWIND_NONE)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int is_eh_frame = 0; is_eh_frame < 2; is_eh_frame++) {
        struct unwind_table table = {0};

        cfi_read_section(&(struct cfi_section){data, size, CODE_END / 2, is_eh_frame}, CODE_END,
                         &table);
        check_table(&table);
        vec_free(&table.rows);
    }
    return 0;
}
