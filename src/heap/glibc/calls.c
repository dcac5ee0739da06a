#include "../calls.h"

static const struct allocator_naming namings[] = {
    {"gnu_get_libc_version", "", NULL}, {"_int_malloc", "__", NULL}, {0}};

const struct allocator glibc_allocator = {
    .name = "glibc",
    .namings = namings,
    .is_c_library = true,
    .maps_only_heap = true,
    .traits.names[WRAPPER_FUNCTION] = NAMES("alloc_new_heap", "new_heap", "sysmalloc*"),
};
