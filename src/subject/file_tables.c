#include "nmtbpf/subject/file_tables.h"

#include "nmtbpf/heap/allocators.h"
#include "nmtbpf/runtime/compiled_code.h"

/* UPX leaves its mark just after the program headers, which are all the headers that remain. */
#define PACKER_MARK "UPX!"
#define PACKER_MARK_REACH 1024

const char *program_trouble(const struct target *target)
{
    AUTO_CLOSE_FILE struct target_file *program = NULL;
    char start[PACKER_MARK_REACH];
    ssize_t size = target_open_link(target, "exe", &program)
                       ? 0
                       : target_file_read(program, 0, start, sizeof(start));

    if (size <= 0 || !memmem(start, size, PACKER_MARK, strlen(PACKER_MARK)))
        return NULL;
    return "is packed with UPX, so its code has no names or stacks, and neither its runtime nor "
           "its heaps are recognised: unpack it with `upx -d`, and run that";
}

static const char *name_allocator(struct elf_file *file, const struct compiled_code *code)
{
    struct elf_symbol symbol;

    if (!elf_file_is_static(file) || elf_file_find_symbol(file, "malloc", &symbol) ||
        allocators_name_stripped(file, code->malloc, code->free))
        return NULL;
    return "is static and has no symbols, and its malloc could not be told for certain by its "
           "code: there are no malloc figures. Keep its symbols, or link it dynamically";
}

struct file_troubles file_tables_read(struct elf_file *file, bool is_program,
                                      struct symbolizer *symbolizer, struct unwind_table *table)
{
    struct compiled_code code = runtime_read_code(file, is_program);
    struct file_troubles troubles = {code.trouble, NULL};

    *table = code.table;
    symbolizer_set_names(symbolizer, code.names);
    if (code.range.size || code.trouble)
        troubles.allocator = name_allocator(file, &code);
    unwind_table_build(file, table);
    vec_for_each (row, &table->rows) {
        if (code.has_tags && row->vaddr - code.range.vaddr >= code.range.size)
            row->category = ROW_PASSES_ON;
    }
    return troubles;
}
