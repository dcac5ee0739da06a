#include "shape.h"

#include "nmtbpf/base/clock.h"

/* Every VEC has this layout. */
struct any_vec {
    char *items;
    size_t count, capacity;
};

static void destroy_loader(void *self)
{
    struct loader *loader = self;

    arena_release(&loader->strings.arena);
    free(loader);
}

struct loader *shape_loader_open(struct json_reader *json)
{
    struct loader *loader = mem_alloc(1, sizeof(*loader));

    *loader = (struct loader){.shared = SHARED(destroy_loader), .json = json};
    return loader;
}

void shape_loader_close(struct loader *loader)
{
    table_release(&loader->strings.index);
    table_release(&loader->frames);
    loader->json = NULL;
    shared_release(loader);
}

static bool is_bare(const struct shape *shape)
{
    return !shape->fields[0].key;
}

void shape_write_fields(struct json_writer *json, const struct shape *shape, const void *object)
{
    for (size_t i = 0; i < shape->field_count; i++)
        shape->fields[i].codec->write(json, &shape->fields[i], object);
}

void shape_write(struct json_writer *json, const char *key, const struct shape *shape,
                 const void *object)
{
    if (!is_bare(shape))
        json_begin_object(json, key);
    shape_write_fields(json, shape, object);
    if (!is_bare(shape))
        json_end_object(json);
}

void shape_write_list(struct json_writer *json, const char *key, const struct shape *shape,
                      const void *items, size_t count)
{
    if (shape == &frame_pointer_shape && json->frames)
        frame_texts_prefetch(json->frames, items, count);
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++)
        shape_write(json, NULL, shape, (const char *)items + i * shape->size);
    json_end_array(json);
}

void shape_clear(const struct shape *shape, void *object)
{
    for (size_t i = 0; i < shape->field_count; i++) {
        if (shape->fields[i].codec->clear)
            shape->fields[i].codec->clear(&shape->fields[i], object);
    }
}

static void read_field(struct loader *loader, const struct field *field, void *object)
{
    struct json_reader *json = loader->json;

    if (!json_take_null(json))
        field->codec->read(loader, field, object);
    else if (field->required)
        json_reject(json, "null is not allowed");
    if (json->error == JSON_UNEXPECTED && field->key)
        error_prefix(&json->cause, "%s", field->key);
}

void shape_read_member(struct loader *loader, const struct shape *shape, const char *key,
                       void *object, uint64_t *seen)
{
    /* Keys usually come in the order in which they are written. */
    size_t i = __builtin_popcountll(*seen);

    if (i >= shape->field_count || strcmp(shape->fields[i].key, key) != 0) {
        for (i = 0; i < shape->field_count && strcmp(shape->fields[i].key, key) != 0;)
            i++;
    }
    if (i == shape->field_count) {
        json_skip(loader->json);
    } else if (*seen >> i & 1) {
        json_reject(loader->json, "\"%s\" appears twice", key);
    } else {
        *seen |= 1ULL << i;
        read_field(loader, &shape->fields[i], object);
    }
}

void shape_require(struct loader *loader, const struct shape *shape, uint64_t seen)
{
    for (size_t i = 0; i < shape->field_count; i++) {
        if (shape->fields[i].required && !(seen >> i & 1))
            json_reject(loader->json, "\"%s\" is missing", shape->fields[i].key);
    }
}

void shape_read(struct loader *loader, const struct shape *shape, void *object)
{
    uint64_t seen = 0;

    shape_clear(shape, object);
    if (is_bare(shape)) {
        read_field(loader, shape->fields, object);
        return;
    }
    json_enter_object(loader->json);
    for (size_t i = 0; i < shape->field_count && json_take_key(loader->json, shape->fields[i].key);
         i++) {
        seen |= 1ULL << i;
        read_field(loader, &shape->fields[i], object);
    }
    for (const char *key; (key = json_next_key(loader->json));)
        shape_read_member(loader, shape, key, object, &seen);
    shape_require(loader, shape, seen);
}

static struct any_vec read_items(struct loader *loader, const struct shape *shape)
{
    struct any_vec vec = {0};

    json_enter_array(loader->json);
    while (json_next_item(loader->json)) {
        vec.items = vec_grow(vec.items, &vec.capacity, vec.count + 1, shape->size);
        shape_read(loader, shape, memset(vec.items + vec.count++ * shape->size, 0, shape->size));
    }
    return vec;
}

void *shape_read_list(struct loader *loader, const struct shape *shape, size_t *count)
{
    struct any_vec vec = read_items(loader, shape);
    void *items = arena_copy(&loader->strings.arena, vec.items, vec.count * shape->size);

    *count = vec.count;
    free(vec.items);
    return items;
}

static void write_figure(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_figure(json, field->key, MEMBER(int64_t, object, field->offset));
}

static void read_figure(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(int64_t, object, field->offset) = json_take_integer(loader->json);
}

static void clear_figure(const struct field *field, void *object)
{
    MEMBER(int64_t, object, field->offset) = FIGURE_UNKNOWN;
}

static void write_percent(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_percent(json, field->key, MEMBER(int64_t, object, field->offset));
}

static void read_percent(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(int64_t, object, field->offset) = json_take_percent(loader->json);
}

static void write_text(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_text(json, field->key, MEMBER(const char *, object, field->offset));
}

static void read_text(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(const char *, object, field->offset) =
        pool_intern(&loader->strings, json_take_text(loader->json));
}

static void write_time(struct json_writer *json, const struct field *field, const void *object)
{
    int64_t ms = MEMBER(int64_t, object, field->offset);
    struct time_text time = time_text(ms, TIME_RFC3339);

    json_put_text(json, field->key, ms ? time.text : NULL);
}

static void read_time(struct loader *loader, const struct field *field, void *object)
{
    if (!parse_rfc3339(json_take_text(loader->json) ?: "", &MEMBER(int64_t, object, field->offset)))
        json_reject(loader->json, "expected a time such as \"2027-01-05T14:05:30Z\"");
}

void shape_write_flag(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_bool(json, field->key, MEMBER(bool, object, field->offset));
}

void shape_read_flag(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(bool, object, field->offset) = json_take_bool(loader->json);
}

static void write_address(struct json_writer *json, const struct field *field, const void *object)
{
    json_put_address(json, field->key, MEMBER(uint64_t, object, field->offset));
}

static void read_address(struct loader *loader, const struct field *field, void *object)
{
    const char *text = json_take_text(loader->json);
    size_t digits =
        text && starts_with(text, "0x") ? strspn(text + 2, "0123456789abcdefABCDEF") : 0;

    if (digits == 0 || digits > 16 || text[2 + digits])
        json_reject(loader->json, "expected an address such as \"0x7f00\"");
    else
        MEMBER(uint64_t, object, field->offset) = strtoull(text, NULL, 16);
}

static void write_choice(struct json_writer *json, const struct field *field, const void *object)
{
    const char *name = field->kinds[MEMBER(unsigned, object, field->offset)].name;

    json_put_text(json, field->key, name ?: MEMBER(const char *, object, field->other_offset));
}

static void read_choice(struct loader *loader, const struct field *field, void *object)
{
    const char *text = json_take_text(loader->json) ?: "";
    unsigned i = 0;

    while (field->kinds[i].name && strcmp(field->kinds[i].name, text) != 0)
        i++;
    if (!field->kinds[i].name)
        i = field->fallback;
    if (!field->kinds[i].name)
        MEMBER(const char *, object, field->other_offset) = pool_intern(&loader->strings, text);
    MEMBER(unsigned, object, field->offset) = i;
}

static void write_object(struct json_writer *json, const struct field *field, const void *object)
{
    shape_write(json, field->key, field->shape, &MEMBER(char, object, field->offset));
}

static void read_object(struct loader *loader, const struct field *field, void *object)
{
    shape_read(loader, field->shape, &MEMBER(char, object, field->offset));
}

static void clear_object(const struct field *field, void *object)
{
    shape_clear(field->shape, &MEMBER(char, object, field->offset));
}

static void write_pointer(struct json_writer *json, const struct field *field, const void *object)
{
    const void *part = MEMBER(const void *, object, field->offset);

    if (part)
        shape_write(json, field->key, field->shape, part);
    else
        json_put_text(json, field->key, NULL);
}

static void read_pointer(struct loader *loader, const struct field *field, void *object)
{
    void *part = arena_alloc(&loader->strings.arena, 1, field->shape->size);

    shape_read(loader, field->shape, part);
    MEMBER(void *, object, field->offset) = part;
}

static void write_list(struct json_writer *json, const struct field *field, const void *object)
{
    shape_write_list(json, field->key, field->shape, MEMBER(const void *, object, field->offset),
                     MEMBER(size_t, object, field->count_offset));
}

static void read_list(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(void *, object, field->offset) =
        shape_read_list(loader, field->shape, &MEMBER(size_t, object, field->count_offset));
}

static void write_vec(struct json_writer *json, const struct field *field, const void *object)
{
    struct any_vec vec;

    memcpy(&vec, &MEMBER(char, object, field->offset), sizeof(vec));
    shape_write_list(json, field->key, field->shape, vec.items, vec.count);
}

static void read_vec(struct loader *loader, const struct field *field, void *object)
{
    struct any_vec vec = read_items(loader, field->shape);

    memcpy(&MEMBER(char, object, field->offset), &vec, sizeof(vec));
}

const struct codec figure_codec = {write_figure, read_figure, clear_figure};
const struct codec percent_codec = {write_percent, read_percent, clear_figure};
const struct codec text_codec = {write_text, read_text, NULL};
const struct codec time_codec = {.write = write_time, .read = read_time};
const struct codec flag_codec = {shape_write_flag, shape_read_flag, NULL};
const struct codec address_codec = {write_address, read_address, NULL};
const struct codec choice_codec = {write_choice, read_choice, NULL};
const struct codec object_codec = {write_object, read_object, clear_object};
const struct codec pointer_codec = {write_pointer, read_pointer, NULL};
const struct codec list_codec = {write_list, read_list, NULL};
const struct codec vec_codec = {write_vec, read_vec, NULL};

static const struct field bare_figure[] = {{.codec = &figure_codec}};
static const struct field bare_text[] = {{.codec = &text_codec, .required = true}};

const struct shape figure_shape = SHAPE(int64_t, bare_figure);
const struct shape text_shape = SHAPE(const char *, bare_text);
