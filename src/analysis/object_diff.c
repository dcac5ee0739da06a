#include "nmtbpf/analysis/object_diff.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"

enum side {
    BEFORE,
    AFTER,
    SIDES
};

struct pair {
    const char *name;
    bool is_listed[SIDES];
    struct object_amount amounts[SIDES];
    const struct object_types *types[SIDES];
};

/* Two lists that are being matched. */
struct pairing {
    VEC(struct pair) pairs;
    struct table indexes; /* into those, plus 1 */
    bool is_cut[SIDES];
    int64_t least_bytes[SIDES]; /* of any entry that is listed */
};

#define PAIRING_EMPTY ((struct pairing){.least_bytes = {INT64_MAX, INT64_MAX}})

static struct pair *add(struct pairing *pairing, enum side side, const char *name,
                        struct object_amount amount)
{
    uint64_t key = hash_text(0, name);

    if (!table_get(&pairing->indexes, key)) {
        vec_push(&pairing->pairs, (struct pair){.name = name});
        table_put(&pairing->indexes, key, (void *)pairing->pairs.count);
    }

    struct pair *pair = &pairing->pairs.items[(size_t)table_get(&pairing->indexes, key) - 1];

    pair->is_listed[side] = true;
    pair->amounts[side].count = figure_add(pair->amounts[side].count, amount.count);
    pair->amounts[side].bytes = figure_add(pair->amounts[side].bytes, amount.bytes);
    pairing->least_bytes[side] = MIN(pairing->least_bytes[side], MAX(amount.bytes, 0));
    return pair;
}

static struct object_change change_of(const struct pairing *pairing, const struct pair *pair)
{
    const struct object_amount unknown = {FIGURE_UNKNOWN, FIGURE_UNKNOWN};
    struct object_change change = {pair->name, pair->amounts[BEFORE], pair->amounts[AFTER], 0, {0}};

    if (!pair->is_listed[BEFORE] && pairing->is_cut[BEFORE]) {
        change.before = unknown;
        change.change_bytes = MAX(MAX(change.after.bytes, 0) - pairing->least_bytes[BEFORE], 0);
    } else if (!pair->is_listed[AFTER] && pairing->is_cut[AFTER]) {
        change.after = unknown;
        change.change_bytes = MIN(pairing->least_bytes[AFTER] - MAX(change.before.bytes, 0), 0);
    } else {
        change.change_bytes = figure_subtract(change.after.bytes, change.before.bytes);
    }
    return change;
}

static int largest_change_first(const void *left, const void *right)
{
    const struct object_change *a = left, *b = right;

    return COMPARE(figure_magnitude(b->change_bytes), figure_magnitude(a->change_bytes))
               ?: strcmp(a->name, b->name);
}

/* In the order of the pairs. */
static struct object_changes list_changes(struct arena *arena, const struct pairing *pairing)
{
    struct object_changes changes = {
        arena_alloc(arena, pairing->pairs.count, sizeof(*changes.items)), pairing->pairs.count};

    for (size_t i = 0; i < changes.count; i++)
        changes.items[i] = change_of(pairing, &pairing->pairs.items[i]);
    return changes;
}

static struct object_changes finish(struct pairing *pairing, struct object_changes changes)
{
    vec_sort(&changes, largest_change_first);
    vec_free(&pairing->pairs);
    table_release(&pairing->indexes);
    return changes;
}

/* A list that is NULL is not known at all. */
static struct object_changes compare_types(struct arena *arena, const struct object_types *before,
                                           const struct object_types *after)
{
    const struct object_types *const lists[SIDES] = {before, after};
    struct pairing pairing = PAIRING_EMPTY;

    for (enum side side = 0; side < SIDES; side++) {
        pairing.is_cut[side] = !lists[side];
        for (size_t i = 0; lists[side] && i < lists[side]->count; i++) {
            const struct object_type *type = &lists[side]->items[i];

            pairing.is_cut[side] |= type->is_rest;
            if (!type->is_rest)
                add(&pairing, side, type->name, (struct object_amount){type->count, type->bytes});
        }
    }
    return finish(&pairing, list_changes(arena, &pairing));
}

static const struct object_types *types_held(const struct pairing *pairing, const struct pair *pair,
                                             enum side side)
{
    static const struct object_types none = {0};

    return pair->is_listed[side] || pairing->is_cut[side] ? pair->types[side] : &none;
}

static struct object_changes compare_holders(struct object_diff *diff)
{
    const struct object_summary *const summaries[SIDES] = {diff->before, diff->after};
    struct pairing pairing = PAIRING_EMPTY;

    for (enum side side = 0; side < SIDES; side++) {
        for (size_t i = 0; i < summaries[side]->holder_count; i++) {
            const struct object_holder *holder = &summaries[side]->holders[i];
            struct object_amount amount = {holder->count, holder->bytes};

            pairing.is_cut[side] |= holder->is_rest;
            if (!holder->is_rest)
                add(&pairing, side, holder->path, amount)->types[side] = &holder->types;
        }
    }

    struct object_changes changes = list_changes(&diff->arena, &pairing);

    for (size_t i = 0; i < changes.count; i++) {
        const struct pair *pair = &pairing.pairs.items[i];

        changes.items[i].types = compare_types(&diff->arena, types_held(&pairing, pair, BEFORE),
                                               types_held(&pairing, pair, AFTER));
    }
    return finish(&pairing, changes);
}

void object_diff_init(struct object_diff *diff, const struct object_summary *before,
                      const struct object_summary *after)
{
    *diff = (struct object_diff){.before = before, .after = after};
    diff->holders = compare_holders(diff);
    diff->types = compare_types(&diff->arena, &before->types, &after->types);
    if (before->unreachable.count != FIGURE_UNKNOWN && after->unreachable.count != FIGURE_UNKNOWN)
        diff->lost =
            compare_types(&diff->arena, &before->unreachable.types, &after->unreachable.types);
}

void object_diff_release(struct object_diff *diff)
{
    arena_release(&diff->arena);
}
