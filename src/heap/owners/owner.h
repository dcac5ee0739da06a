/* What the owners share. A new one is one memory_owner and one line in survey.c. */
#pragma once

#include "../walk.h"

#include "nmtbpf/heap/survey.h"

struct inquiry {
    struct reader reader;
    const struct target *target;
    const struct vma_list *vmas;
    const struct survey_module *module; /* NULL for an owner without `lives_in` */
    int64_t began_ns;
    struct owned_ranges *found;
};

struct memory_owner {
    bool (*lives_in)(const struct survey_module *module); /* NULL: any process may have it */
    void (*find)(struct inquiry *inquiry);
    bool once; /* probes see whatever it maps later, so the first answer lasts */
};

extern const struct memory_owner stack_owner, jemalloc_owner, musl_owner, cpython_owner, v8_owner,
    go_owner;

/* Rounds outwards to pages, and joins neighbours. */
void inquiry_add(struct inquiry *inquiry, struct owned_range range);

/* Whether all of it is private anonymous memory that can be read. */
bool inquiry_is_anonymous(const struct inquiry *inquiry, uint64_t start, uint64_t size);

/* Copies `count` words of such memory. */
bool inquiry_read(struct inquiry *inquiry, uint64_t address, uint64_t *words, size_t count);

/* Calls `size_at` for each multiple of `alignment` in anonymous memory that is in use. It returns
 * the size of what starts there, which is then skipped, or 0. */
range_list inquiry_find_aligned(struct inquiry *inquiry, uint64_t alignment,
                                uint64_t (*size_at)(struct inquiry *inquiry, uint64_t address));

/* A word that is not 0, and where it is. */
struct slot {
    uint64_t address, value;
};

struct slots {
    VEC(struct slot) slots;
};

/* The first `most` of those in [start, end). Pages that are not resident are skipped. */
struct slots inquiry_slots(struct inquiry *inquiry, uint64_t start, uint64_t end, size_t most);

/* The words of the module's variables that point to anonymous memory outside it. A stripped file
 * does not say which variable is the owner's root, so each is tried. */
struct slots inquiry_roots(struct inquiry *inquiry);
