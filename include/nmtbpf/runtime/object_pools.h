/* An interpreter that takes its small objects from pools of its own. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/target/remote.h"

#define OBJECT_TYPE_BYTES 48

struct pooled_object {
    uint64_t print; /* a hash of what does not change merely by being used */
    /* Empty if it is no object, or if the interpreter keeps dead ones of its type for the next who
     * needs one. Then whoever made the block need not be who has it. */
    char type[OBJECT_TYPE_BYTES];
};

struct object_pool_ops {
    const char *runtime;
    /* The variable of the environment that makes it use malloc instead, and its value. */
    const char *variable, *for_malloc;
    /* State for the others; or NULL if the file holds no such interpreter. */
    void *(*open)(struct elf_file *file, uint64_t bias);
    void (*close)(void *self);
    /* The print is 0 for a block that cannot be read. */
    struct pooled_object (*describe)(void *self, struct remote *remote, uint64_t block,
                                     size_t bytes);
};

/* Both go by nmtbpf's own environment, which a launched command inherits. */
void object_pools_turn_off(void);
/* `runtime` is as a report names it, or NULL. */
bool object_pools_are_off(const char *runtime);

/* Ends with NULL. */
extern const struct object_pool_ops *const object_pool_registry[];
