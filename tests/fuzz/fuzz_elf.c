/* Everything that is read from a target's file: headers, symbols, CFI, code and DWARF. */
#include "nmtbpf/symbolize/data_names.h"
#include "nmtbpf/symbolize/symbolize.h"
#include "nmtbpf/unwind/unwind.h"

#define MAX_RESOLVED 64

static bool look_up(const struct elf_symbol *symbol, void *file)
{
    struct elf_symbol found;

    if (!elf_file_find_symbol(file, symbol->name, &found))
        abort();
    elf_file_slot_symbol(file, symbol->vaddr);
    return true;
}

struct addresses {
    uint64_t items[MAX_RESOLVED];
    size_t count;
};

static void note_function(const struct function_range *range, void *context)
{
    struct addresses *addresses = context;

    function_matches("a::*", range->name);
    if (addresses->count < MAX_RESOLVED)
        addresses->items[addresses->count++] = range->end;
}

static void read_names(struct elf_file *file)
{
    struct symbolizer *symbolizer = symbolizer_create(file, "/nonexistent/libfuzzed.so", NULL);
    struct addresses addresses = {0};
    const struct frame *frames;

    symbolizer_for_each_function(symbolizer, note_function, &addresses);
    for (size_t i = 0; i < addresses.count; i++) {
        size_t count = symbolizer_resolve(symbolizer, addresses.items[i], &frames);

        if (count == 0 || frames[count - 1].inlined)
            abort();
    }
    symbolizer_destroy(symbolizer);
}

static bool follow_variable(const struct elf_symbol *symbol, void *names)
{
    const struct data_type *type = data_variable_at(names, symbol->vaddr).type;

    data_thread_variable_at(names, -(int64_t)symbol->size);
    for (uint64_t offset = 0; type && offset < 32; offset += 8) {
        struct data_member member = data_member_at(names, type, offset);

        data_class_named(names, data_type_name(names, member.pointee) ?: symbol->name);
        data_type_size(names, member.element);
    }
    return true;
}

static void read_data_names(struct elf_file *file)
{
    struct data_names *names = data_names_open(file, "/nonexistent/libfuzzed.so", NULL, SIZE_MAX);

    elf_file_for_each_symbol(file, follow_variable, names);
    data_names_close(names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unwind_table table = {0};
    struct elf_file *file;

    if (elf_file_open_image(data, size, &file) != 0)
        return 0;
    elf_file_for_each_symbol(file, look_up, file);
    unwind_table_build(file, &table);
    read_names(file);
    read_data_names(file);
    vec_free(&table.rows);
    elf_file_close(file);
    return 0;
}
