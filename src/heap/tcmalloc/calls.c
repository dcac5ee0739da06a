#include "../calls.h"

// clang-format off
static const struct entry_point own[] = {
    FREES("delete"), FREES("delete_sized"), FREES("delete_nothrow"), FREES("delete_aligned"),
    FREES("delete_sized_aligned"), FREES("delete_aligned_nothrow"),
    FREES("deletearray"), FREES("deletearray_sized"), FREES("deletearray_nothrow"),
    FREES("deletearray_aligned"), FREES("deletearray_sized_aligned"),
    FREES("deletearray_aligned_nothrow"),
    ALLOCATES("malloc_skip_new_handler", 1),
    OPERATOR("new"), OPERATOR("new_nothrow"), OPERATOR("new_aligned"),
    OPERATOR("new_aligned_nothrow"), OPERATOR("newarray"), OPERATOR("newarray_nothrow"),
    OPERATOR("newarray_aligned"), OPERATOR("newarray_aligned_nothrow"),
    {0},
};
// clang-format on

static const struct allocator_naming namings[] = {{"tc_malloc", "tc_", NULL}, {0}};

const struct allocator tcmalloc_allocator = {
    .name = "tcmalloc",
    .namings = namings,
    .own = own,
    .library = "libtcmalloc",
    .signature = "tcmalloc: large alloc",
    .stripped = "a tcmalloc without symbols",
    .traits.names[ALLOCATOR_MODULE] = NAMES("libtcmalloc*"),
    .traits.names[WRAPPER_FUNCTION] = NAMES("tc_malloc*", "tc_new*", "tcmalloc::*"),
};
