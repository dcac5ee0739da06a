#include "holder_lists.h"

#include "members.h"

#define MAX_HOLDERS 500
#define MAX_TYPES_OF_HOLDER 24
/* "app->server->sessions" */
#define MAX_SPLIT_DEPTH 3
/* The members of less than this are not worth a search of DWARF. */
#define LEAST_SPLIT_BYTES 4096

struct listing {
    const struct list_maker *maker;
    const struct holdings *holdings;
    struct members *members;
    uint32_t *holder_of; /* for each group */
};

struct holder_sum {
    const struct holder_name *name;
    struct tally tally;
    entry_list entries;
};

static const struct block_type *type_of(const struct listing *listing, const struct group *group)
{
    return &listing->maker->graph->types->all.items[group->type];
}

/* Whether the group is more of the list or the tree that its parent starts. */
static bool continues_parent(const struct listing *listing, uint32_t number)
{
    uint32_t parent = listing->holdings->claims->groups.items[number].parent;
    const struct data_type *type = members_of_group(listing->members, number, 0).type;

    return type && type == members_of_group(listing->members, parent, 0).type;
}

/* Marks the single objects that a global leads to through such alone, but for the first of a list.
 */
static bool *find_single_objects(const struct listing *listing, const int64_t *sums)
{
    const struct claims *claims = listing->holdings->claims;
    bool *singles = mem_alloc(claims->groups.count + 1, sizeof(*singles));

    for (uint32_t i = 0; i < claims->groups.count; i++) {
        const struct group *group = &claims->groups.items[i];
        bool is_below_single = group->parent != NO_GROUP && singles[group->parent];

        singles[i] = (is_below_single || group->parent == NO_GROUP) &&
                     claims->holders.items[group->holder].kind == HOLDER_GLOBAL &&
                     group->depth <= MAX_SPLIT_DEPTH && listing->holdings->tallies[i].count == 1 &&
                     sums[i] >= LEAST_SPLIT_BYTES && !shape_is_part(type_of(listing, group)->shape);
        if (is_below_single && continues_parent(listing, i))
            singles[group->parent] = false;
    }
    for (uint32_t i = 0; i < claims->groups.count; i++)
        singles[i] &=
            claims->groups.items[i].parent == NO_GROUP || singles[claims->groups.items[i].parent];
    return singles;
}

static int64_t *sum_subtrees(const struct holdings *holdings)
{
    const struct claims *claims = holdings->claims;
    int64_t *sums = mem_alloc(claims->groups.count + 1, sizeof(*sums));

    for (size_t i = claims->groups.count; i-- > 0;) {
        sums[i] += holdings->tallies[i].bytes;
        if (claims->groups.items[i].parent != NO_GROUP)
            sums[claims->groups.items[i].parent] += sums[i];
    }
    return sums;
}

/* A program's state often hangs from one pointer, whose name alone would say nothing. */
static void split_by_members(struct listing *listing)
{
    struct claims *claims = listing->holdings->claims;
    AUTO_FREE int64_t *sums = sum_subtrees(listing->holdings);
    AUTO_FREE bool *singles = find_single_objects(listing, sums);
    struct table by_path = {0};

    for (uint32_t i = 0; i < claims->groups.count; i++) {
        uint32_t parent = claims->groups.items[i].parent;
        uint32_t holder =
            parent == NO_GROUP ? claims->groups.items[i].holder : listing->holder_of[parent];
        const char *member = parent != NO_GROUP && singles[parent]
                                 ? members_of_group(listing->members, i, 0).member
                                 : NULL;

        if (member) {
            struct holder_name name = claims->holders.items[holder];
            AUTO_FREE char *path = mem_printf("%s->%s", name.path, member + strspn(member, "[]."));

            name.path = pool_intern(listing->holdings->paths, path);
            if (!table_get(&by_path, (uintptr_t)name.path)) {
                vec_push(&claims->holders, name);
                table_put(&by_path, (uintptr_t)name.path, (void *)claims->holders.count);
            }
            holder = (uintptr_t)table_get(&by_path, (uintptr_t)name.path) - 1;
        }
        listing->holder_of[i] = holder;
    }
    table_release(&by_path);
}

static uint64_t entry_key(const struct listing *listing, uint32_t group)
{
    const struct group *groups = listing->holdings->claims->groups.items;

    return hash_bytes(listing->holder_of[group], &type_of(listing, &groups[group])->name,
                      sizeof(const char *));
}

/* Returns each group's place among its holder's entries. */
static uint32_t *sum_groups(const struct listing *listing, struct holder_sum *sums)
{
    const struct holdings *holdings = listing->holdings;
    uint32_t *places = mem_alloc(holdings->claims->groups.count + 1, sizeof(*places));
    struct table known = {0};

    for (uint32_t group = 0; group < holdings->claims->groups.count; group++) {
        struct holder_sum *sum = &sums[listing->holder_of[group]];
        const struct tally *tally = &holdings->tallies[group];
        uint64_t key = entry_key(listing, group);

        if (!tally->bytes)
            continue;
        if (!table_get(&known, key)) {
            vec_push(&sum->entries,
                     (struct entry){type_of(listing, &holdings->claims->groups.items[group]),
                                    .group = group});
            table_put(&known, key, (void *)sum->entries.count);
        }
        places[group] = (uintptr_t)table_get(&known, key) - 1;

        struct entry *entry = &sum->entries.items[places[group]];

        if (tally->bytes > holdings->tallies[entry->group].bytes)
            entry->group = group;
        tally_add(&entry->tally, tally);
        tally_add(&sum->tally, tally);
    }
    table_release(&known);
    return places;
}

static void elect_makers(const struct listing *listing, struct holder_sum *sums,
                         const uint32_t *places)
{
    const struct holdings *holdings = listing->holdings;
    struct table votes = {0};

    vec_for_each (made, holdings->made) {
        if (listing->maker->graph->nodes.items[made->node].fate != FATE_HELD)
            continue;

        uint32_t group = holdings->claims->group_of[made->node];
        struct entry *entry = &sums[listing->holder_of[group]].entries.items[places[group]];

        vote_for_maker(&votes, &entry->tally, made->site_id);
    }
    table_release(&votes);
}

/* `name` is interned, and its copies are in `copies`. */
static const char *copy_once(struct arena *arena, struct table *copies, const char *name)
{
    if (name && !table_get(copies, (uintptr_t)name))
        table_put(copies, (uintptr_t)name, arena_strdup(arena, name));
    return table_get(copies, (uintptr_t)name);
}

static void list_shares(const struct listing *listing, struct object_summary *objects)
{
    const struct claims *claims = listing->holdings->claims;
    const struct graph *graph = listing->maker->graph;
    struct arena *arena = listing->maker->arena;
    struct table places = {0}, copies = {0};
    VEC(struct site_share) shares = {0};

    vec_for_each (made, listing->holdings->made) {
        const struct node *node = &graph->nodes.items[made->node];

        /* It has been freed or moved meanwhile, so only a stale word can have led to it. */
        if (!node->is_seen)
            continue;

        uint64_t bytes = graph_bytes(graph, made->node);
        const char *type = graph->types->all.items[node->type].name;
        const char *holder =
            node->fate == FATE_HELD
                ? claims->holders.items[listing->holder_of[claims->group_of[made->node]]].path
                : NULL;
        uint64_t words[] = {made->site_id, size_class(bytes), (uintptr_t)holder, (uintptr_t)type};
        uint64_t key = hash_bytes(0, words, sizeof(words));

        if (!table_get(&places, key)) {
            vec_push(&shares, (struct site_share){made->site_id, size_class(bytes),
                                                  copy_once(arena, &copies, holder),
                                                  .type = copy_once(arena, &copies, type)});
            table_put(&places, key, (void *)shares.count);
        }

        struct site_share *share = &shares.items[(uintptr_t)table_get(&places, key) - 1];

        share->count++;
        share->bytes += (int64_t)bytes;
    }
    objects->shares = arena_copy(arena, shares.items, shares.count * sizeof(*shares.items));
    objects->share_count = shares.count;
    vec_free(&shares);
    table_release(&places);
    table_release(&copies);
}

static struct group_names names_of(const struct listing *listing, uint32_t group)
{
    const struct tally *tally = &listing->holdings->tallies[group];

    return members_of_group(listing->members, group,
                            tally->count ? tally->bytes / tally->count : 1);
}

static void add_chain(const struct listing *listing, uint32_t number, struct object_type *type)
{
    const struct group *groups = listing->holdings->claims->groups.items;
    struct arena *arena = listing->maker->arena;
    const char **chain = arena_alloc(arena, MAX_CHAIN + 1, sizeof(*chain));
    size_t first = MAX_CHAIN + 1;
    uint32_t at = number;

    for (uint32_t parent; (parent = groups[at].parent) != NO_GROUP &&
                          listing->holder_of[parent] == listing->holder_of[number];
         at = parent)
        chain[--first] = arena_printf(arena, "%s%s",
                                      names_of(listing, parent).structure
                                          ?: type_of(listing, &groups[parent])->name,
                                      names_of(listing, at).member ?: "");
    if (groups[at].depth > MAX_CHAIN)
        chain[--first] = "...";
    type->chain = chain + first;
    type->chain_length = MAX_CHAIN + 1 - first;
    type->hint = arena_strdup(arena, names_of(listing, number).structure) ?: type->hint;
}

static struct object_holder holder_of_tally(const struct list_maker *maker, const char *path,
                                            const struct tally *tally)
{
    return (struct object_holder){.path = arena_strdup(maker->arena, path),
                                  .kind = HOLDER_GLOBAL,
                                  .count = tally->count,
                                  .bytes = tally->bytes,
                                  .before_attach_bytes = list_maker_old_bytes(maker, tally)};
}

static struct object_holder describe(const struct listing *listing, struct holder_sum *sum)
{
    const struct list_maker *maker = listing->maker;
    struct object_holder holder = holder_of_tally(maker, sum->name->path, &sum->tally);

    holder.kind = sum->name->kind;
    holder.module = arena_strdup(maker->arena, sum->name->module);
    holder.types = list_entries(maker, sum->entries.items, sum->entries.count, MAX_TYPES_OF_HOLDER);
    for (size_t i = 0; i < holder.types.count && !holder.types.items[i].is_rest; i++)
        add_chain(listing, sum->entries.items[i].group,
                  (struct object_type *)&holder.types.items[i]);
    return holder;
}

static int largest_first(const void *left, const void *right)
{
    const struct holder_sum *a = left, *b = right;

    return COMPARE(b->tally.bytes, a->tally.bytes) ?: strcmp(a->name->path, b->name->path);
}

static void list_largest(const struct listing *listing, struct holder_sum *sums, size_t count,
                         struct object_summary *objects)
{
    struct object_holder *holders =
        arena_alloc(listing->maker->arena, MIN(count, MAX_HOLDERS) + 1, sizeof(*holders));
    struct tally rest = {0};

    qsort(sums, count, sizeof(*sums), largest_first);
    for (size_t i = 0; i < count && sums[i].tally.bytes; i++) {
        objects->held_bytes += sums[i].tally.bytes;
        if (i < MAX_HOLDERS)
            holders[objects->holder_count++] = describe(listing, &sums[i]);
        else
            tally_add(&rest, &sums[i].tally);
    }
    if (rest.bytes) {
        holders[objects->holder_count] = holder_of_tally(listing->maker, "other holders", &rest);
        holders[objects->holder_count++].is_rest = true;
    }
    objects->holders = holders;
}

void list_holders(const struct list_maker *maker, const struct holdings *holdings,
                  struct object_summary *objects)
{
    const struct claims *claims = holdings->claims;
    AUTO_FREE uint32_t *holder_of = mem_alloc(claims->groups.count + 1, sizeof(*holder_of));
    struct listing listing = {maker, holdings,
                              members_create(maker->graph, claims, holdings->images), holder_of};

    split_by_members(&listing);

    AUTO_FREE struct holder_sum *sums = mem_alloc(claims->holders.count + 1, sizeof(*sums));
    AUTO_FREE uint32_t *places = sum_groups(&listing, sums);

    for (size_t i = 0; i < claims->holders.count; i++)
        sums[i].name = &claims->holders.items[i];
    elect_makers(&listing, sums, places);
    list_shares(&listing, objects);
    list_largest(&listing, sums, claims->holders.count, objects);
    for (size_t i = 0; i < claims->holders.count; i++)
        vec_free(&sums[i].entries);
    members_destroy(listing.members);
}
