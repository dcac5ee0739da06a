#include "type_lists.h"

#define MAX_TYPES 1000
#define PREVIEWED_TYPES 20
#define PREVIEW_BYTES 48

static const char *const hints[HINTS] = {
    [HINT_TEXT] = "text", [HINT_ZEROS] = "zeros", [HINT_POINTERS] = "pointers"};

void tally_add(struct tally *tally, const struct tally *more)
{
    if (more->maker_id && (!tally->maker_id || more->bytes > tally->bytes))
        tally->maker_id = more->maker_id;
    tally->count += more->count;
    tally->bytes += more->bytes;
    tally->new_bytes += more->new_bytes;
    for (size_t hint = 0; hint < HINTS; hint++)
        tally->hint_bytes[hint] += more->hint_bytes[hint];
    for (size_t i = 0; i < more->sample_count && tally->sample_count < MAX_SAMPLES; i++)
        tally->samples[tally->sample_count++] = more->samples[i];
}

static uint64_t vote_key(const struct tally *tally, uint64_t site_id)
{
    return hash_bytes((uintptr_t)tally, &site_id, sizeof(site_id));
}

void vote_for_maker(struct table *votes, struct tally *tally, uint64_t site_id)
{
    uintptr_t count = (uintptr_t)table_get(votes, vote_key(tally, site_id)) + 1;

    table_put(votes, vote_key(tally, site_id), (void *)count);
    if (count > (uintptr_t)table_get(votes, vote_key(tally, tally->maker_id)))
        tally->maker_id = site_id;
}

int64_t list_maker_old_bytes(const struct list_maker *maker, const struct tally *tally)
{
    return maker->knows_ages ? tally->bytes - tally->new_bytes : FIGURE_UNKNOWN;
}

static const char *hint_of(const struct entry *entry)
{
    for (size_t hint = 0; entry->type->shape == SHAPE_UNTYPED && hint < HINTS; hint++) {
        if (entry->tally.hint_bytes[hint] > entry->tally.bytes / 3 * 2)
            return hints[hint];
    }
    return NULL;
}

static void add_previews(const struct list_maker *maker, const struct tally *tally,
                         struct object_type *type)
{
    const char **previews = arena_alloc(maker->arena, MAX_SAMPLES, sizeof(*previews));

    for (size_t i = 0; i < tally->sample_count; i++) {
        struct used_block block = block_index_get(maker->graph->early, tally->samples[i]);
        size_t size = MIN(block.usable, PREVIEW_BYTES);
        char *text = arena_alloc(maker->arena, size + 1, 1);

        if (!target_read(maker->previewed, block.address, text, size))
            continue;
        while (size--)
            text[size] = text[size] >= ' ' && text[size] <= '~' ? text[size] : '.';
        previews[type->preview_count++] = text;
    }
    type->previews = previews;
}

static struct object_type type_of_tally(const struct list_maker *maker, const char *name,
                                        const struct tally *tally)
{
    return (struct object_type){.name = name,
                                .count = tally->count,
                                .bytes = tally->bytes,
                                .before_attach_bytes = list_maker_old_bytes(maker, tally),
                                .maker = FIGURE_UNKNOWN};
}

static int largest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return COMPARE(b->tally.bytes, a->tally.bytes) ?: strcmp(a->type->name, b->type->name);
}

struct object_types list_entries(const struct list_maker *maker, struct entry *entries,
                                 size_t count, size_t most)
{
    size_t shown = MIN(count, most);
    struct object_type *items = arena_alloc(maker->arena, shown + 1, sizeof(*items));
    struct tally rest = {0};

    if (count)
        qsort(entries, count, sizeof(*entries), largest_first);
    for (size_t i = 0; i < shown; i++) {
        items[i] = type_of_tally(maker, arena_strdup(maker->arena, entries[i].type->name),
                                 &entries[i].tally);
        items[i].hint =
            entries[i].type->shape == SHAPE_OBJECT ? maker->object_hint : hint_of(&entries[i]);
        items[i].maker_id = entries[i].tally.maker_id;
        if (maker->previewed && i < PREVIEWED_TYPES)
            add_previews(maker, &entries[i].tally, &items[i]);
    }
    for (size_t i = shown; i < count; i++)
        tally_add(&rest, &entries[i].tally);
    items[shown] = type_of_tally(maker, "other types", &rest);
    items[shown].is_rest = true;
    return (struct object_types){items, shown + (count > shown)};
}

struct object_types list_types(const struct list_maker *maker, const struct tally *tallies)
{
    const struct types *types = maker->graph->types;
    struct table by_name = {0};
    entry_list entries = {0};

    vec_reserve(&entries, types->all.count);
    vec_for_each (type, &types->all) {
        const struct tally *tally = &tallies[type - types->all.items];
        struct entry *entry = table_get(&by_name, (uintptr_t)type->name);

        if (!tally->bytes)
            continue;
        if (!entry) {
            vec_push(&entries, (struct entry){.type = type});
            table_put(&by_name, (uintptr_t)type->name, entry = vec_last(&entries));
        }
        tally_add(&entry->tally, tally);
    }

    struct object_types list = list_entries(maker, entries.items, entries.count, MAX_TYPES);

    table_release(&by_name);
    vec_free(&entries);
    return list;
}
