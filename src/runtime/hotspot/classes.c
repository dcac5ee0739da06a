#include "classes.h"

#include "stream.h"

#define MAX_DEPTH 64
#define MAX_FIELDS 65535
#define ACCESS_STATIC 8
#define ARRAY_HEADER_SHIFT 16 /* in a layout helper */

/* An entry of the array of fields, in 16-bit words. The offset has two low bits of tag. */
enum {
    ENTRY_ACCESS,
    ENTRY_NAME,
    ENTRY_SIGNATURE,
    ENTRY_OFFSET_LOW = 4,
    ENTRY_OFFSET_HIGH,
    ENTRY_WORDS,
};

/* In the stream, a number follows for each of these flags: initialised, generic, contended. */
#define FLAGS_WITH_A_NUMBER 0x15

struct field_record {
    uint32_t name, signature, offset, access;
};

bool java_classes_open(struct java_classes *classes, const struct hotspot *vm,
                       const struct vm_structs *structs)
{
    *classes = (struct java_classes){
        .vm = vm,
        .layout_helper = vm_structs_field(structs, "Klass", "_layout_helper"),
        .super = vm_structs_field(structs, "Klass", "_super"),
        .constants = vm_structs_field(structs, "InstanceKlass", "_constants"),
        .field_array = vm_structs_field(structs, "InstanceKlass", "_fields"),
        .field_count = vm_structs_field(structs, "InstanceKlass", "_java_fields_count"),
        .field_stream = vm_structs_field(structs, "InstanceKlass", "_fieldinfo_stream"),
        .array_data = vm_structs_field(structs, "Array<u1>", "_data").offset,
    };
    return classes->layout_helper.size && classes->super.size && classes->constants.size &&
           classes->array_data && (classes->field_array.size || classes->field_stream.size);
}

void java_classes_release(struct java_classes *classes)
{
    table_release(&classes->by_address);
    arena_release(&classes->arena);
}

static struct field_record next_in_array(struct stream *stream)
{
    uint16_t entry[ENTRY_WORDS] = {0};

    remote_read(stream->vm->host->remote, stream->at, entry, sizeof(entry));
    stream->at += sizeof(entry);
    return (struct field_record){
        entry[ENTRY_NAME], entry[ENTRY_SIGNATURE],
        ((uint32_t)entry[ENTRY_OFFSET_HIGH] << 16 | entry[ENTRY_OFFSET_LOW]) >> 2,
        entry[ENTRY_ACCESS]};
}

static struct field_record next_in_stream(struct stream *stream)
{
    struct field_record field;

    field.name = stream_unsigned(stream);
    field.signature = stream_unsigned(stream);
    field.offset = stream_unsigned(stream);
    field.access = stream_unsigned(stream);
    for (int more = __builtin_popcount(stream_unsigned(stream) & FLAGS_WITH_A_NUMBER); more; more--)
        stream_unsigned(stream);
    return field;
}

static void read_fields(struct java_classes *classes, uint64_t klass, struct java_class *class)
{
    const struct hotspot *vm = classes->vm;
    bool in_stream = classes->field_stream.size;
    struct stream stream = {
        vm, hotspot_get(vm, klass, in_stream ? classes->field_stream : classes->field_array) +
                classes->array_data};
    uint64_t pool = hotspot_get(vm, klass, classes->constants);
    uint64_t count =
        in_stream ? stream_unsigned(&stream) : hotspot_get(vm, klass, classes->field_count);
    VEC(struct long_field) longs = {0};
    struct name text;

    if (in_stream)
        stream_unsigned(&stream); /* how many more the JVM has added */
    for (uint64_t i = 0; i < count && count <= MAX_FIELDS; i++) {
        struct field_record field = in_stream ? next_in_stream(&stream) : next_in_array(&stream);

        if (hotspot_pool_symbol(vm, pool, field.signature, &text) && strcmp(text.text, "J") == 0 &&
            hotspot_pool_symbol(vm, pool, field.name, &text))
            vec_push(&longs, (struct long_field){field.offset, field.access & ACCESS_STATIC,
                                                 arena_strdup(&classes->arena, text.text)});
    }
    if (longs.count)
        class->fields =
            arena_copy(&classes->arena, longs.items, longs.count * sizeof(*longs.items));
    class->field_count = longs.count;
    vec_free(&longs);
}

/* `super` is NULL for a class that has none. */
static const struct java_class *read_class(struct java_classes *classes, uint64_t klass,
                                           const struct java_class *super)
{
    int32_t helper = (int32_t)hotspot_get(classes->vm, klass, classes->layout_helper);
    struct name name = {0};

    if (!helper || !hotspot_class_name(classes->vm, klass, &name) ||
        !super != (strcmp(name.text, "java.lang.Object") == 0))
        return NULL;

    struct java_class *class = arena_alloc(&classes->arena, 1, sizeof(*class));

    *class = (struct java_class){.name = arena_strdup(&classes->arena, name.text),
                                 .super = super,
                                 .bytes = helper < 0 ? (uint8_t)(helper >> ARRAY_HEADER_SHIFT)
                                                     : align_down(helper, sizeof(uint64_t))};
    if (helper > 0)
        read_fields(classes, klass, class);
    table_put(&classes->by_address, klass, class);
    return class;
}

const struct java_class *java_class_at(struct java_classes *classes, uint64_t klass)
{
    const struct java_class *class = NULL;
    uint64_t unread[MAX_DEPTH];
    size_t count = 0;

    for (; klass && !(class = table_get(&classes->by_address, klass));
         klass = hotspot_get(classes->vm, klass, classes->super)) {
        if (count == MAX_DEPTH || klass % sizeof(uint64_t))
            return NULL;
        unread[count++] = klass;
    }
    while (count-- && (class = read_class(classes, unread[count], class)))
        continue;
    return class;
}

const struct long_field *java_class_field(const struct java_class *class, uint64_t offset,
                                          bool is_static)
{
    for (size_t i = 0; i < class->field_count; i++) {
        if (class->fields[i].offset == offset && class->fields[i].is_static == is_static)
            return &class->fields[i];
    }
    return NULL;
}
