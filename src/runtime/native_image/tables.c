/* One object of the image heap, the ImageCodeInfo, refers to all the tables. No symbol leads to it,
 * and no version number says how to read them. So it is found by its shape, each way of reading is
 * tried in turn, and one is believed only if
 *
 *   - the entries fill their array, and meet the index at every step;
 *   - the methods' first instructions make frames of the sizes that the entries give;
 *   - for names, the calls of each method agree on which method they are in. */
#include "tables.h"

#include "machine.h"

#define SCAN_WORDS 32768
/* Of the code, of the code again, 0 for its data, and of both. */
#define SIZE_WORDS 4
/* The object's references lie within this distance of those. */
#define FIELDS_REACH 64
#define MAX_CANDIDATES 64
#define MIN_PAGE_BYTES 4096
/* Where the collector's chunks are aligned, so is the image heap; G1's can be 32 MiB. */
#define MAX_NULL_BYTES (32 << 20)
/* Several times what an image of 500 MB needs. */
#define MAX_TABLE_BYTES (128 << 20)
#define CHECKED_PROLOGUES 64
/* Stubs that are written by hand, and very large frames, begin in other ways. */
#define MAX_ODD_PROLOGUES 8
#define MAX_ODD_CALLS_PER_MILLE 10
#define ODD_CALLS_AT_FIRST 16
/* Calls share their lists of frames, so a small table could take very long. Real ones take under 1.
 */
#define MAX_WORK_PER_BYTE 16
/* Of C code, before the Java code. Real images have 64 KiB or less. */
#define MAX_LEADING_BYTES (64 << 20)

/* In the order of their fields. */
enum table_field {
    FIELD_INDEX,
    FIELD_ENTRIES,
    FIELD_FRAMES = 3,
    FIELD_CLASSES = 5,
    FIELD_METHOD_NAMES,
    FIELD_SIGNATURES, /* these two from JDK 23 */
    FIELD_METHOD_TABLE,
};

/* A method table without signatures is too short to be read as one with them. */
static const struct frame_format frame_formats[] = {
    {.line_addend = 3, .has_long_form = true, .has_method_table = true, .has_signatures = true},
    {.line_addend = 3, .has_long_form = true, .has_method_table = true},
    {.line_addend = 3, .has_long_form = true, .spare_numbers = 2}, /* JDK 21 and 22 */
    {.line_addend = 3, .spare_numbers = 1},                        /* GraalVM 23.0 */
    {.line_addend = 2},                                            /* 22.3 */
};

struct search {
    struct objects objects;
    struct elf_range text;
    uint64_t fields; /* where the reference to the index is */
    struct code_tables *tables;
};

static uint64_t table_object(struct search *search, enum table_field field)
{
    uint64_t offset = (uint64_t)field * search->objects.layout.reference_bytes;

    return objects_follow(&search->objects, search->fields + offset);
}

static struct java_array table_of_objects(struct search *search, enum table_field field)
{
    return objects_array(&search->objects, table_object(search, field),
                         search->objects.layout.reference_bytes);
}

/* Empty unless the field holds the same kind of array as the index's does. */
static struct bytes copy_table(struct search *search, enum table_field field)
{
    struct objects *objects = &search->objects;
    uint64_t object = table_object(search, field), index = table_object(search, FIELD_INDEX);
    struct java_array array = objects_array(objects, object, 1);
    bool fits = array.length <= MAX_TABLE_BYTES &&
                objects_class(objects, object) == objects_class(objects, index);
    size_t size = fits ? array.length : 0;
    uint8_t *data = mem_alloc(1, size + 1);

    return (struct bytes){
        data, elf_file_read(objects->file, objects->section.vaddr + array.first, data, size)};
}

static uint32_t index_at(const struct code_tables *tables, uint64_t step)
{
    uint32_t at = UINT32_MAX;

    if (step < tables->index.size / sizeof(at))
        memcpy(&at, tables->index.data + step * sizeof(at), sizeof(at));
    return at;
}

struct entry_reader tables_entries_from(const struct code_tables *tables, uint64_t offset)
{
    return (struct entry_reader){tables->entries, tables->has_result_byte,
                                 index_at(tables, offset / INDEX_STEP),
                                 align_down(offset, INDEX_STEP), false};
}

static bool list_methods(struct code_tables *tables)
{
    struct entry_reader reader = tables_entries_from(tables, 0);
    struct code_entry entry;
    size_t steps = 0;

    tables->methods.count = 0;
    for (size_t at = 0; entry_next(&reader, &entry); at = reader.at) {
        if (entry.offset > tables->code.size || entry.frame_size > INT32_MAX ||
            (entry.offset >= steps * INDEX_STEP &&
             (entry.offset % INDEX_STEP || index_at(tables, steps++) != at)))
            return false;
        if (entry.starts_method)
            vec_push(&tables->methods,
                     (struct compiled_method){entry.offset, entry.frame_size,
                                              .is_entry_point = entry.is_entry_point});
    }
    return reader.ended && reader.at == tables->entries.size &&
           steps == tables->index.size / sizeof(uint32_t) &&
           tables->methods.count >= CHECKED_PROLOGUES && tables->methods.items[0].start == 0;
}

static bool prologues_agree(const struct search *search, uint64_t vaddr)
{
    const struct code_tables *tables = search->tables;
    size_t odd = 0;

    for (size_t i = 0; i < CHECKED_PROLOGUES && odd <= MAX_ODD_PROLOGUES; i++) {
        const struct compiled_method *method =
            &tables->methods.items[i * tables->methods.count / CHECKED_PROLOGUES];

        odd +=
            !machine_makes_frame(search->objects.file, vaddr + method->start, method->frame_size);
    }
    return odd <= MAX_ODD_PROLOGUES;
}

/* The object has the code's address too, but a linker may leave that to the loader. */
static bool place_code(const struct search *search)
{
    struct elf_range text = search->text, *code = &search->tables->code;

    text.size = MIN(text.size, code->size + MAX_LEADING_BYTES);
    for (code->vaddr = align_up(text.vaddr, MIN_PAGE_BYTES);
         code->vaddr + code->size <= text.vaddr + text.size; code->vaddr += MIN_PAGE_BYTES) {
        if (prologues_agree(search, code->vaddr))
            return true;
    }
    return false;
}

static bool same_method(struct java_method a, struct java_method b)
{
    return a.class == b.class && a.name == b.name;
}

/* By the outermost frame of its first entry that has frames. */
static bool name_methods(struct code_tables *tables)
{
    struct entry_reader reader = tables_entries_from(tables, 0);
    struct compiled_method *method = tables->methods.items;
    struct java_frame frames[MAX_JAVA_FRAMES];
    struct code_entry entry;
    size_t calls = 0, odd = 0, work = 0;

    while (entry_next(&reader, &entry)) {
        if (entry.starts_method) {
            method += entry.offset > 0;
            method->is_named = false;
        }
        if (!entry.has_frames)
            continue;

        size_t count = frames_decode(&tables->frames, entry.frames_at, frames, &work);

        if (count && !method->is_named) {
            method->method = frames[count - 1].method;
            method->is_named = true;
        }
        calls++;
        odd += !count || !same_method(method->method, frames[count - 1].method);
        if (odd > ODD_CALLS_AT_FIRST + calls * MAX_ODD_CALLS_PER_MILLE / 1000 ||
            work > MAX_WORK_PER_BYTE * (tables->entries.size + tables->frames.frames.size))
            return false;
    }
    return calls > 2 * odd;
}

static bool read_names(struct search *search)
{
    struct code_tables *tables = search->tables;
    struct java_array classes = table_of_objects(search, FIELD_CLASSES);
    struct java_array names = table_of_objects(search, FIELD_METHOD_NAMES);

    tables->frames = (struct frame_tables){
        .frames = copy_table(search, FIELD_FRAMES),
        .methods = copy_table(search, FIELD_METHOD_TABLE),
        .class_count = classes.length,
        .name_count = names.length,
        .signature_count = table_of_objects(search, FIELD_SIGNATURES).length,
    };
    for (size_t i = 0; i < ARRAY_SIZE(frame_formats); i++) {
        tables->frames.format = frame_formats[i];
        if (name_methods(tables))
            return java_names_read(&search->objects, classes, names,
                                   table_object(search, FIELD_INDEX), &tables->names);
    }
    return false;
}

static bool read_tables(struct search *search)
{
    struct code_tables *tables = search->tables;

    tables->index = copy_table(search, FIELD_INDEX);
    tables->entries = copy_table(search, FIELD_ENTRIES);
    if (!list_methods(tables)) {
        tables->has_result_byte = true;
        if (!list_methods(tables))
            return false;
    }
    if (!place_code(search))
        return false;
    tables->has_names = read_names(search);
    return true;
}

static bool refers_to_index(struct search *search, uint64_t code_size)
{
    struct objects *objects = &search->objects;
    struct java_array index = objects_array(objects, table_object(search, FIELD_INDEX), 1);
    uint64_t covered = (uint64_t)index.length / sizeof(uint32_t) * INDEX_STEP;

    return covered && covered + INDEX_STEP > code_size && covered <= code_size + INDEX_STEP &&
           objects_number(objects, index.first, sizeof(uint32_t)) == 0;
}

/* With the references and arrays of the present layout, whatever precedes the heap. */
static bool find_index_field(struct search *search, uint64_t sizes_at, uint64_t code_size)
{
    struct object_layout *layout = &search->objects.layout;

    for (layout->null_bytes = 0; layout->null_bytes <= MAX_NULL_BYTES;
         layout->null_bytes = MAX(2 * layout->null_bytes, MIN_PAGE_BYTES)) {
        for (search->fields = sizes_at - MIN(sizes_at, FIELDS_REACH);
             search->fields < sizes_at + FIELDS_REACH; search->fields += layout->reference_bytes) {
            if (refers_to_index(search, code_size))
                return true;
        }
    }
    return false;
}

/* The index is an array whose length follows from the size of the code, and so shows the layout. */
static bool find_layout(struct search *search, uint64_t sizes_at, uint64_t code_size)
{
    static const struct object_layout layouts[] = {
        {.reference_bytes = 8, .length_offset = 12},
        {.reference_bytes = 8, .length_offset = 8},
        {.reference_bytes = 4, .reference_shift = 3, .length_offset = 4},
        {.reference_bytes = 4, .reference_shift = 3, .length_offset = 8},
        {.reference_bytes = 4, .reference_shift = 3, .length_offset = 12},
    };

    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
        search->objects.layout = layouts[i];
        if (find_index_field(search, sizes_at, code_size))
            return true;
    }
    return false;
}

/* C libraries may be linked in beside the Java code, but no more than a few times its size. */
static bool are_sizes(const uint64_t *words, uint64_t text_size)
{
    return words[0] <= text_size && words[0] > text_size / 16 && words[1] == words[0] &&
           !words[2] && words[3] == words[0];
}

static bool find_object(struct search *search)
{
    AUTO_FREE uint64_t *words = mem_alloc(SCAN_WORDS, sizeof(*words));
    struct elf_range heap = search->objects.section;
    size_t candidates = 0;

    for (uint64_t at = 0; at < heap.size; at += (SCAN_WORDS - SIZE_WORDS + 1) * sizeof(*words)) {
        size_t size = MIN(SCAN_WORDS * sizeof(*words), heap.size - at);
        size_t count = elf_file_read(search->objects.file, heap.vaddr + at, words, size) / 8;

        for (size_t i = 0; i + SIZE_WORDS <= count; i++) {
            if (!are_sizes(words + i, search->text.size))
                continue;
            search->tables->code.size = words[i];
            if (find_layout(search, at + i * sizeof(*words), words[i]))
                return true;
            if (++candidates == MAX_CANDIDATES)
                return false;
        }
    }
    return false;
}

bool tables_read(const struct elf_file *file, struct code_tables *tables)
{
    struct search search = {.tables = tables};

    if (!elf_file_section_range(file, ".text", &search.text) || search.text.vaddr > UINT32_MAX ||
        search.text.size >
            MIN(UINT32_MAX - search.text.vaddr, elf_file_bytes_at(file, search.text.vaddr)) ||
        !objects_open(&search.objects, file))
        return false;

    bool found = find_object(&search) && read_tables(&search);

    objects_close(&search.objects);
    return found;
}

void tables_release(struct code_tables *tables)
{
    free(tables->index.data);
    free(tables->entries.data);
    free(tables->frames.frames.data);
    free(tables->frames.methods.data);
    vec_free(&tables->methods);
    vec_free(&tables->names.classes);
    vec_free(&tables->names.methods);
    pool_release(&tables->names.strings);
}

const struct compiled_method *tables_method_at(const struct code_tables *tables, uint64_t offset)
{
    size_t low = 0, high = tables->methods.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (tables->methods.items[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low && offset < tables->code.size ? &tables->methods.items[low - 1] : NULL;
}

size_t tables_frames(const struct code_tables *tables, const struct compiled_method *method,
                     const struct code_entry *entry, struct java_frame frames[MAX_JAVA_FRAMES])
{
    if (!tables->has_names || !method->is_named)
        return 0;

    size_t work = 0;
    size_t count = entry && entry->is_return_address
                       ? frames_decode(&tables->frames, entry->frames_at, frames, &work)
                       : 0;

    if (count && same_method(frames[count - 1].method, method->method))
        return count;
    frames[0] = (struct java_frame){method->method, 0};
    return 1;
}
