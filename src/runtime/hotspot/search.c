/* Finds the objects that VMStructs leaves out, by following pointers from libjvm's static data and
 * from the collector. Their addresses stay, so this runs once; what they say is read at each scan.
 *
 * A Metaspace list is known by its name or count, and by a total that is the sum of its nodes. A
 * collector's table is known by the shape of its record, close to the collector's own object. */
#include "memory.h"

#include <sys/mman.h>

#define MAX_STATIC_BYTES (16 << 20)
#define MAX_COLLECTOR_BYTES (1 << 20)
#define MAX_OBJECTS 4096
#define MAX_TABLES 64
#define MAX_NODES 65536
/* How much is read of an object whose size is not known. */
#define OBJECT_BYTES 768
#define SPACE_OBJECT_BYTES 64

/* The kernel picks higher addresses than this. Below it, a size could pass for an address. */
#define LOWEST_TABLE (1ULL << 37)

/* In words. A MetaspaceContext starts with the name that its VirtualSpaceList also has. */
enum {
    CONTEXT_LIST = 1,
    LIST_NAME = 1,
    LIST_WORDS = 7,
    OLD_LIST_IS_CLASS = 2,
    OLD_LIST_NODE_COUNT = 5,
    NODE_NEXT = 0,
    NODE_WORDS = 16,
};

/* A VirtualSpaceList, and its nodes. */
struct list_shape {
    size_t first_node;
    const char *metadata_category; /* as NMT has it */
    struct elf_range (*space_of)(const uint64_t *node);
};

static struct elf_range leading_space(const uint64_t *node)
{
    return (struct elf_range){node[1], node[2]};
}

/* Updates have moved the VirtualSpace within the node. */
static struct elf_range inner_space(const uint64_t *node)
{
    for (const uint64_t *at = node + 1; at + 4 <= node + NODE_WORDS; at++) {
        if (at[0] && at[2] == at[0] && at[1] > at[0] && at[3] - at[0] <= at[1] - at[0])
            return (struct elf_range){at[0], at[1] - at[0]};
    }
    return (struct elf_range){0};
}

static const struct list_shape named_list = {2, CATEGORY_METASPACE, leading_space};
/* Before Java 16. */
static const struct list_shape old_list = {0, CATEGORY_CLASS, inner_space};

struct object {
    uint64_t address, size;
    unsigned hops; /* that may still be made from it */
};

struct search {
    struct hotspot_memory *vm;
    struct remote *remote;
    struct vma_list vmas;
    struct elf_range heap;
    struct table seen, table_starts;
    VEC(struct object) queue;
};

/* Only what malloc may have returned. */
static bool may_be_object(const struct search *search, uint64_t address)
{
    const struct vma *vma = address % 16 ? NULL : vma_list_find(&search->vmas, address);

    return vma && !vma->inode && (vma->prot & PROT_WRITE) && !(vma->prot & PROT_EXEC) &&
           address - search->heap.vaddr >= search->heap.size;
}

static bool may_be_table(const struct search *search, const struct claim *region)
{
    if (region->start < LOWEST_TABLE || (region->start < search->heap.vaddr + search->heap.size &&
                                         region->end > search->heap.vaddr))
        return false;
    for (uint64_t at = region->start; at < region->end;) {
        const struct vma *vma = vma_list_find(&search->vmas, at);

        if (!vma || !vma_is_plain(vma) || (vma->prot & PROT_EXEC))
            return false;
        at = vma->end;
    }
    return true;
}

static void try_shape(struct search *search, const struct record_shape *shape, uint64_t address,
                      const uint64_t *words)
{
    struct hotspot_spaces *spaces = &search->vm->spaces;
    struct claim_list found = {0};

    shape->decode(search->vm, words, &found);

    bool valid = found.claims.count && spaces->tables.count < MAX_TABLES &&
                 !table_get(&search->table_starts, found.claims.items[0].start);

    vec_for_each (region, &found.claims)
        valid = valid && may_be_table(search, region);
    if (valid) {
        table_put(&search->table_starts, found.claims.items[0].start, search);
        vec_push(&spaces->tables, (struct table_record){address, shape});
    }
    vec_free(&found.claims);
}

static void enqueue(struct search *search, struct object object)
{
    if (search->queue.count < MAX_OBJECTS && !table_get(&search->seen, object.address) &&
        may_be_object(search, object.address)) {
        table_put(&search->seen, object.address, search);
        vec_push(&search->queue, object);
    }
}

static void search_object(struct search *search, struct object object)
{
    enum collector collector = search->vm->layout.collector;
    uint64_t words[RECORD_WORDS];

    for (uint64_t at = object.address; at < object.address + object.size; at += sizeof(*words)) {
        if (!remote_read(search->remote, at, words, sizeof(words)))
            return;
        for (const struct record_shape *shape = hotspot_record_shapes; shape->decode; shape++) {
            if (shape->collector == COLLECTOR_OTHER || shape->collector == collector)
                try_shape(search, shape, at, words);
        }
        if (object.hops)
            enqueue(search, (struct object){words[0], OBJECT_BYTES, object.hops - 1});
    }
}

/* Each goes only as far as that collector's tables are known to be. */
static void search_collector(struct search *search)
{
    const struct memory_layout *l = &search->vm->layout;
    uint64_t collector = vm_get(search->remote, 0, l->heap);
    uint64_t size = MIN(l->collector_size, MAX_COLLECTOR_BYTES);

    if (l->collector == COLLECTOR_G1)
        enqueue(search, (struct object){collector, size, 1});
    else if (l->collector == COLLECTOR_Z)
        search_object(search, (struct object){collector + l->collector_skip,
                                              size - MIN(size, l->collector_skip), 0});
    else if (l->collector != COLLECTOR_OTHER)
        enqueue(search, (struct object){vm_get(search->remote, collector, l->old_generation),
                                        OBJECT_BYTES, 2});
    if (l->collector == COLLECTOR_CMS)
        search_object(search,
                      (struct object){vm_get(search->remote, 0, l->cms_collector), size, 0});
    for (size_t i = 0; i < search->queue.count; i++)
        search_object(search, search->queue.items[i]);
}

/* Returns how many nodes it has added: none unless they add up to a total that the list holds. */
static size_t add_nodes(struct remote *remote, const struct list_shape *shape, uint64_t list,
                        const char *category, struct claim_list *out)
{
    uint64_t header[LIST_WORDS], node[NODE_WORDS], total = 0;
    size_t before = out->claims.count;

    if (!remote_read(remote, list, header, sizeof(header)))
        return 0;
    node[NODE_NEXT] = header[shape->first_node];
    for (size_t i = 0; i < MAX_NODES && remote_read(remote, node[NODE_NEXT], node, sizeof(node));
         i++) {
        struct elf_range space = shape->space_of(node);

        if (!space.size)
            break;
        adapter_claim_reservation(out, category, space.vaddr, space.vaddr + space.size);
        total += space.size;
    }
    for (size_t i = shape->first_node + 1; !node[NODE_NEXT] && i < LIST_WORDS; i++) {
        if (header[i] * sizeof(uint64_t) == total)
            return out->claims.count - before;
    }
    out->claims.count = before;
    return 0;
}

void hotspot_add_metaspace(const struct hotspot_memory *vm, struct claim_list *out)
{
    const struct list_shape *shape = vm->spaces.list_shape;

    if (!shape)
        return;
    add_nodes(vm->host->remote, shape, vm->spaces.metadata_list, shape->metadata_category, out);
    add_nodes(vm->host->remote, shape, vm->spaces.class_list, CATEGORY_CLASS, out);
}

/* It has no name, but counts its nodes as well. */
static void try_old_list(struct search *search, uint64_t list)
{
    struct hotspot_spaces *spaces = &search->vm->spaces;
    uint64_t count = remote_u64(search->remote, list + OLD_LIST_NODE_COUNT * sizeof(uint64_t));
    uint64_t is_class =
        remote_number(search->remote, list + OLD_LIST_IS_CLASS * sizeof(uint64_t), 1);
    struct claim_list found = {0};

    if (count && count <= MAX_NODES && is_class <= 1 &&
        add_nodes(search->remote, &old_list, list, CATEGORY_CLASS, &found) == count) {
        *(is_class ? &spaces->class_list : &spaces->metadata_list) = list;
        spaces->list_shape = &old_list;
    }
    vec_free(&found.claims);
}

static void try_metaspace_context(struct search *search, uint64_t context)
{
    struct hotspot_spaces *spaces = &search->vm->spaces;
    uint64_t name = remote_u64(search->remote, context);
    uint64_t list = remote_u64(search->remote, context + CONTEXT_LIST * sizeof(uint64_t));
    const struct vma *image = vma_list_find(&search->vmas, name);
    char text[sizeof("non-class-space")];

    if (!image || !image->inode || !may_be_object(search, list) ||
        remote_u64(search->remote, list + LIST_NAME * sizeof(uint64_t)) != name ||
        !remote_string(search->remote, name, text, sizeof(text)))
        return;
    if (strcmp(text, "class-space") == 0)
        spaces->class_list = list;
    else if (strcmp(text, "non-class-space") == 0)
        spaces->metadata_list = list;
    else
        return;
    spaces->list_shape = &named_list;
}

/* The parallel collector keeps its bitmap and its summaries in static objects. */
static void try_static_space(struct search *search, uint64_t object)
{
    uint64_t words[RECORD_WORDS];

    for (uint64_t at = object; at < object + SPACE_OBJECT_BYTES / 2; at += sizeof(*words)) {
        if (remote_read(search->remote, at, words, sizeof(words)) && words[3] == words[1])
            try_shape(search, &hotspot_record_shapes[0], at, words);
    }
}

static void search_statics(struct search *search)
{
    struct elf_range statics = search->vm->statics;
    size_t count = MIN(statics.size, MAX_STATIC_BYTES) / sizeof(uint64_t);
    AUTO_FREE uint64_t *words = mem_alloc(count + 1, sizeof(*words));

    if (!target_read(search->vm->host->target, statics.vaddr, words, count * sizeof(*words)))
        return;
    for (size_t i = 0; i < count; i++) {
        if (!may_be_object(search, words[i]))
            continue;
        try_metaspace_context(search, words[i]);
        if (search->vm->spaces.list_shape != &named_list)
            try_old_list(search, words[i]);
        if (search->vm->layout.collector == COLLECTOR_PARALLEL)
            try_static_space(search, words[i]);
    }
}

void hotspot_search(struct hotspot_memory *vm, struct elf_range heap)
{
    struct search search = {.vm = vm, .remote = vm->host->remote, .heap = heap};

    /* A scan's own list may be from before the JVM was ready. */
    if (target_read_maps(vm->host->target, &search.vmas, NULL) == 0) {
        search_collector(&search);
        search_statics(&search);
        vm->spaces.searched = true;
    }
    vma_list_release(&search.vmas);
    table_release(&search.seen);
    table_release(&search.table_starts);
    vec_free(&search.queue);
}
