/* A count of references, as the first field of something that several threads hold. */
#pragma once

#include <stddef.h>

struct shared {
    _Atomic int references;
    void (*destroy)(void *self);
};

#define SHARED(destructor) ((struct shared){1, destructor})

/* Both accept NULL. The count is no part of what is shared, so that may be const. */
static inline void *shared_retain(const void *self)
{
    struct shared *shared = (struct shared *)self;

    if (shared)
        shared->references++;
    return shared;
}

static inline void shared_release(const void *self)
{
    struct shared *shared = (struct shared *)self;

    if (shared && --shared->references == 0)
        shared->destroy(shared);
}
