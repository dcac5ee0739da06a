/* JIT code, Unknown's regions, the cgroup and history. */
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/jit_summary.h"
#include "shape.h"

static const struct field jit_kind_fields[] = {
    FIELD(struct jit_kind, name, text, .required = true),
    FIELD(struct jit_kind, code_bytes, figure),
    FIELD(struct jit_kind, entries, figure),
};
static const struct shape jit_kind_shape = SHAPE(struct jit_kind, jit_kind_fields);

static const struct field jit_fields[] = {
    FIELD(struct jit_summary, runtime, text, .required = true),
    FIELD(struct jit_summary, code_bytes, figure),
    FIELD(struct jit_summary, entries, figure),
    FIELD(struct jit_summary, perf_map, text),
    LIST(struct jit_summary, kinds, kind_count, jit_kind_shape),
};
const struct shape jit_shape = SHAPE(struct jit_summary, jit_fields);

static const struct field unknown_region_fields[] = {
    FIELD(struct unknown_region, start, address, .required = true),
    FIELD(struct unknown_region, end, address, .required = true),
    FIELD(struct unknown_region, resident_bytes, figure),
    FIELD(struct unknown_region, swap_bytes, figure),
    FIELD(struct unknown_region, permissions, text),
    FIELD(struct unknown_region, name, text),
};
const struct shape unknown_region_shape = SHAPE(struct unknown_region, unknown_region_fields);

static const struct field cgroup_fields[] = {
    FIELD(struct cgroup_charge, path, text),
    FIELD(struct cgroup_charge, version, figure),
    FIELD(struct cgroup_charge, charged_bytes, figure),
    FIELD(struct cgroup_charge, limit_bytes, figure),
    FIELD(struct cgroup_charge, process_bytes, figure),
    FIELD(struct cgroup_charge, other_processes_bytes, figure),
    FIELD(struct cgroup_charge, page_cache_bytes, figure),
    FIELD(struct cgroup_charge, tmpfs_bytes, figure),
    FIELD(struct cgroup_charge, kernel_bytes, figure),
    FIELD(struct cgroup_charge, other_bytes, figure),
    FIELD(struct cgroup_charge, reclaimable_bytes, figure),
    FIELD(struct cgroup_charge, room_bytes, figure),
    FIELD(struct cgroup_charge, swap_bytes, figure),
    FIELD(struct cgroup_charge, process_count, figure),
    FIELD(struct cgroup_charge, oom_kills, figure),
    FIELD(struct cgroup_charge, bytes_per_second, figure),
    FIELD(struct cgroup_charge, time_to_limit_ms, figure),
};
const struct shape cgroup_shape = SHAPE(struct cgroup_charge, cgroup_fields);

/* A history's columns share one length, and a category's is that of the whole. In a file each has
 * its own, so these mirror history.h with a length for each, to be compared after reading. */
struct column {
    const int64_t *figures;
    size_t count;
};

struct saved_category {
    const char *name;
    struct column resident_bytes, malloc_live_bytes;
};

struct saved_history {
    struct column time_ms, resident_bytes, malloc_live_bytes, malloc_live_count;
    struct column allocated_bytes, allocated_count;
    const struct saved_category *categories;
    size_t category_count;
};

#define COLUMN(type, member)                                                                       \
    FIELD(type, member, list, .shape = &figure_shape, .required = true,                            \
          .count_offset = offsetof(type, member) + offsetof(struct column, count))

static const struct field saved_category_fields[] = {
    FIELD(struct saved_category, name, text, .required = true),
    COLUMN(struct saved_category, resident_bytes),
    COLUMN(struct saved_category, malloc_live_bytes),
};
static const struct shape saved_category_shape =
    SHAPE(struct saved_category, saved_category_fields);

static const struct field saved_history_fields[] = {
    COLUMN(struct saved_history, time_ms),
    COLUMN(struct saved_history, resident_bytes),
    COLUMN(struct saved_history, malloc_live_bytes),
    COLUMN(struct saved_history, malloc_live_count),
    COLUMN(struct saved_history, allocated_bytes),
    COLUMN(struct saved_history, allocated_count),
    LIST(struct saved_history, categories, category_count, saved_category_shape),
};
static const struct shape saved_history_shape = SHAPE(struct saved_history, saved_history_fields);

static void write_history(struct json_writer *json, const struct field *field, const void *object)
{
    const struct history *history = MEMBER(const struct history *, object, field->offset);

    if (!history) {
        json_put_text(json, field->key, NULL);
        return;
    }

    size_t count = history->point_count;
    AUTO_FREE struct saved_category *categories =
        mem_alloc(history->category_count, sizeof(*categories));
    struct saved_history saved = {
        .time_ms = {history->time_ms, count},
        .resident_bytes = {history->resident_bytes, count},
        .malloc_live_bytes = {history->malloc_live_bytes, count},
        .malloc_live_count = {history->malloc_live_count, count},
        .allocated_bytes = {history->allocated_bytes, count},
        .allocated_count = {history->allocated_count, count},
        .categories = categories,
        .category_count = history->category_count,
    };

    for (size_t i = 0; i < history->category_count; i++) {
        const struct history_category *category = &history->categories[i];

        categories[i] = (struct saved_category){category->name,
                                                {category->resident_bytes, count},
                                                {category->malloc_live_bytes, count}};
    }
    shape_write(json, field->key, &saved_history_shape, &saved);
}

static const int64_t *figures_of(struct loader *loader, struct column column, size_t count)
{
    if (column.count != count)
        json_reject(loader->json, "its arrays differ in length");
    return column.figures;
}

static void read_history(struct loader *loader, const struct field *field, void *object)
{
    struct arena *arena = &loader->strings.arena;
    struct history *history = arena_alloc(arena, 1, sizeof(*history));
    struct saved_history saved = {0};

    shape_read(loader, &saved_history_shape, &saved);

    size_t count = saved.time_ms.count;
    struct history_category *categories =
        arena_alloc(arena, saved.category_count, sizeof(*categories));

    for (size_t i = 0; i < count; i++) {
        if (saved.time_ms.figures[i] < (i ? saved.time_ms.figures[i - 1] : 0))
            json_reject(loader->json, "its times do not rise");
    }
    for (size_t i = 0; i < saved.category_count; i++) {
        categories[i] = (struct history_category){
            .name = saved.categories[i].name,
            .resident_bytes = figures_of(loader, saved.categories[i].resident_bytes, count),
            .malloc_live_bytes = figures_of(loader, saved.categories[i].malloc_live_bytes, count),
        };
    }
    *history = (struct history){
        .point_count = count,
        .time_ms = saved.time_ms.figures,
        .resident_bytes = figures_of(loader, saved.resident_bytes, count),
        .malloc_live_bytes = figures_of(loader, saved.malloc_live_bytes, count),
        .malloc_live_count = figures_of(loader, saved.malloc_live_count, count),
        .allocated_bytes = figures_of(loader, saved.allocated_bytes, count),
        .allocated_count = figures_of(loader, saved.allocated_count, count),
        .categories = categories,
        .category_count = saved.category_count,
    };
    MEMBER(const struct history *, object, field->offset) = history;
}

const struct codec history_codec = {write_history, read_history, NULL};
