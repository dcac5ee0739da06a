#include "memory.h"

#include <sys/mman.h>

#define NO_FLAG UINT64_MAX
#define MAX_THREADS (1 << 18)
#define MAX_STACK_BYTES (1ULL << 30)
#define ARCHIVE_ALIGNMENT (16 << 20)

static const struct {
    const char *flag, *type;
    enum collector collector;
} collectors[] = {
    {"UseG1GC", "G1CollectedHeap", COLLECTOR_G1},
    {"UseParallelGC", "ParallelScavengeHeap", COLLECTOR_PARALLEL},
    {"UseSerialGC", "SerialHeap", COLLECTOR_SERIAL},
    {"UseConcMarkSweepGC", "CMSCollector", COLLECTOR_CMS},
    {"UseZGC", "ZCollectedHeap", COLLECTOR_Z},
};

/* ZGC's page allocator comes first in its object, and has a map whose entries are of another size.
 * While there were two ZGCs, the older one's names began with an X. */
static void skip_z_allocator(const struct vm_structs *structs, bool new_names,
                             struct memory_layout *l)
{
    const char *collector = new_names ? "ZCollectedHeap" : "XCollectedHeap";

    l->collector_size = vm_structs_size(structs, collector);
    l->collector_skip =
        vm_structs_field(structs, collector, "_heap").offset +
        (vm_structs_field(structs, new_names ? "ZHeap" : "XHeap", "_page_table").offset
             ?: vm_structs_field(structs, "ZHeap", "_pagetable").offset);
}

static void read_flags(struct remote *remote, const struct vm_structs *structs,
                       struct memory_layout *l)
{
    for (size_t i = 0; i < ARRAY_SIZE(collectors) && l->collector == COLLECTOR_OTHER; i++) {
        if (vm_flag(remote, structs, collectors[i].flag, 1, false)) {
            l->collector = collectors[i].collector;
            l->collector_size = vm_structs_size(structs, collectors[i].type);
        }
    }
    if (l->collector == COLLECTOR_G1)
        l->g1_mark_stack_limit =
            vm_flag(remote, structs, "MarkStackSizeMax", sizeof(uint64_t), 0) * sizeof(uint64_t);
    if (l->collector != COLLECTOR_Z)
        return;

    bool new_names = vm_flag(remote, structs, "ZGenerational", 1, true);
    bool has_young_collections = vm_flag(remote, structs, "ZYoungGCThreads", 1, NO_FLAG) != NO_FLAG;

    l->z_mark_stack_limit = vm_flag(remote, structs, "ZMarkStackSpaceLimit", sizeof(uint64_t), 0);
    l->heap_has_views = !new_names || !has_young_collections;
    skip_z_allocator(structs, new_names, l);
}

static struct vm_field old_generation(const struct vm_structs *structs, enum collector collector)
{
    struct vm_field both = vm_structs_field(structs, "GenCollectedHeap", "_gens");

    if (collector == COLLECTOR_PARALLEL)
        return vm_structs_field(structs, "ParallelScavengeHeap", "_old_gen");
    if (both.size)
        return (struct vm_field){.offset = both.offset + sizeof(uint64_t),
                                 .size = sizeof(uint64_t)};
    return vm_structs_either(structs, "GenCollectedHeap", "SerialHeap", "_old_gen");
}

void hotspot_read_memory_layout(struct remote *remote, const struct vm_structs *structs,
                                struct memory_layout *l)
{
    *l = (struct memory_layout){
        .heap = vm_structs_field(structs, "Universe", "_collectedHeap"),
        .heap_reserved = vm_structs_field(structs, "CollectedHeap", "_reserved"),
        .region_start = vm_structs_field(structs, "MemRegion", "_start"),
        .region_words = vm_structs_field(structs, "MemRegion", "_word_size"),
        .cms_collector = vm_structs_field(structs, "ConcurrentMarkSweepThread", "_collector"),
        .barriers = vm_structs_either(structs, "BarrierSet", "CollectedHeap", "_barrier_set"),
        .card_table = vm_structs_field(structs, "CardTableBarrierSet", "_card_table"),
        .cards = vm_structs_either(structs, "CardTable", "CardTableModRefBS", "_byte_map"),
        .cards_size =
            vm_structs_either(structs, "CardTable", "CardTableModRefBS", "_byte_map_size"),
        .archive_start = vm_structs_field(structs, "MetaspaceObj", "_shared_metaspace_base"),
        .archive_end = vm_structs_field(structs, "MetaspaceObj", "_shared_metaspace_top"),
        .thread_list = vm_structs_field(structs, "ThreadsSMRSupport", "_java_thread_list"),
        .thread_count = vm_structs_field(structs, "ThreadsList", "_length"),
        .threads = vm_structs_field(structs, "ThreadsList", "_threads"),
        .first_thread = vm_structs_field(structs, "Threads", "_thread_list"),
        .next_thread = vm_structs_field(structs, "JavaThread", "_next"),
        .stack_end = vm_structs_either(structs, "JavaThread", "Thread", "_stack_base"),
        .stack_size = vm_structs_either(structs, "JavaThread", "Thread", "_stack_size"),
    };
    if (!l->archive_start.size) {
        l->archive_start = vm_structs_field(structs, "MetaspaceObj", "_aot_metaspace_base");
        l->archive_end = vm_structs_field(structs, "MetaspaceObj", "_aot_metaspace_top");
    }
    read_flags(remote, structs, l);
    /* Java 8 sets no flag for the collector that it falls back on. */
    if (l->collector == COLLECTOR_OTHER &&
        vm_structs_field(structs, "GenCollectedHeap", "_gens").size &&
        vm_get(remote, 0, vm_structs_field(structs, "GenCollectedHeap", "_gch")))
        l->collector = COLLECTOR_SERIAL;
    l->old_generation = old_generation(structs, l->collector);
}

static struct elf_range reserved_heap(const struct hotspot_memory *vm)
{
    const struct memory_layout *l = &vm->layout;
    struct remote *remote = vm->host->remote;
    uint64_t region = vm_get(remote, 0, l->heap) + l->heap_reserved.offset;

    if (l->collector == COLLECTOR_Z || !l->heap_reserved.size)
        return (struct elf_range){0};
    return (struct elf_range){vm_get(remote, region, l->region_start),
                              vm_get(remote, region, l->region_words) * sizeof(uint64_t)};
}

/* ZGC maps parts of one file into a reservation far from all other memory. Before it had
 * generations, it did so three times over. */
static void add_z_heap(const struct vma_list *vmas, struct claim_list *out)
{
    const struct vma *all = vmas->vmas.items;

    for (size_t first = 0, end; first < vmas->vmas.count; first = MAX(end, first + 1)) {
        bool backed = false;

        for (end = first; end < vmas->vmas.count; end++) {
            bool backing = all[end].shared && starts_with(all[end].path, "/memfd:java_heap");

            if ((end > first && all[end].start != all[end - 1].end) ||
                !(backing || (vma_is_plain(&all[end]) && all[end].prot == PROT_NONE)))
                break;
            backed |= backing;
        }
        if (backed)
            adapter_claim_reservation(out, CATEGORY_JAVA_HEAP, all[first].start, all[end - 1].end);
    }
}

static void add_collector_tables(const struct hotspot_memory *vm, struct claim_list *out)
{
    const struct memory_layout *l = &vm->layout;
    struct remote *remote = vm->host->remote;

    /* G1's cards are in one of its spaces, and the others' barriers have no card table. */
    if (l->collector == COLLECTOR_PARALLEL || l->collector == COLLECTOR_SERIAL ||
        l->collector == COLLECTOR_CMS) {
        uint64_t barriers = vm_get(remote, vm_get(remote, 0, l->heap), l->barriers);
        uint64_t table = l->card_table.size ? vm_get(remote, barriers, l->card_table) : barriers;
        uint64_t cards = vm_get(remote, table, l->cards);

        adapter_claim_reservation(out, CATEGORY_GC, cards,
                                  cards + vm_get(remote, table, l->cards_size));
    }
    vec_for_each (record, &vm->spaces.tables) {
        uint64_t words[RECORD_WORDS];

        if (remote_read(remote, record->address, words, sizeof(words)))
            record->shape->decode(vm, words, out);
    }
}

/* The archive is reserved together with the class space, with padding up to where that starts. */
static void add_archive(const struct hotspot_memory *vm, struct claim_list *out)
{
    uint64_t start = vm_get(vm->host->remote, 0, vm->layout.archive_start);
    uint64_t end = vm_get(vm->host->remote, 0, vm->layout.archive_end);

    vec_for_each (region, &out->claims) {
        if (strcmp(region->category, CATEGORY_CLASS) == 0 &&
            region->start - end < ARCHIVE_ALIGNMENT)
            end = region->start;
    }
    adapter_claim_reservation(out, CATEGORY_SHARED_CLASS_SPACE, start, end);
}

/* Up to Java 11 no table says where the archive is, and all of it is mapped from its file. */
static void add_archive_files(const struct vma_list *vmas, struct claim_list *out)
{
    vec_for_each (vma, &vmas->vmas) {
        if (vma->inode && strcmp(strrchr(vma->path, '.') ?: "", ".jsa") == 0)
            adapter_claim_reservation(out, CATEGORY_SHARED_CLASS_SPACE, vma->start, vma->end);
    }
}

static void add_stack(const struct hotspot_memory *vm, uint64_t thread, struct claim_list *out)
{
    uint64_t end = vm_get(vm->host->remote, thread, vm->layout.stack_end);
    uint64_t size = vm_get(vm->host->remote, thread, vm->layout.stack_size);

    if (size && size <= MAX_STACK_BYTES && size < end && (end | size) % page_size() == 0)
        vec_push(&out->claims,
                 (struct claim){end - size, end, CATEGORY_THREAD, .reach = CLAIM_ANY_KIND});
}

/* Returns a hash of the threads' addresses. `out` may be NULL. */
static uint64_t follow_threads(const struct hotspot_memory *vm, struct claim_list *out)
{
    uint64_t thread = vm_get(vm->host->remote, 0, vm->layout.first_thread), hash = 0;

    for (size_t i = 0; thread && i < MAX_THREADS; i++) {
        if (out)
            add_stack(vm, thread, out);
        hash = hash_bytes(hash, &thread, sizeof(thread));
        thread = vm_get(vm->host->remote, thread, vm->layout.next_thread);
    }
    return hash;
}

/* The JVM replaces its list whenever a thread comes or goes, and may then free the old one. */
static void add_stacks(const struct hotspot_memory *vm, struct claim_list *out)
{
    const struct memory_layout *l = &vm->layout;
    struct remote *remote = vm->host->remote;
    uint64_t list = vm_get(remote, 0, l->thread_list), threads = vm_get(remote, list, l->threads);
    uint64_t count = vm_get(remote, list, l->thread_count);
    size_t before = out->claims.count;
    uint64_t linked = follow_threads(vm, out);

    for (uint64_t i = 0; i < count && count <= MAX_THREADS; i++)
        add_stack(vm, remote_u64(remote, threads + i * sizeof(uint64_t)), out);
    remote_forget(remote);
    if (vm_get(remote, 0, l->thread_list) != list || follow_threads(vm, NULL) != linked)
        out->claims.count = before;
}

void hotspot_add_regions(struct hotspot_memory *vm, const struct vma_list *vmas,
                         struct claim_list *out)
{
    struct elf_range heap = reserved_heap(vm);

    if (!vm->spaces.searched)
        hotspot_search(vm, heap);
    add_collector_tables(vm, out);
    add_stacks(vm, out);
    hotspot_add_metaspace(vm, out);
    if (vm->layout.archive_start.size)
        add_archive(vm, out);
    else
        add_archive_files(vmas, out);
    if (vm->layout.collector == COLLECTOR_Z)
        add_z_heap(vmas, out);
    else
        adapter_claim_reservation(out, CATEGORY_JAVA_HEAP, heap.vaddr, heap.vaddr + heap.size);
}
