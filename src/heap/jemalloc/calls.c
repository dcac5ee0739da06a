#include "../calls.h"
#include "jemalloc.h"

// clang-format off
static const struct entry_point own[] = {
    FREES("dallocx"), FREES("sdallocx"), ALLOCATES("mallocx", 1), RESIZES("rallocx", 1),
    {"xallocx", ALLOC_XALLOCX, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    ALLOCATES("__aligned_alloc", 2), /* conda-forge's name for it */
    {0},
};
// clang-format on

/* A linker keeps only the functions that are called, but always the hook for messages. */
static const struct allocator_naming namings[] = {
    {"mallocx", "", NULL},
    {"mallctl", "", NULL},
    {"*mallocx", "", "rallocx"},
    {"*malloc_message", "", "malloc"},
    {"*malloc_message", "", "sdallocx"},
    {0},
};

const struct allocator jemalloc_allocator = {
    .name = "jemalloc",
    .namings = namings,
    .own = own,
    .library = "libjemalloc",
    .signature = JEMALLOC_MESSAGE,
    .stripped = "a jemalloc without symbols",
    .traits.names[ALLOCATOR_MODULE] = NAMES("libjemalloc"),
    .traits.names[WRAPPER_FUNCTION] = NAMES("_rjem_*", "je_*"),
};
