#include "table.h"

#define NONE SIZE_MAX

struct node {
    size_t parent, first_child, last_child, next;
    bool is_listed, matches, is_placed;
};

struct rank {
    int64_t key; /* the largest comes first */
    const char *text;
    const struct host_entry *entry;
};

static int64_t key_of(const struct host_entry *entry, const struct top_order *order)
{
    /* What varies lies between what is steady and what grows. */
    int64_t growth = entry->trend == TREND_UNSTEADY ? 1 : entry->bytes_per_second;
    const int64_t figures[TOP_COLUMNS] = {
        [TOP_PID] = entry->kind == HOST_PROCESS ? entry->pid : entry->process_count,
        [TOP_MEMORY] = entry->memory_bytes,
        [TOP_GROWTH] = growth,
        [TOP_TIME] = entry->limit.time_to_limit_ms,
        [TOP_ROOM] = entry->limit.room,
        [TOP_HELD] = entry->held_bytes,
        [TOP_LIMIT] = entry->limit.limit,
        [TOP_SWAP] = entry->swap_bytes,
        [TOP_PEAK] = entry->peak_bytes,
        [TOP_KILLS] = entry->oom_kills,
    };
    int64_t figure = figures[order->sort];

    /* Unknown figures go last in either direction. */
    return figure != FIGURE_UNKNOWN && top_columns[order->sort].ascends != order->reversed ? -figure
                                                                                           : figure;
}

static const char *text_of(const struct host_entry *entry, enum top_column column)
{
    const char *text = column == TOP_USER ? entry->user : entry->command ?: entry->name;

    return top_columns[column].is_text ? text ?: "" : NULL;
}

static int by_rank(const void *left, const void *right, void *order)
{
    const struct rank *a = left, *b = right;
    int sign = ((const struct top_order *)order)->reversed ? -1 : 1;
    int first = a->text ? sign * COMPARE(strcmp(a->text, b->text), 0) : COMPARE(b->key, a->key);

    return first ?: COMPARE(b->entry->memory_bytes, a->entry->memory_bytes)
                        ?: COMPARE(a->entry->id, b->entry->id);
}

static bool matches(const struct host_entry *entry, const char *filter)
{
    const char *const texts[] = {entry->name, entry->command, entry->user, entry->problem,
                                 entry->cgroup ? entry->cgroup->name : NULL};
    int64_t pid;

    if (!filter || !*filter || (parse_integer(filter, 1, INT32_MAX, &pid) && pid == entry->pid))
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        if (texts[i] && strcasestr(texts[i], filter))
            return true;
    }
    return false;
}

/* Hangs the node, and those of its ancestors that are not there yet, below what has been placed.
 * The last node is the root. */
static void place(struct node *nodes, size_t root, size_t index)
{
    size_t top = index;

    if (nodes[index].is_placed)
        return;
    /* The way up is marked first, so that a circle can be cut where it closes. */
    for (nodes[top].is_listed = true; !nodes[nodes[top].parent].is_placed;) {
        if (nodes[nodes[top].parent].is_listed)
            nodes[top].parent = root;
        else
            nodes[top = nodes[top].parent].is_listed = true;
    }
    for (size_t at = index; !nodes[at].is_placed; at = nodes[at].parent) {
        struct node *parent = &nodes[nodes[at].parent];

        nodes[at].is_placed = true;
        *(parent->first_child == NONE ? &parent->first_child : &nodes[parent->last_child].next) =
            at;
        parent->last_child = at;
    }
}

static void list_tree(const struct host_snapshot *snapshot, const struct top_order *order,
                      const struct node *nodes, struct top_rows *rows)
{
    size_t root = snapshot->count;
    uint32_t lines = 0;
    int depth = 0;

    for (size_t at = nodes[root].first_child; at != NONE;) {
        const struct host_entry *entry = &snapshot->entries[at];
        bool has_children = nodes[at].first_child != NONE;
        bool is_folded = has_children && order->folded && table_get(order->folded, entry->id);

        if (depth <= TOP_DRAWN_DEPTH)
            lines = (lines & ((1U << depth) - 1)) | (uint32_t)(nodes[at].next != NONE) << depth;
        vec_push(&rows->list,
                 (struct top_row){entry, depth, lines, nodes[at].matches, has_children, is_folded});
        if (has_children && !is_folded) {
            at = nodes[at].first_child;
            depth++;
            continue;
        }
        for (; depth > 0 && nodes[at].next == NONE; depth--)
            at = nodes[at].parent;
        at = nodes[at].next;
    }
}

void top_arrange(const struct host_snapshot *snapshot, const struct top_order *order,
                 struct top_rows *rows)
{
    size_t root = snapshot->count, count = 0;
    AUTO_FREE struct node *nodes = mem_alloc(root + 1, sizeof(*nodes));
    AUTO_FREE struct rank *ranks = mem_alloc(root, sizeof(*ranks));
    bool of_cgroups = order->kind == HOST_CGROUP;

    nodes[root] = (struct node){root, NONE, NONE, NONE, .is_placed = true};
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct host_entry *entry = &snapshot->entries[i];
        const struct host_entry *parent = of_cgroups ? entry->cgroup : entry->parent;
        bool belongs = entry->kind == order->kind || (of_cgroups && order->as_tree && parent);

        nodes[i] =
            (struct node){order->as_tree && parent ? (size_t)(parent - snapshot->entries) : root,
                          NONE, NONE, NONE, .matches = belongs && matches(entry, order->filter)};
        if (nodes[i].matches)
            ranks[count++] =
                (struct rank){key_of(entry, order), text_of(entry, order->sort), entry};
    }
    qsort_r(ranks, count, sizeof(*ranks), by_rank, (void *)order);
    for (size_t i = 0; i < count; i++)
        place(nodes, root, (size_t)(ranks[i].entry - snapshot->entries));
    rows->list.count = 0;
    list_tree(snapshot, order, nodes, rows);
}
