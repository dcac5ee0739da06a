/* Where HotSpot keeps its heap, classes, stacks and the collector's tables. No symbol is needed
 * beyond the exported VMStructs, so a stripped libjvm gives the same answers. */
#pragma once

#include "structs.h"

/* As NMT names them. */
#define CATEGORY_GC "GC"
#define CATEGORY_METASPACE "Metaspace"
#define CATEGORY_CLASS "Class"
#define CATEGORY_SHARED_CLASS_SPACE "Shared class space"

#define Z_HEAP_VIEWS 3

enum collector {
    COLLECTOR_OTHER,
    COLLECTOR_G1,
    COLLECTOR_PARALLEL,
    COLLECTOR_SERIAL,
    COLLECTOR_CMS,
    COLLECTOR_Z,
};

/* What VMStructs tells. A field that a build lacks reads as 0, and costs only its region. */
struct memory_layout {
    struct vm_field heap, heap_reserved, region_start, region_words, old_generation;
    struct vm_field cms_collector;
    struct vm_field barriers, card_table, cards, cards_size;
    struct vm_field archive_start, archive_end;
    struct vm_field thread_list, thread_count, threads;
    struct vm_field first_thread, next_thread; /* where there is no such array */
    struct vm_field stack_end, stack_size;
    enum collector collector;
    uint64_t collector_size, collector_skip; /* of its C++ object, and of its start not to search */
    uint64_t g1_mark_stack_limit, z_mark_stack_limit; /* in bytes */
    bool heap_has_views;                              /* it is mapped Z_HEAP_VIEWS times over */
};

void hotspot_read_memory_layout(struct remote *remote, const struct vm_structs *structs,
                                struct memory_layout *layout);

struct table_record {
    uint64_t address;
    const struct record_shape *shape;
};

/* What VMStructs leaves out, and a search has found. Zeroed, nothing has been looked for. */
struct hotspot_spaces {
    bool searched;
    uint64_t class_list, metadata_list;
    const struct list_shape *list_shape;
    VEC(struct table_record) tables; /* the collector's */
};

struct hotspot_memory {
    const struct runtime_host *host;
    struct memory_layout layout;
    struct elf_range statics; /* libjvm's .bss, in the process */
    struct hotspot_spaces spaces;
};

void hotspot_add_regions(struct hotspot_memory *vm, const struct vma_list *vmas,
                         struct claim_list *out);

/* search.c */

/* `heap` is the collected heap, which is not searched. */
void hotspot_search(struct hotspot_memory *vm, struct elf_range heap);
void hotspot_add_metaspace(const struct hotspot_memory *vm, struct claim_list *out);

/* tables.c */

#define RECORD_WORDS 6

/* Adds the collector's tables that a record starting with these words describes. */
struct record_shape {
    enum collector collector; /* COLLECTOR_OTHER for any */
    void (*decode)(const struct hotspot_memory *vm, const uint64_t *words, struct claim_list *out);
};

/* Ends with one that has no `decode`. The first is a VirtualSpace. */
extern const struct record_shape hotspot_record_shapes[];
