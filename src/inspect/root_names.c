#include "root_names.h"

#include "nmtbpf/base/text.h"

#include <inttypes.h>
#include <stdarg.h>

/* Nameless variables that point to so many blocks of a type, with no wider gap, are one array. */
#define LEAST_ARRAY_EDGES 16
#define MAX_ARRAY_GAP 1024
#define MAX_PATH_BYTES 1024

__attribute__((format(printf, 2, 3))) static const char *intern(struct root_names *names,
                                                                const char *format, ...)
{
    char path[MAX_PATH_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(path, sizeof(path), format, args);
    va_end(args);
    return pool_intern(names->paths, text_clean(path));
}

static struct holder_name name_variable(struct root_names *names, struct image *image,
                                        struct data_variable variable, enum holder_kind kind)
{
    struct data_names *data = image_names(names->images, image);
    struct data_member member = data_member_at(data, variable.type, variable.within);

    return (struct holder_name){intern(names, "%s%s", variable.name, member.path),
                                kind,
                                pool_intern(names->paths, image->code.name),
                                {data, member.pointee, member.element}};
}

static bool are_alike(const struct graph *graph, uint32_t lower)
{
    const struct edge *edges = &graph->edges.items[lower];
    const struct root *roots = &graph->roots.items[lower];

    return roots[0].area == roots[1].area && roots[1].address - roots[0].address <= MAX_ARRAY_GAP &&
           (edges[0].kind == EDGE_NONE || edges[1].kind == EDGE_NONE ||
            graph->nodes.items[edges[0].target].type == graph->nodes.items[edges[1].target].type);
}

/* Where the variable starts, as far as that can be told without its symbol. */
static uint64_t guess_start(struct root_names *names, uint32_t root)
{
    const struct graph *graph = names->graph;
    const struct root *roots = graph->roots.items;
    const struct edge *edges = graph->edges.items;
    uint32_t first = root, last = root;

    if (root && edges[root].kind == EDGE_LINK && edges[root - 1].kind == EDGE_LINK &&
        graph_shape(graph, edges[root].target) == SHAPE_HASH_NODE)
        return roots[root - 1].address;
    if (roots[root].address - names->array_start < names->array_end - names->array_start)
        return names->array_start;
    while (first && are_alike(graph, first - 1))
        first--;
    while (last + 1 < graph->roots.count && are_alike(graph, last))
        last++;
    effort_spend(names->images->effort, (uint64_t)(last - first) * WORD_BYTES);
    if (last - first + 1 < LEAST_ARRAY_EDGES)
        return roots[root].address;
    names->array_end = roots[last].address + WORD_BYTES;
    return names->array_start = roots[first].address;
}

static struct holder_name name_global(struct root_names *names, uint32_t root)
{
    const struct root *at = &names->graph->roots.items[root];
    struct image *image = at->area->image;
    struct data_variable variable =
        data_variable_at(image_names(names->images, image), at->address - image->code.bias);

    if (variable.name)
        return name_variable(names, image, variable, HOLDER_GLOBAL);
    return (struct holder_name){intern(names, "%s+%#" PRIx64, image->code.name,
                                       guess_start(names, root) - image->code.bias),
                                HOLDER_GLOBAL,
                                .module = pool_intern(names->paths, image->code.name)};
}

static struct holder_name name_thread(struct root_names *names, const struct thread_record *thread,
                                      uint64_t address)
{
    struct image *program = address ? images_program(names->images) : NULL;
    struct data_variable variable =
        program ? data_thread_variable_at(image_names(names->images, program),
                                          (int64_t)(address - thread->thread_pointer))
                : (struct data_variable){0};

    if (variable.name)
        return name_variable(names, program, variable, HOLDER_THREAD);
    return (struct holder_name){
        intern(names, "thread %u (%.*s)", thread->tid, THREAD_NAME_BYTES, thread->name),
        .kind = HOLDER_THREAD};
}

static struct holder_name name_mapping(struct root_names *names, const struct root *at)
{
    const struct vma *vma = at->area->vma;

    if (at->area->kind == AREA_STACK)
        return (struct holder_name){names->areas->threads.count ? intern(names, "ended threads")
                                                                : intern(names, "threads"),
                                    .kind = HOLDER_THREAD};
    return (struct holder_name){*vma->path ? intern(names, "mapping %s", vma->path)
                                           : intern(names, "mapping at %#" PRIx64, at->area->start),
                                .kind = HOLDER_MAPPING};
}

static struct holder_name name_root(void *context, uint32_t root)
{
    struct root_names *names = context;
    const struct root *at = &names->graph->roots.items[root];

    if (at->area->kind == AREA_REGISTERS)
        return name_thread(names, at->area->thread, 0);
    vec_for_each (guide, &names->images->guides) {
        const char *path =
            guide->ops->holder_at ? guide->ops->holder_at(guide->self, at->address) : NULL;

        if (path)
            return (struct holder_name){intern(names, "%s", path), .kind = HOLDER_MANAGED};
    }
    if (at->area->kind == AREA_GLOBALS)
        return name_global(names, root);

    const struct thread_record *thread = areas_thread_at(names->areas, at->area, at->address);

    return thread ? name_thread(names, thread, at->address) : name_mapping(names, at);
}

struct root_namer root_namer_of(struct root_names *names)
{
    return (struct root_namer){names, name_root};
}
