/* The input picks a form of native image, and then overwrites bytes of its code and its heap. */
#include "../unit/fake_image.h"

#include "nmtbpf/runtime/compiled_code.h"
#include "nmtbpf/symbolize/symbolize.h"

#define PATCH_BYTES 3 /* where, and the byte */

static void check_range(const struct function_range *range, void *context)
{
    const struct elf_range *code = context;

    if (!*range->name || range->start < code->vaddr || range->start >= range->end ||
        range->end > code->vaddr + code->size)
        abort();
}

static void check_code(struct compiled_code *code)
{
    struct frame frames[MAX_CODE_NAME_FRAMES];
    struct string_pool strings = {0};

    vec_for_each (row, &code->table.rows) {
        if (row->vaddr - code->range.vaddr > code->range.size || row->cfa_offset < 0 ||
            (row > code->table.rows.items && row[-1].vaddr >= row->vaddr))
            abort();
    }
    vec_free(&code->table.rows);
    if (!code->names)
        return;
    for (uint64_t vaddr = FAKE_CODE; vaddr < FAKE_HEAP; vaddr += 16)
        code->names->find(code->names, vaddr, &strings, frames);
    code->names->for_each(code->names, check_range, &code->range);
    code->names->destroy(code->names);
    pool_release(&strings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE struct fake_image *image =
        fake_image(fake_forms[(size ? data[0] : 0) % ARRAY_SIZE(fake_forms)]);
    size_t room = FAKE_HEAP + image->heap_used - FAKE_CODE;
    struct elf_file *file;

    for (size_t i = 1; i + PATCH_BYTES <= size; i += PATCH_BYTES)
        image->file[FAKE_CODE + (data[i] << 8 | data[i + 1]) % room] = data[i + 2];
    if (elf_file_open_image(image->file, sizeof(image->file), &file) != 0)
        abort();

    struct compiled_code code = runtime_read_code(file, true);

    check_code(&code);
    elf_file_close(file);
    return 0;
}
