/* Describes a struct's JSON form once, for both writing and reading, so the two cannot drift apart.
 *
 * A reader skips keys that it does not know, and takes a missing key for null. So a field may be
 * added within a version as long as it is not required. */
#pragma once

#include "nmtbpf/base/shared.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/report.h"
#include "nmtbpf/output/json_writer.h"
#include "reader.h"

#include <stddef.h>

/* The state of reading one document, and then the storage of its reports. They have most of their
 * texts and frames in common. */
struct loader {
    struct shared shared;
    struct json_reader *json;
    struct string_pool strings; /* its arena holds all that is read */
    struct table frames;        /* by the hash of their JSON text */
};

struct loader *shape_loader_open(struct json_reader *json);
/* What was read lasts while a report holds the loader. */
void shape_loader_close(struct loader *loader);

/* The JSON of the frames that a writer has met, since the same ones stand in many stacks. Zeroed,
 * it is empty. */
struct frame_texts {
    struct table places; /* by the frame's address: an offset into `texts`, plus 1 */
    mem_text texts;
    FILE *stream;
};

/* Before a stack is written, so that the waits for its texts overlap. */
void frame_texts_prefetch(const struct frame_texts *frames, const struct frame *const *stack,
                          size_t count);
void frame_texts_release(struct frame_texts *frames);

struct field;

/* `object` is the struct that has the field. */
struct codec {
    void (*write)(struct json_writer *json, const struct field *field, const void *object);
    /* Never called for a null. */
    void (*read)(struct loader *loader, const struct field *field, void *object);
    /* Stores what null stands for. NULL where that is zero. */
    void (*clear)(const struct field *field, void *object);
};

struct field {
    const char *key;
    const struct codec *codec;
    size_t offset;
    bool required;             /* neither missing nor null */
    const struct shape *shape; /* of a nested object, or of a list's items */
    size_t count_offset;       /* of a list's size_t length */
    const struct kind *kinds;  /* an enum's table */
    unsigned fallback;         /* what a name that is not in it is read as */
    size_t other_offset;       /* of where such a name is kept, if the fallback has none */
};

/* A struct of at most 64 fields. One whose only field has no key is written as that field alone. */
struct shape {
    size_t size;
    const struct field *fields;
    size_t field_count;
};

#define MEMBER(type, object, offset) (*(type *)((char *)(object) + (offset)))

/* A field whose key is the member's name. Further members of struct field may follow. */
#define FIELD(type, member, kind, ...) FIELD_AS(#member, type, member, kind, __VA_ARGS__)
#define FIELD_AS(name, type, member, kind, ...)                                                    \
    {                                                                                              \
        .key = (name), .codec = &kind##_codec, .offset = offsetof(type, member), __VA_ARGS__       \
    }
#define LIST(type, member, count, items)                                                           \
    FIELD(type, member, list, .count_offset = offsetof(type, count), .shape = &(items))
#define KIND(type, table, other)                                                                   \
    FIELD(type, kind, choice, .kinds = (table), .fallback = (other),                               \
          .other_offset = offsetof(type, other_kind), .required = true)
#define SHAPE(type, array)                                                                         \
    {                                                                                              \
        sizeof(type), array, ARRAY_SIZE(array)                                                     \
    }

extern const struct codec figure_codec;  /* int64_t */
extern const struct codec percent_codec; /* int64_t millionths, written as a percentage */
extern const struct codec text_codec;    /* const char * */
extern const struct codec time_codec;    /* int64_t, as in clock.h */
extern const struct codec flag_codec;    /* bool */
extern const struct codec address_codec; /* uint64_t */
extern const struct codec choice_codec;  /* an enum */
extern const struct codec object_codec;  /* a struct */
extern const struct codec pointer_codec; /* a pointer to a struct, or NULL */
extern const struct codec list_codec;    /* a pointer to items, with their count elsewhere */
extern const struct codec frame_codec;   /* a pointer to a frame, or NULL */
extern const struct codec vec_codec;     /* a VEC */

extern const struct shape figure_shape, text_shape;

/* The parts of a report that have files of their own. */
extern const struct codec history_codec;
extern const struct shape headroom_shape, failed_allocations_shape, outside_malloc_shape;
extern const struct shape frame_pointer_shape, check_shape, jit_shape, heap_shape;
extern const struct shape own_heap_shape, objects_shape;
extern const struct shape file_shape, other_files_shape, thread_shape, thread_totals_shape;
extern const struct shape outside_rss_shape;
extern const struct shape unknown_region_shape, cgroup_shape, set_shape;

/* Into the object that is open: all that report_write_json has. */
void report_write_members(struct json_writer *json, const struct report *report);

void shape_write(struct json_writer *json, const char *key, const struct shape *shape,
                 const void *object);
/* Writes the fields into the object that is open. */
void shape_write_fields(struct json_writer *json, const struct shape *shape, const void *object);

/* `object` is zeroed. */
void shape_read(struct loader *loader, const struct shape *shape, void *object);

/* The steps of shape_read, for a caller that handles some keys itself. `seen` has a bit for each
 * field that has been met. */
void shape_clear(const struct shape *shape, void *object);
void shape_read_member(struct loader *loader, const struct shape *shape, const char *key,
                       void *object, uint64_t *seen);
void shape_require(struct loader *loader, const struct shape *shape, uint64_t seen);

/* Reads an array into the arena. */
void *shape_read_list(struct loader *loader, const struct shape *shape, size_t *count);
void shape_write_list(struct json_writer *json, const char *key, const struct shape *shape,
                      const void *items, size_t count);

void shape_write_flag(struct json_writer *json, const struct field *field, const void *object);
void shape_read_flag(struct loader *loader, const struct field *field, void *object);
