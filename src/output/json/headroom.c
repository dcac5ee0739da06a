/* The kernel's limits, failed allocations, and what the malloc figures leave out. */
#include "nmtbpf/model/headroom.h"
#include "nmtbpf/model/outside_malloc.h"
#include "shape.h"

static const struct field headroom_fields[] = {
    FIELD(struct headroom, kind, text, .required = true),
    FIELD(struct headroom, cgroup, text),
    FIELD(struct headroom, unit, text, .required = true),
    FIELD(struct headroom, limit, figure),
    FIELD(struct headroom, used, figure),
    FIELD(struct headroom, room, figure),
    FIELD(struct headroom, growth_per_minute, figure),
    FIELD(struct headroom, time_to_limit_ms, figure),
};
const struct shape headroom_shape = SHAPE(struct headroom, headroom_fields);

static const struct field failed_fields[] = {
    FIELD(struct failed_allocations, malloc_count, figure),
    FIELD(struct failed_allocations, mapping_count, figure),
    FIELD(struct failed_allocations, last_bytes, figure),
    FIELD(struct failed_allocations, last_where, text),
};
const struct shape failed_allocations_shape = SHAPE(struct failed_allocations, failed_fields);

static const struct field unseen_fields[] = {
    FIELD(struct unseen_heap, name, text, .required = true),
    FIELD(struct unseen_heap, evidence, text, .required = true),
    FIELD(struct unseen_heap, bytes, figure),
    FIELD(struct unseen_heap, text, text, .required = true),
};
static const struct shape unseen_shape = SHAPE(struct unseen_heap, unseen_fields);

static const struct field outside_fields[] = {
    FIELD(struct outside_malloc, grown_bytes, figure),
    FIELD(struct outside_malloc, known_allocators_traced, flag),
    LIST(struct outside_malloc, unseen_heaps, unseen_heap_count, unseen_shape),
};
const struct shape outside_malloc_shape = SHAPE(struct outside_malloc, outside_fields);
