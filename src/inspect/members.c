#include "members.h"

/* An allocator's header and rounding, or a short array at the end. */
#define MAX_SLACK_BYTES 48
/* An array's elements up to this size have one pointer, which comes first. */
#define MAX_HANDLE_BYTES 16

struct place {
    bool is_known;
    const char *member;
    struct data_names *names;
    const struct data_type *type;
};

struct members {
    const struct graph *graph;
    const struct claims *claims;
    const struct images *images;
    struct place *places; /* for each group, once it has been asked about */
    struct string_pool paths;
};

struct members *members_create(const struct graph *graph, const struct claims *claims,
                               const struct images *images)
{
    struct members *members = mem_alloc(1, sizeof(*members));

    *members = (struct members){
        graph, claims, images, .places = mem_alloc(claims->groups.count + 1, sizeof(struct place))};
    return members;
}

void members_destroy(struct members *members)
{
    pool_release(&members->paths);
    free(members->places);
    free(members);
}

static const struct block_type *type_of(const struct members *members, uint32_t group)
{
    return &members->graph->types->all.items[members->claims->groups.items[group].type];
}

/* What the parent's type says of the pointer that leads to the group. */
static struct declared find_declared(struct members *members, const struct group *group,
                                     const char **path)
{
    const struct place *above = &members->places[group->parent];
    const struct block_type *type = type_of(members, group->parent);
    uint64_t offset = (uint64_t)group->slot * WORD_BYTES - type->value_offset;

    if (!above->type)
        return (struct declared){0};

    uint64_t size = data_type_size(above->names, above->type);

    if (size && size <= MAX_HANDLE_BYTES && (group->slot == SLOT_ANY || size == WORD_BYTES))
        offset = 0;
    else if (group->slot == SLOT_ANY || offset >= size)
        return (struct declared){0};

    struct data_member member = data_member_at(above->names, above->type, offset);

    *path = *member.path ? pool_intern(&members->paths, member.path) : NULL;
    return (struct declared){above->names, member.pointee, member.element};
}

static const struct place *place_of(struct members *members, uint32_t number)
{
    const struct group *group = &members->claims->groups.items[number];
    const struct block_type *type = type_of(members, number);
    struct place *place = &members->places[number];
    struct declared declared = group->declared;

    if (place->is_known)
        return place;
    place->is_known = true;
    if (group->parent != NO_GROUP) {
        place_of(members, group->parent);
        declared = find_declared(members, group, &place->member);
        place->member = group->label ?: place->member;
    }
    if (type->guided)
        return place;
    place->names = declared.names;
    if (type->shape == SHAPE_CLASS) {
        place->names = image_names(members->images, type->image);
        place->type = data_class_named(place->names, type->name);
    } else if (shape_is_part(type->shape) && !shape_is_array(type->shape)) {
        place->type = declared.element;
    } else if (!group->is_inside && type->shape != SHAPE_BUCKETS) {
        place->type = declared.pointee;
    }
    return place;
}

struct group_names members_of_group(struct members *members, uint32_t group, uint64_t block_bytes)
{
    const struct place *place = place_of(members, group);
    struct group_names names = {place->member, .type = place->type};

    if (place->type && type_of(members, group)->shape == SHAPE_UNTYPED) {
        uint64_t size = data_type_size(place->names, place->type);

        if (!block_bytes ||
            (size <= block_bytes && block_bytes <= size + size / 3 + MAX_SLACK_BYTES))
            names.structure = data_type_name(place->names, place->type);
    }
    return names;
}
