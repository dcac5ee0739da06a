#include "nmtbpf/runtime/code_map.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <search.h>

const char *code_kind_name(enum code_kind kind)
{
    static const char *const names[CODE_KIND_COUNT] = {
        [CODE_MAPPING] = "mapping",
        [CODE_STUB] = "stub",
        [CODE_INTERPRETER] = "interpreter",
        [CODE_NATIVE_WRAPPER] = "native_wrapper",
        [CODE_C1] = "c1",
        [CODE_C2] = "c2",
        [CODE_BASELINE] = "baseline",
        [CODE_MAGLEV] = "maglev",
        [CODE_OPTIMIZED] = "optimized",
        [CODE_REGEXP] = "regexp",
        [CODE_FUNCTION] = "function",
        [CODE_BLOCK] = "block",
    };

    return names[kind];
}

/* Overlapping ranges compare as equal, which is a total order while the entries are disjoint. */
static int compare_ranges(const void *left, const void *right)
{
    const struct code *a = left, *b = right;

    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

static void set_freed(struct code_map *map, struct code *code, bool freed)
{
    int sign = code->freed - freed;

    map->live[code->kind].bytes += sign * (int64_t)code->size;
    map->live[code->kind].entries += sign;
    code->freed = freed;
}

static void evict(struct code_map *map, struct code *code)
{
    set_freed(map, code, true);
    if (code_map_find_object(map, code->object) == code)
        table_remove(&map->by_object, code->object);
    tdelete(code, &map->tree, compare_ranges);
    map->count--;
    map->mapping_count -= code->kind == CODE_MAPPING;
    free(code);
}

static struct code *copy_of(const struct code *code)
{
    size_t length = strnlen(code->name, CODE_NAME_MAX - 1);
    struct code *copy = mem_alloc(1, sizeof(*copy) + length + 1);

    *copy = *code;
    copy->name = text_clean(memcpy(copy + 1, code->name, length));
    copy->seen_ns = code->since_ns;
    copy->freed = true;
    return copy;
}

void code_map_add(struct code_map *map, const struct code *code)
{
    /* The bound on addresses also keeps the sum of all sizes from overflowing. */
    if (!code->size || code->start > INT64_MAX || code->size > INT64_MAX - code->start)
        return;

    /* First, since `code` may be among those evicted. */
    struct code *copy = copy_of(code), *old;
    bool renamed = true;

    while ((old = code_map_find(map, copy->start, copy->size))) {
        renamed = old->start != copy->start || old->size != copy->size ||
                  strcmp(old->name, copy->name) != 0;
        evict(map, old);
    }
    map->version += renamed;
    if (map->count >= CODE_MAP_MAX_ENTRIES || !tsearch(copy, &map->tree, compare_ranges)) {
        map->dropped++;
        free(copy);
        return;
    }
    map->count++;
    map->mapping_count += copy->kind == CODE_MAPPING;
    set_freed(map, copy, false);
    if (copy->object)
        table_put(&map->by_object, copy->object, copy);
}

void code_map_free(struct code_map *map, struct code *code, int64_t time_ns)
{
    if (code && code->since_ns <= time_ns)
        set_freed(map, code, true);
}

void code_map_move(struct code_map *map, struct code *code, int64_t delta, int64_t time_ns)
{
    if (!code || code->since_ns > time_ns)
        return;

    struct code moved = *code;

    moved.start += delta;
    moved.object += delta;
    moved.since_ns = time_ns;
    set_freed(map, code, true);
    table_remove(&map->by_object, code->object);
    code->object = 0;
    code_map_add(map, &moved);
}

void code_map_keep(struct code_map *map, struct code *code, int64_t time_ns)
{
    set_freed(map, code, false);
    code->seen_ns = MAX(code->seen_ns, time_ns);
}

struct sweep {
    struct code_map *map;
    uint8_t source;
    int64_t time_ns;
};

static void sweep_one(struct code *code, void *context)
{
    const struct sweep *sweep = context;

    if (code->source == sweep->source && code->seen_ns < sweep->time_ns)
        set_freed(sweep->map, code, true);
}

void code_map_sweep(struct code_map *map, uint8_t source, int64_t time_ns)
{
    code_map_for_each(map, sweep_one, &(struct sweep){map, source, time_ns});
}

struct code *code_map_find(const struct code_map *map, uint64_t start, uint64_t size)
{
    struct code range = {.start = start, .size = MIN(size, UINT64_MAX - start)}, *lowest = NULL;
    struct code **node;

    while (range.size && (node = tfind(&range, &map->tree, compare_ranges))) {
        lowest = *node;
        range.size = lowest->start > start ? lowest->start - start : 0;
    }
    return lowest;
}

struct code *code_map_find_object(const struct code_map *map, uint64_t object)
{
    return table_get(&map->by_object, object);
}

struct walk {
    void (*visit)(struct code *code, void *context);
    void *context;
};

static void visit_node(const void *node, VISIT when, void *context)
{
    const struct walk *walk = context;

    if (when == postorder || when == leaf)
        walk->visit(*(struct code *const *)node, walk->context);
}

void code_map_for_each(const struct code_map *map, void (*visit)(struct code *code, void *context),
                       void *context)
{
    twalk_r(map->tree, visit_node, &(struct walk){visit, context});
}

void code_map_release(struct code_map *map)
{
    tdestroy(map->tree, free);
    table_release(&map->by_object);
    *map = (struct code_map){0};
}
