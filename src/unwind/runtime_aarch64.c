/* Trampolines that lack CFI. The one for signals is mostly in the vDSO, so BPF finds that. */
#include "internal.h"

const struct landmark unwind_landmarks[MAX_LANDMARKS] = {
    /* A new thread in musl's __clone: ldp x1, x0, [sp], #16; blr x1 */
    {LANDMARK_CODE("\xe1\x03\xc1\xa8\x20\x00\x3f\xd6"), 0, UNWIND_END},
    /* Where a fibre of an older glibc's makecontext returns to, with no call before it:
     * nop or bti c; mov x0, x19; cbnz x0, __setcontext */
    {LANDMARK_CODE("\x1f\x20\x03\xd5\xe0\x03\x13\xaa\xc0\xf9\xff\xb5"), 1, UNWIND_END},
    {LANDMARK_CODE("\x5f\x24\x03\xd5\xe0\x03\x13\xaa\xc0\xf9\xff\xb5"), 1, UNWIND_END},
};

/* Compilers keep frame records here unless they are told not to, and BPF follows those. */
void unwind_infer_gaps(struct elf_file *file, struct elf_range text, struct unwind_table *table)
{
    (void)file;
    (void)text;
    (void)table;
}
