/* Trampolines, and files that are built without CFI or frame pointers. */
#include "internal.h"

#define MAX_INFERRED_BYTES (1 << 20)
#define MAX_START_BYTES 32
#define ENDBR_BYTES 4

const struct landmark unwind_landmarks[MAX_LANDMARKS] = {
    /* The return from a signal handler: mov $15, %rax; syscall */
    {LANDMARK_CODE("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"), 1, UNWIND_SIGNAL},
    /* A new thread in musl's __clone: xor %ebp, %ebp; pop %rdi; call *%r9 */
    {LANDMARK_CODE("\x31\xed\x5f\x41\xff\xd1"), 0, UNWIND_END},
    /* Where a fibre of glibc's makecontext returns to: mov %rbx, %rsp; mov (%rsp), %rdi; test */
    {LANDMARK_CODE("\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"), 1, UNWIND_END},
    {LANDMARK_CODE("\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"), 1, UNWIND_END},
};

static bool is_bare(const struct elf_file *file)
{
    char code[MAX_START_BYTES];
    size_t size = elf_file_read(file, elf_file_entry(file), code, sizeof(code));

    traits_for_each (traits) {
        const char *start = (*traits)->unwind.bare_x86_64_start;

        if (start && memmem(code, MIN(size, ENDBR_BYTES + strlen(start)), start, strlen(start)))
            return true;
    }
    return false;
}

void unwind_infer_gaps(struct elf_file *file, struct elf_range text, struct unwind_table *table)
{
    VEC(struct elf_range) gaps = {0};
    struct unwind_table inferred = {0};
    uint64_t budget = MAX_INFERRED_BYTES;

    if (!is_bare(file))
        return;
    for (size_t i = 0; i <= table->rows.count; i++) {
        const struct unwind_row *rows = table->rows.items;
        uint64_t start = MAX(i ? rows[i - 1].vaddr : 0, text.vaddr);
        uint64_t end =
            MIN(i < table->rows.count ? rows[i].vaddr : UINT32_MAX, text.vaddr + text.size);

        if ((i == 0 || rows[i - 1].kind == UNWIND_NONE) && start < end && end - start <= budget) {
            vec_push(&gaps, (struct elf_range){start, end - start});
            budget -= end - start;
        }
    }
    unwind_infer(file, gaps.items, gaps.count, &inferred);
    unwind_table_fill(table, &inferred);
    vec_free(&gaps);
}
