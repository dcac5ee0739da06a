/* A runtime has far more variables and members than are worth a name. So the search comes first,
 * and gives a tree; then only the large branches are named; and then the tree is claimed.
 *
 * The search takes sure references alone until every variable has had its turn. What is left after
 * that has no surer owner, so a word that may be stale can no longer take anything from one. */
#include "objects.h"

#include "nmtbpf/base/text.h"

/* Most functions and classes are smaller, with their code and their documentation. */
#define LEAST_NAMED_BYTES (16 << 10)
/* "app.server.cache.entries.by_user" */
#define MAX_MEMBER_DEPTH 4
/* From an object to a member by way of a dictionary and its array, or of a tuple and a cell. */
#define MAX_MEMBER_STEPS 3
/* A key names an entry that has at least this part of all. */
#define LEAST_KEYED_PART 16
/* Sums are in units of this, which holds 64 GB. */
#define SUM_UNIT 16
#define MAX_PATH_BYTES 1024
#define MEMBER_WORK (16 * BLOCK_WORK)

#define NO_PARENT NO_BLOCK

struct variable {
    const struct guided_link *link;
    uint32_t node;
};

/* A node is in it once it is marked. */
struct tree {
    const struct objects *objects;
    struct naming naming;
    VEC(struct variable) variables;
    VEC(uint32_t) edges; /* by which the other nodes were reached, in that order */
    uint32_t *parents, *sums;
    struct table paths; /* by node */
};

static void add_variable(struct tree *tree, const struct guided_link *link)
{
    struct node *nodes = tree->objects->graph->nodes.items;
    uint32_t node = objects_find(tree->objects, link->object);
    uint32_t within = link->within ? objects_find(tree->objects, link->within) : NO_BLOCK;

    if (node == NO_BLOCK || nodes[node].is_marked ||
        (within != NO_BLOCK && nodes[within].is_marked))
        return;
    nodes[node].is_marked = true;
    tree->parents[node] = NO_PARENT;
    vec_push(&tree->variables, (struct variable){link, node});
}

/* What the runtime's objects and their own blocks point to, or else what native code owns. */
static bool is_likely(const struct graph *graph, uint32_t source, const struct edge *edge)
{
    return edge->rank == graph->nodes.items[edge->target].best_rank ||
           (edge->kind == EDGE_START && graph_guided(graph, source) &&
            graph_shape(graph, edge->target) == SHAPE_OBJECT);
}

static void look_into(struct tree *tree, uint32_t node, bool only_sure)
{
    struct graph *graph = tree->objects->graph;

    for_each_edge (edge, graph, node) {
        if ((edge->kind != EDGE_LINK && (only_sure || edge->kind >= EDGE_STALE)) ||
            graph->nodes.items[edge->target].is_marked ||
            (edge->kind != EDGE_LINK && !is_likely(graph, node, edge)))
            continue;
        graph->nodes.items[edge->target].is_marked = true;
        tree->parents[edge->target] = node;
        vec_push(&tree->edges, edge - graph->edges.items);
    }
    effort_spend(tree->objects->effort, BLOCK_WORK + graph_edge_count(graph, node) * WORD_BYTES);
}

static uint32_t reached(const struct tree *tree, size_t place)
{
    return tree->objects->graph->edges.items[tree->edges.items[place]].target;
}

static void search_from(struct tree *tree, size_t place, bool only_sure)
{
    for (; place < tree->edges.count && !tree->objects->effort->failure; place++)
        look_into(tree, reached(tree, place), only_sure);
}

/* From those of the variables, from the `first` on, that have this turn. */
static void search_surely(struct tree *tree, size_t first, unsigned turn)
{
    size_t place = tree->edges.count;

    for (size_t i = first; i < tree->variables.count; i++) {
        if (tree->variables.items[i].link->turn == turn)
            look_into(tree, tree->variables.items[i].node, true);
    }
    search_from(tree, place, true);
}

static void take_turn(struct tree *tree, const guided_links *links, unsigned turn)
{
    size_t first = 0;

    vec_for_each (link, links) {
        if (link->turn != turn || link->is_reserved)
            continue;
        if (!link->is_joined) {
            search_surely(tree, first, turn);
            first = tree->variables.count;
        }
        add_variable(tree, link);
    }
    search_surely(tree, first, turn);
}

static void grow(struct tree *tree, const guided_links *links)
{
    vec_for_each (link, links) {
        if (link->is_reserved)
            add_variable(tree, link);
    }
    for (unsigned turn = 0; turn < GUIDED_TURNS; turn++)
        take_turn(tree, links, turn);
    vec_for_each (variable, &tree->variables)
        look_into(tree, variable->node, false);
    search_from(tree, 0, false);
}

static void add_to_sum(struct tree *tree, uint32_t node, uint64_t units)
{
    tree->sums[node] = MIN(tree->sums[node] + units, UINT32_MAX);
}

static void sum_up(struct tree *tree)
{
    const struct graph *graph = tree->objects->graph;

    for (size_t place = tree->edges.count; place-- > 0;) {
        uint32_t node = reached(tree, place);

        add_to_sum(tree, node, graph_bytes(graph, node) / SUM_UNIT);
        add_to_sum(tree, tree->parents[node], tree->sums[node]);
    }
    vec_for_each (variable, &tree->variables)
        add_to_sum(tree, variable->node, graph_bytes(graph, variable->node) / SUM_UNIT);
}

static bool is_large(const struct tree *tree, uint32_t node)
{
    return tree->sums[node] >= LEAST_NAMED_BYTES / SUM_UNIT;
}

static bool is_just_below(const struct tree *tree, uint32_t node, uint32_t owner)
{
    for (int step = 0; step < MAX_MEMBER_STEPS && node != NO_PARENT; step++) {
        if ((node = tree->parents[node]) == owner)
            return true;
    }
    return false;
}

/* NULL if the guide cannot read the name. */
static const char *path_of(const struct tree *tree, const char *start,
                           const struct guided_link *link)
{
    const char *name = tree->objects->guide->name(tree->objects->self, link);
    char path[MAX_PATH_BYTES];

    if (!name || !effort_spend(tree->objects->effort, MEMBER_WORK))
        return NULL;
    snprintf(path, sizeof(path), "%s%s", start, name);
    return pool_intern(tree->naming.paths, text_clean(path));
}

static guided_links members_of(const struct tree *tree, uint32_t node, bool with_data)
{
    const struct objects *objects = tree->objects;
    guided_links members = {0};

    objects->guide->list_members(objects->self, objects_address(objects, node), with_data,
                                 &members);
    effort_spend(objects->effort, (members.count + 1) * MEMBER_WORK);
    return members;
}

/* A member of the owner's own type is the next link of a list or a tree. */
static bool deserves_name(const struct tree *tree, uint32_t owner, uint32_t node, bool is_data)
{
    const struct node *nodes = tree->objects->graph->nodes.items;

    return node != NO_BLOCK && nodes[node].is_marked && is_large(tree, node) &&
           is_just_below(tree, node, owner) && !table_get(&tree->paths, node) &&
           (is_data ? tree->sums[node] >= tree->sums[owner] / LEAST_KEYED_PART
                    : nodes[node].type != nodes[owner].type);
}

static void give_name(struct tree *tree, uint32_t node, const char *path, int depth)
{
    table_put(&tree->paths, node, (void *)path);
    if (depth == MAX_MEMBER_DEPTH || !is_large(tree, node) || tree->objects->effort->failure)
        return;

    guided_links members = members_of(tree, node, tree->naming.with_data);

    vec_for_each (member, &members) {
        uint32_t below = objects_find(tree->objects, member->object);
        const char *longer =
            deserves_name(tree, node, below, member->is_data) ? path_of(tree, path, member) : NULL;

        if (longer)
            give_name(tree, below, longer, depth + 1);
    }
    vec_free(&members);
}

static struct holder_name holder_named(const char *path)
{
    return (struct holder_name){path, .kind = HOLDER_MANAGED};
}

/* The small ones of a scope are many, and how each leads to its blocks says little. Such nodes lose
 * their mark. */
static void claim_variable(struct tree *tree, const struct variable *variable)
{
    const struct guided_link *link = variable->link;
    const char *path =
        !link->scope || is_large(tree, variable->node) ? path_of(tree, "", link) : NULL;
    char scope[MAX_PATH_BYTES];

    if (path) {
        give_name(tree, variable->node, path, 0);
    } else {
        snprintf(scope, sizeof(scope), "%s", link->scope ?: "unnamed variables");
        path = pool_intern(tree->naming.paths, text_clean(scope));
        tree->objects->graph->nodes.items[variable->node].is_marked = false;
    }
    claim_alone(tree->naming.claimer, holder_named(path), variable->node);
}

/* The member of the nearest object above that leads to the node, or NULL. */
static const char *label_of(const struct tree *tree, uint32_t node)
{
    const struct graph *graph = tree->objects->graph;
    uint32_t owner = tree->parents[node];
    const char *label = NULL;

    if (graph_shape(graph, owner) == SHAPE_ANNEX)
        owner = tree->parents[owner];
    if (graph_shape(graph, node) != SHAPE_OBJECT || graph_shape(graph, owner) != SHAPE_OBJECT ||
        !graph_guided(graph, owner)->has_fields)
        return NULL;

    guided_links members = members_of(tree, owner, false);
    uint64_t address = objects_address(tree->objects, node);

    vec_for_each (member, &members)
        label = label ?: member->object == address ? path_of(tree, "", member) : NULL;
    vec_free(&members);
    return label;
}

static void claim_reached(struct tree *tree, size_t place)
{
    struct node *nodes = tree->objects->graph->nodes.items;
    struct claims *claims = tree->naming.claims;
    uint32_t node = reached(tree, place), parent = tree->parents[node];
    const char *path = is_large(tree, node) ? table_get(&tree->paths, node) : NULL;
    size_t groups = claims->groups.count;

    if (path) {
        claim_alone(tree->naming.claimer, holder_named(path), node);
        return;
    }
    nodes[node].is_marked = nodes[parent].is_marked;
    claim_along(tree->naming.claimer, parent, tree->edges.items[place], nodes[node].is_marked);
    if (claims->groups.count > groups && vec_last(&claims->groups)->parent != NO_GROUP)
        vec_last(&claims->groups)->label = label_of(tree, node);
}

void objects_claim_for_variables(const struct objects *objects, struct naming naming)
{
    struct graph *graph = objects->graph;
    AUTO_FREE uint32_t *parents = mem_alloc(graph->nodes.count + 1, sizeof(*parents));
    AUTO_FREE uint32_t *sums = mem_alloc(graph->nodes.count + 1, sizeof(*sums));
    struct tree tree = {objects, naming, .parents = parents, .sums = sums};
    guided_links links = {0};

    objects->guide->list_variables(objects->self, &links);
    effort_spend(objects->effort, links.count * MEMBER_WORK);
    vec_for_each (node, &graph->nodes)
        node->is_marked = false;
    grow(&tree, &links);
    sum_up(&tree);
    vec_for_each (variable, &tree.variables)
        claim_variable(&tree, variable);
    for (size_t place = 0; place < tree.edges.count && effort_spend(objects->effort, BLOCK_WORK);
         place++)
        claim_reached(&tree, place);
    vec_free(&links);
    vec_free(&tree.variables);
    vec_free(&tree.edges);
    table_release(&tree.paths);
}
