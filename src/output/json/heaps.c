/* Heaps, with their pages in base64. */
#include "nmtbpf/heap/heap.h"
#include "shape.h"

struct bytes {
    uint8_t *data;
    size_t size;
};

/* A region as a file has it: residency is apart from occupancy, a bit for each page. */
struct saved_region {
    uint64_t start;
    const char *label;
    struct bytes occupancy, resident;
};

static uint8_t occupancy_byte(const void *context, size_t index)
{
    const struct heap_region *region = context;

    return heap_page_percent(region->pages[index]);
}

static uint8_t residency_byte(const void *context, size_t index)
{
    const struct heap_region *region = context;
    uint8_t bits = 0;

    for (size_t bit = 0; bit < 8 && index * 8 + bit < region->page_count; bit++)
        bits |= heap_page_is_resident(region->pages[index * 8 + bit]) << bit;
    return bits;
}

static void write_region(struct json_writer *json, const struct field *field, const void *object)
{
    const struct heap_region *region = object;

    json_begin_object(json, field->key);
    json_put_address(json, "start", region->start);
    json_put_text(json, "label", region->label);
    json_put_computed_bytes(json, "occupancy", occupancy_byte, region, region->page_count);
    json_put_computed_bytes(json, "resident", residency_byte, region, (region->page_count + 7) / 8);
    json_end_object(json);
}

static void read_base64(struct loader *loader, const struct field *field, void *object)
{
    static const char digits[] = JSON_BASE64_DIGITS;
    struct bytes *bytes = &MEMBER(struct bytes, object, field->offset);
    const char *text = json_take_text(loader->json);
    size_t length = text ? strspn(text, digits) : 0;
    uint32_t bits = 0;

    if (!text || text[length + strspn(text + length, "=")] || length % 4 == 1) {
        json_reject(loader->json, "expected base64");
        return;
    }
    bytes->data = arena_alloc(&loader->strings.arena, length * 3 / 4, 1);
    for (size_t i = 0; i < length; i++) {
        bits = bits << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        if (i % 4)
            bytes->data[bytes->size++] = bits >> (6 - 2 * (i % 4));
    }
}

static const struct codec base64_codec = {NULL, read_base64, NULL};

static const struct field saved_region_fields[] = {
    FIELD(struct saved_region, start, address, .required = true),
    FIELD(struct saved_region, label, text),
    FIELD(struct saved_region, occupancy, base64, .required = true),
    FIELD(struct saved_region, resident, base64),
};
static const struct shape saved_region_shape = SHAPE(struct saved_region, saved_region_fields);

static void read_region(struct loader *loader, const struct field *field, void *object)
{
    struct saved_region saved = {0};

    shape_read(loader, &saved_region_shape, &saved);
    if (saved.resident.data && saved.resident.size != (saved.occupancy.size + 7) / 8)
        json_reject(loader->json, "resident and occupancy cover different numbers of pages");
    for (size_t i = 0; i < saved.occupancy.size && !loader->json->error; i++) {
        uint8_t *page = &saved.occupancy.data[i];

        if (*page > 100)
            json_reject(loader->json, "a page is more than 100%% full");
        if (!saved.resident.data || saved.resident.data[i / 8] >> i % 8 & 1)
            *page |= HEAP_PAGE_RESIDENT;
    }
    MEMBER(struct heap_region, object, field->offset) = (struct heap_region){
        .start = saved.start,
        .label = saved.label ? saved.label : "region",
        .pages = saved.occupancy.data,
        .page_count = saved.occupancy.size,
    };
}

static const struct codec region_codec = {write_region, read_region, NULL};
static const struct field bare_region[] = {{.codec = &region_codec, .required = true}};
static const struct shape region_shape = SHAPE(struct heap_region, bare_region);

static const struct field size_class_fields[] = {
    FIELD(struct heap_size_class, used_count, figure),
    FIELD(struct heap_size_class, used_bytes, figure),
    FIELD(struct heap_size_class, free_count, figure),
    FIELD(struct heap_size_class, free_bytes, figure),
};
static const struct shape size_class_shape = SHAPE(struct heap_size_class, size_class_fields);

static void write_sizes(struct json_writer *json, const struct field *field, const void *object)
{
    const struct heap_summary *heap = object;
    size_t count = HEAP_SIZE_CLASSES;

    while (count && !memcmp(&heap->sizes[count - 1], &(struct heap_size_class){0},
                            sizeof(struct heap_size_class)))
        count--;
    shape_write_list(json, field->key, &size_class_shape, heap->sizes, count);
}

static void read_sizes(struct loader *loader, const struct field *field, void *object)
{
    size_t count;
    const struct heap_size_class *sizes = shape_read_list(loader, &size_class_shape, &count);

    if (count > HEAP_SIZE_CLASSES)
        json_reject(loader->json, "more than %d classes", HEAP_SIZE_CLASSES);
    else
        memcpy(&MEMBER(char, object, field->offset), sizes, count * sizeof(*sizes));
}

static void write_page_bytes(struct json_writer *json, const struct field *field,
                             const void *object)
{
    (void)object;
    json_put_figure(json, field->key, HEAP_PAGE_BYTES);
}

static void read_page_bytes(struct loader *loader, const struct field *field, void *object)
{
    (void)field, (void)object;
    if (json_take_integer(loader->json) != HEAP_PAGE_BYTES)
        json_reject(loader->json, "only %d is supported", HEAP_PAGE_BYTES);
}

static const struct codec sizes_codec = {write_sizes, read_sizes, NULL};
static const struct codec page_bytes_codec = {write_page_bytes, read_page_bytes, NULL};

static const struct field slab_class_fields[] = {
    FIELD(struct heap_slab_class, block_bytes, figure, .required = true),
    FIELD(struct heap_slab_class, used_count, figure),
    FIELD(struct heap_slab_class, free_count, figure),
    FIELD(struct heap_slab_class, resident_free_bytes, figure),
    FIELD(struct heap_slab_class, pinned_bytes, figure),
};
static const struct shape slab_class_shape = SHAPE(struct heap_slab_class, slab_class_fields);

static const struct field pin_fields[] = {
    FIELD(struct heap_pin, site, figure),
    FIELD(struct heap_pin, block_count, figure),
    FIELD(struct heap_pin, block_bytes, figure),
};
static const struct shape pin_shape = SHAPE(struct heap_pin, pin_fields);

static void write_kind(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_text(json, field->key, ((const struct heap_summary *)object)->kind->name);
}

static void read_kind(struct loader *loader, const struct field *field, void *object)
{
    struct heap_kind later = {
        .name = pool_intern(&loader->strings, json_take_text(loader->json) ?: "")};

    (void)field;
    ((struct heap_summary *)object)->kind =
        heap_kind_named(later.name) ?: arena_copy(&loader->strings.arena, &later, sizeof(later));
}

static const struct codec kind_codec = {write_kind, read_kind, NULL};

static const struct field heap_fields[] = {
    FIELD(struct heap_summary, kind, kind, .required = true),
    FIELD(struct heap_summary, name, text),
    FIELD(struct heap_summary, from_file, flag),
    FIELD(struct heap_summary, partial, flag),
    FIELD(struct heap_summary, changing, flag),
    FIELD(struct heap_summary, note, text),
    FIELD(struct heap_summary, walked_at_ms, figure),
    FIELD(struct heap_summary, walk_ms, figure),
    FIELD(struct heap_summary, used_bytes, figure, .required = true),
    FIELD(struct heap_summary, free_bytes, figure),
    FIELD(struct heap_summary, overhead_bytes, figure),
    FIELD(struct heap_summary, unwalked_bytes, figure),
    FIELD(struct heap_summary, used_count, figure),
    FIELD(struct heap_summary, free_count, figure),
    FIELD(struct heap_summary, header_bytes, figure),
    FIELD(struct heap_summary, thread_cache_bytes, figure),
    FIELD(struct heap_summary, largest_free_bytes, figure),
    FIELD(struct heap_summary, drift_bytes, figure),
    FIELD(struct heap_summary, resident_bytes, figure),
    FIELD(struct heap_summary, resident_free_bytes, figure),
    FIELD(struct heap_summary, reclaimable_bytes, figure),
    FIELD(struct heap_summary, stranded_bytes, figure),
    FIELD(struct heap_summary, pinned_bytes, figure),
    FIELD(struct heap_summary, pinning_count, figure),
    {.key = "page_bytes", .codec = &page_bytes_codec},
    FIELD(struct heap_summary, sizes, sizes),
    LIST(struct heap_summary, slab_classes, slab_class_count, slab_class_shape),
    LIST(struct heap_summary, pins, pin_count, pin_shape),
    LIST(struct heap_summary, regions, region_count, region_shape),
};
const struct shape heap_shape = SHAPE(struct heap_summary, heap_fields);
