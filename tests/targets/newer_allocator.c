/* A library that passes for a release of an allocator which is newer than nmtbpf. Two of its
 * functions, MARKER and WITNESS, say of which. */
#include <stddef.h>

void *calloc(size_t count, size_t size);

#define JOIN(prefix, name) prefix##name
#define NAMED(prefix, name) JOIN(prefix, name)
// NOLINTBEGIN(bugprone-macro-parentheses): it is a definition
#define FUNCTION(name)                                                                             \
    void *NAMED(PREFIX, name)(size_t size)                                                         \
    {                                                                                              \
        return calloc(size, __LINE__);                                                             \
    }
// NOLINTEND(bugprone-macro-parentheses)

FUNCTION(free)
FUNCTION(malloc)
FUNCTION(MARKER)
FUNCTION(WITNESS)
FUNCTION(malloc_usable_size)
FUNCTION(option_set)
FUNCTION(malloc_near)
FUNCTION(free_later)
