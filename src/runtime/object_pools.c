#include "nmtbpf/runtime/object_pools.h"

#include "nmtbpf/base/util.h"

extern const struct object_pool_ops cpython_pools;

const struct object_pool_ops *const object_pool_registry[] = {&cpython_pools, NULL};

void object_pools_turn_off(void)
{
    for (const struct object_pool_ops *const *ops = object_pool_registry; *ops; ops++)
        setenv((*ops)->variable, (*ops)->for_malloc, true);
}

bool object_pools_are_off(const char *runtime)
{
    for (const struct object_pool_ops *const *ops = object_pool_registry; *ops; ops++) {
        if (runtime && strcmp(runtime, (*ops)->runtime) == 0)
            return strcmp(getenv((*ops)->variable) ?: "", (*ops)->for_malloc) == 0;
    }
    return false;
}
