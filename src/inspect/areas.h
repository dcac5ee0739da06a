/* The memory outside the walked heaps in which a process may keep pointers, and its threads. */
#pragma once

#include "images.h"
#include "nmtbpf/probe/threads.h"

enum area_kind {
    AREA_GLOBALS,
    AREA_STACK,
    AREA_MAPPING,
    AREA_REGISTERS, /* a thread's; it has no addresses */
};

struct area {
    uint64_t start, end;
    uint64_t live_from; /* what lies below is past the end of a running thread's stack */
    enum area_kind kind;
    const struct vma *vma;
    struct image *image;                /* of globals */
    const struct thread_record *thread; /* of registers, or of a stack that has one alone */
};

struct areas {
    struct vma_list vmas;
    thread_records threads; /* by thread pointer; none if they cannot be listed */
    VEC(struct area) all;   /* by address, and then the registers */
    size_t memory_count;
};

/* Reads the mappings. Returns 0 or -errno. */
int areas_read_mappings(struct areas *areas, const struct target *target, struct error *err);
/* Lists the threads, and the areas as they are just now. */
void areas_find(struct areas *areas, const struct images *images,
                const struct thread_lister *lister, const struct heap_set *heaps);
void areas_release(struct areas *areas);

/* Whether a block that is newer than the walk could be there. */
bool areas_leave_room_at(const struct areas *areas, const struct images *images, uint64_t address);
/* The thread whose stack or own variables have the address, or NULL. */
const struct thread_record *areas_thread_at(const struct areas *areas, const struct area *area,
                                            uint64_t address);
