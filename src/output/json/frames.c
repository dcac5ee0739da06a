/* A site's frames, which make up nearly all of a large report. */
#include "shape.h"

#define PREFETCHED_BYTES 192

static void write_line(struct json_writer *json, const struct field *field, const void *object)
{
    const struct frame *frame = object;

    json_put_figure(json, field->key, frame->line ? frame->line : FIGURE_UNKNOWN);
}

static void read_line(struct loader *loader, const struct field *field, void *object)
{
    int64_t line = json_take_integer(loader->json);

    if (line < 0 || line > UINT32_MAX)
        json_reject(loader->json, "out of range");
    MEMBER(uint32_t, object, field->offset) = (uint32_t)line;
}

static const struct codec line_codec = {write_line, read_line, NULL};

static const struct field frame_fields[] = {
    FIELD(struct frame, function, text),  FIELD(struct frame, module, text),
    FIELD(struct frame, offset, address), FIELD(struct frame, file, text),
    FIELD(struct frame, line, line),      FIELD(struct frame, inlined, flag),
};
static const struct shape frame_shape = SHAPE(struct frame, frame_fields);

void frame_texts_release(struct frame_texts *frames)
{
    if (frames->stream)
        fclose(frames->stream);
    vec_free(&frames->texts);
    table_release(&frames->places);
}

void frame_texts_prefetch(const struct frame_texts *frames, const struct frame *const *stack,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        table_prefetch(&frames->places, (uintptr_t)stack[i]);
    for (size_t i = 0; i < count; i++) {
        size_t place = (size_t)table_get(&frames->places, (uintptr_t)stack[i]);

        for (size_t line = 0; place && line < PREFETCHED_BYTES; line += CACHE_LINE_BYTES)
            __builtin_prefetch(frames->texts.items + MIN(place + line, frames->texts.count));
    }
}

static const char *text_of_frame(struct frame_texts *frames, const struct frame *frame)
{
    size_t place = (size_t)table_get(&frames->places, (uintptr_t)frame);

    if (!place) {
        frames->stream = frames->stream ?: mem_text_open(&frames->texts);
        place = frames->texts.count + 1;
        /* On one line, as in a document of many. */
        shape_write(&(struct json_writer){.out = frames->stream, .pretty_depth = -1}, NULL,
                    &frame_shape, frame);
        fputc('\0', frames->stream);
        fflush(frames->stream);
        table_put(&frames->places, (uintptr_t)frame, (void *)place);
    }
    return frames->texts.items + place - 1;
}

static void write_frame(struct json_writer *json, const struct field *field, const void *object)
{
    const struct frame *frame = MEMBER(const struct frame *, object, field->offset);

    if (frame && json->frames)
        json_put_verbatim(json, field->key, text_of_frame(json->frames, frame));
    else if (frame)
        shape_write(json, field->key, &frame_shape, frame);
    else
        json_put_text(json, field->key, NULL);
}

/* The same frame stands in many stacks, so it is parsed once and then known by a 64-bit hash of its
 * text. */
static const struct frame *find_or_parse_frame(struct loader *loader)
{
    struct flat_object text = json_peek_flat_object(loader->json, &loader->frames);
    struct frame *frame = text.size ? table_get(&loader->frames, text.hash) : NULL;

    if (frame) {
        json_take_flat_object(loader->json, text.size);
        return frame;
    }
    frame = arena_alloc(&loader->strings.arena, 1, sizeof(*frame));
    shape_read(loader, &frame_shape, frame);
    if (text.size && json_position(loader->json) == text.position + (int64_t)text.size)
        table_put(&loader->frames, text.hash, frame);
    return frame;
}

static void read_frame(struct loader *loader, const struct field *field, void *object)
{
    MEMBER(const struct frame *, object, field->offset) = find_or_parse_frame(loader);
}

const struct codec frame_codec = {write_frame, read_frame, NULL};
static const struct field bare_frame[] = {{.codec = &frame_codec, .required = true}};

const struct shape frame_pointer_shape = SHAPE(const struct frame *, bare_frame);
