/* What an inspection found: types, holders and lost blocks. */
#include "nmtbpf/model/objects.h"
#include "shape.h"

#define TYPES(type, member)                                                                        \
    {                                                                                              \
        .key = #member, .codec = &list_codec, .shape = &type_shape,                                \
        .offset = offsetof(type, member) + offsetof(struct object_types, items),                   \
        .count_offset = offsetof(type, member) + offsetof(struct object_types, count)              \
    }

static const struct field type_fields[] = {
    FIELD(struct object_type, name, text, .required = true),
    FIELD(struct object_type, count, figure, .required = true),
    FIELD(struct object_type, bytes, figure, .required = true),
    FIELD(struct object_type, before_attach_bytes, figure),
    FIELD(struct object_type, hint, text),
    FIELD(struct object_type, is_rest, flag),
    LIST(struct object_type, chain, chain_length, text_shape),
    FIELD(struct object_type, maker, figure),
    LIST(struct object_type, previews, preview_count, text_shape),
};
static const struct shape type_shape = SHAPE(struct object_type, type_fields);

static const struct field holder_fields[] = {
    FIELD(struct object_holder, path, text, .required = true),
    FIELD(struct object_holder, kind, choice, .kinds = holder_kinds, .fallback = HOLDER_OTHER,
          .other_offset = offsetof(struct object_holder, other_kind)),
    FIELD(struct object_holder, module, text),
    FIELD(struct object_holder, count, figure, .required = true),
    FIELD(struct object_holder, bytes, figure, .required = true),
    FIELD(struct object_holder, before_attach_bytes, figure),
    FIELD(struct object_holder, is_rest, flag),
    TYPES(struct object_holder, types),
};
static const struct shape holder_shape = SHAPE(struct object_holder, holder_fields);

static const struct field unreachable_fields[] = {
    FIELD(struct unreachable_objects, count, figure),
    FIELD(struct unreachable_objects, bytes, figure),
    FIELD(struct unreachable_objects, root_count, figure),
    FIELD(struct unreachable_objects, root_bytes, figure),
    FIELD(struct unreachable_objects, uncertain_count, figure),
    FIELD(struct unreachable_objects, uncertain_bytes, figure),
    FIELD(struct unreachable_objects, note, text),
    TYPES(struct unreachable_objects, roots),
    TYPES(struct unreachable_objects, types),
};
static const struct shape unreachable_shape = SHAPE(struct unreachable_objects, unreachable_fields);

static const struct field objects_fields[] = {
    FIELD(struct object_summary, inspected_at_ms, figure),
    FIELD(struct object_summary, inspect_ms, figure),
    FIELD(struct object_summary, count, figure),
    FIELD(struct object_summary, bytes, figure),
    FIELD(struct object_summary, typed_bytes, figure),
    FIELD(struct object_summary, held_bytes, figure),
    TYPES(struct object_summary, types),
    LIST(struct object_summary, holders, holder_count, holder_shape),
    FIELD(struct object_summary, unreachable, object, .shape = &unreachable_shape),
};
const struct shape objects_shape = SHAPE(struct object_summary, objects_fields);
