/* The one list of the kinds of heaps. */
#include "walk.h"

/* No later search looks in the arenas that a walker has found, where it would spend time and might
 * take data for a header. The first allocator is taken for a malloc that has not been identified.
 */
// clang-format off
#define WALKERS(each) \
    each(pymalloc_walker) \
    each(glibc_walker) \
    each(jemalloc_walker) \
    each(mimalloc_walker) \
    each(tcmalloc_walker) \
    each(boost_walker)
// clang-format on

#define DECLARE(walker) extern const struct heap_walker walker;
#define ADDRESS_OF(walker) &(walker),

WALKERS(DECLARE)

const struct heap_walker *const heap_walkers[] = {WALKERS(ADDRESS_OF) NULL};

const struct heap_kind *heap_kind_named(const char *name)
{
    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++) {
        if (strcmp((*walker)->kind.name, name) == 0)
            return &(*walker)->kind;
    }
    return strcmp(tracked_heap_kind.name, name) == 0 ? &tracked_heap_kind : NULL;
}

const struct heap_kind *heap_kind_of_allocator(const char *allocator)
{
    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++) {
        const struct heap_kind *kind = &(*walker)->kind;

        if (kind->allocator && (!allocator || strcmp(kind->allocator, allocator) == 0))
            return kind;
    }
    return &tracked_heap_kind;
}

char *heap_list_sought(bool in_file, const char *separator)
{
    char *list = mem_strdup("");

    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++) {
        const char *sought = in_file ? (*walker)->in_file : (*walker)->in_process;
        AUTO_FREE char *before = list;

        list = mem_printf("%s%s%s", before, sought && *before ? separator : "", sought ?: "");
    }
    return list;
}
