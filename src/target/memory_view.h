/* What the reader knows of an address space at one moment, and its descriptors. These stay with the
 * address space that they were opened on, so they outlast the main thread, but not an exec. Each
 * reading of maps or smaps, by anyone, makes a new view; a view itself never changes. */
#pragma once

#include "nmtbpf/target/target.h"

struct memory_view {
    int mem_fd, pagemap_fd; /* or -errno */
    struct vma_list maps;
    int64_t opened_ns;
    _Atomic int references;
};

/* Why a view will not do. */
enum doubt {
    DOUBT_NONE,
    DOUBT_POSSIBLE,     /* it is old, or has nothing at an address that may well be wild */
    DOUBT_CONTRADICTED, /* by the page tables */
    DOUBT_FLAGS,        /* it is from maps, which does not tell a device from a file */
};

struct view_keeper *view_keeper_create(void);
void view_keeper_destroy(struct view_keeper *keeper);

/* Call it before reading the mappings, so that an exec in between leaves a view that is dead and
 * not one that is wrong. */
struct memory_view *memory_view_open(const struct target *target);
/* Makes it the current one, with a copy of `maps`. */
void memory_view_publish(const struct target *target, struct memory_view *view,
                         const struct vma_list *maps);

/* A view that is at most a second old, if its pace allows that. */
struct memory_view *memory_view_acquire(const struct target *target);
/* Replaces it by a new one. False if the process has gone, or if such doubts have cost too much. */
bool memory_view_renew(const struct target *target, struct memory_view **view, enum doubt doubt);
void memory_view_release(struct memory_view **view);

#define AUTO_VIEW __attribute__((cleanup(memory_view_release)))
