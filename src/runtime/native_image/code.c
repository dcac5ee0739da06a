/* From an image's tables to what nmtbpf needs: unwind rows, categories and names. */
#include "code.h"

#include "categories.h"
#include "machine.h"
#include "tables.h"

#include "nmtbpf/symbolize/symbolize.h"

#define C_LIBRARY_CLASS "com.oracle.svm.core.posix.headers.PosixLibC"
#define MAX_C_CALLS 256

_Static_assert(MAX_JAVA_FRAMES <= MAX_CODE_NAME_FRAMES, "all frames fit");

struct image_names {
    struct code_names names;
    struct code_tables tables;
};

/* The code from one entry up to the next, which a call may end. */
struct stretch {
    const struct compiled_method *method;
    struct elf_range range;
    size_t count;
    struct java_frame frames[MAX_JAVA_FRAMES];
};

struct stretch_reader {
    const struct code_tables *tables;
    struct entry_reader entries;
    uint64_t offset;
    const struct compiled_method *method;
};

static struct stretch_reader first_stretch(const struct code_tables *tables)
{
    return (struct stretch_reader){tables, tables_entries_from(tables, 0), 0,
                                   tables->methods.items};
}

static bool next_stretch(struct stretch_reader *reader, struct stretch *stretch)
{
    const struct code_tables *tables = reader->tables;
    struct code_entry entry;

    do {
        if (!entry_next(&reader->entries, &entry)) {
            entry = (struct code_entry){.offset = tables->code.size};
            break;
        }
    } while (!entry.offset || (!entry.starts_method && !entry.is_return_address));
    if (entry.offset == reader->offset)
        return false;
    stretch->method = reader->method;
    stretch->range =
        (struct elf_range){tables->code.vaddr + reader->offset, entry.offset - reader->offset};
    stretch->count =
        tables_frames(tables, reader->method, entry.starts_method ? NULL : &entry, stretch->frames);
    reader->offset = entry.offset;
    reader->method += entry.starts_method;
    return true;
}

static const char *class_name(const struct code_tables *tables, struct java_method method)
{
    return tables->names.classes.items[method.class].name ?: "?";
}

static const char *method_name(const struct code_tables *tables, struct java_method method)
{
    return tables->names.methods.items[method.name] ?: "?";
}

static char *full_name(const struct code_tables *tables, struct java_method method)
{
    return mem_printf("%s.%s", class_name(tables, method), method_name(tables, method));
}

static unsigned category_of(const struct code_tables *tables, const struct stretch *stretch)
{
    unsigned category = stretch->count ? ROW_PASSES_ON : 0;

    for (size_t i = 0; i < stretch->count && category == ROW_PASSES_ON; i++) {
        struct java_method method = stretch->frames[i].method;

        category = image_category_of(class_name(tables, method), method_name(tables, method));
    }
    return category;
}

/* What most calls of one of the C library's functions say of its address. The compiler may move the
 * load of one away, and that of another in. */
struct witness {
    const char *name;
    size_t calls, lead;
    uint64_t function;
};

static void hear(const struct elf_file *file, const struct code_tables *tables,
                 const struct stretch *stretch, struct witness *witness)
{
    struct java_method method = stretch->frames[0].method;

    if (strcmp(method_name(tables, method), witness->name) != 0 ||
        strcmp(class_name(tables, method), C_LIBRARY_CLASS) != 0 || ++witness->calls > MAX_C_CALLS)
        return;

    uint64_t function = machine_c_function(file, stretch->range);

    if (!function)
        return;
    if (!witness->lead)
        witness->function = function;
    witness->lead += function == witness->function ? 1 : -1;
}

static void read_calls(const struct elf_file *file, const struct code_tables *tables,
                       struct compiled_code *code)
{
    struct stretch_reader reader = first_stretch(tables);
    struct witness allocates = {.name = "malloc"}, frees = {.name = "free"};
    bool is_static = elf_file_is_static(file);
    struct unwind_row row = {0};
    struct stretch stretch;

    while (next_stretch(&reader, &stretch)) {
        const struct compiled_method *method = stretch.method;

        if (stretch.range.vaddr == tables->code.vaddr + method->start)
            row =
                machine_rule(file, stretch.range.vaddr, method->frame_size, method->is_entry_point);
        row.category = code->has_tags ? category_of(tables, &stretch) : 0;
        unwind_table_append(&code->table, stretch.range.vaddr, row);
        if (is_static && stretch.count) {
            hear(file, tables, &stretch, &allocates);
            hear(file, tables, &stretch, &frees);
        }
    }
    unwind_table_append(&code->table, tables->code.vaddr + tables->code.size,
                        (struct unwind_row){.kind = UNWIND_NONE});
    code->malloc = allocates.lead ? allocates.function : 0;
    code->free = frees.lead ? frees.function : 0;
}

static const struct code_tables *tables_of(const struct code_names *names)
{
    return &((const struct image_names *)names)->tables;
}

static size_t find_frames(const struct code_names *names, uint64_t return_vaddr,
                          struct string_pool *strings, struct frame frames[MAX_CODE_NAME_FRAMES])
{
    const struct code_tables *tables = tables_of(names);
    uint64_t offset = return_vaddr - tables->code.vaddr;
    const struct compiled_method *method = tables_method_at(tables, offset - 1);
    struct java_frame found[MAX_JAVA_FRAMES];
    struct code_entry entry = {0};

    if (!method)
        return 0;

    struct entry_reader reader = tables_entries_from(tables, offset);

    while (entry.offset < offset && entry_next(&reader, &entry)) {
    }

    size_t count = tables_frames(tables, method, entry.offset == offset ? &entry : NULL, found);

    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *name = full_name(tables, found[i].method);

        frames[i] = (struct frame){.function = pool_intern(strings, name),
                                   .file = tables->names.classes.items[found[i].method.class].file,
                                   .line = found[i].line};
    }
    return count;
}

static void for_each_function(const struct code_names *names,
                              void (*visit)(const struct function_range *range, void *context),
                              void *context)
{
    const struct code_tables *tables = tables_of(names);
    struct stretch_reader reader = first_stretch(tables);
    struct stretch stretch;

    while (next_stretch(&reader, &stretch)) {
        const struct compiled_method *method = stretch.method;
        uint64_t start = stretch.range.vaddr, end = start + stretch.range.size;
        bool starts_method = start == tables->code.vaddr + method->start;
        bool is_last = method == vec_last(&tables->methods);

        /* The outermost is given once, for all of the method. */
        for (size_t depth = !starts_method; depth < stretch.count; depth++) {
            AUTO_FREE char *name =
                full_name(tables, stretch.frames[stretch.count - 1 - depth].method);
            uint64_t method_end =
                tables->code.vaddr + (is_last ? tables->code.size : method[1].start);

            visit(&(struct function_range){name, start, depth ? end : method_end, depth}, context);
        }
    }
}

static void destroy_names(struct code_names *names)
{
    tables_release(&((struct image_names *)names)->tables);
    free(names);
}

bool image_read_code(const struct elf_file *file, bool is_program, struct compiled_code *code)
{
    if (!elf_file_has_section(file, HEAP_SECTION))
        return false;

    struct image_names *image = mem_alloc(1, sizeof(*image));
    const struct code_tables *tables = &image->tables;

    image->names = (struct code_names){find_frames, for_each_function, destroy_names};
    code->trouble = "is a native image whose tables of methods are not understood (nmtbpf knows "
                    "GraalVM from 22.3 to JDK 25): its stacks end at the first Java frame";
    if (tables_read(file, &image->tables)) {
        code->range = tables->code;
        /* A library is better known by its own name, beside its host's categories. */
        code->has_tags = is_program && tables->has_names;
        read_calls(file, tables, code);
        code->trouble = "is a native image whose names of methods are missing or not understood: "
                        "its Java frames have none, and its malloc blocks no categories";
    }
    if (tables->has_names) {
        code->names = &image->names;
        code->trouble = NULL;
    } else {
        destroy_names(&image->names);
    }
    return true;
}
