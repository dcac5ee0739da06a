#include "../calls.h"

// clang-format off
static const struct entry_point own[] = {
    FREES("free_size"), FREES("free_aligned"), FREES("free_size_aligned"), FREES("ufree"),
    FREES("free_small"), FREES("free_small_nonnull"), FREES("free_small_local"),
    FREES("free_small_local_nonnull"),
    ALLOCATES("zalloc", 1), ALLOCATES("malloc_small", 1), ALLOCATES("zalloc_small", 1),
    ALLOCATES("malloc_aligned", 1), ALLOCATES("malloc_aligned_at", 1),
    ALLOCATES("zalloc_aligned", 1), ALLOCATES("zalloc_aligned_at", 1),
    ARRAY("mallocn", 1), ARRAY("calloc_aligned", 1), ARRAY("calloc_aligned_at", 1),
    ALLOCATES("umalloc", 1), ALLOCATES("umalloc_small", 1), ALLOCATES("umalloc_aligned", 1),
    ALLOCATES("uzalloc_small", 1), ALLOCATES("uzalloc_aligned", 1), ARRAY("ucalloc", 1),
    {"expand", ALLOC_IN_PLACE, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    {"_expand", ALLOC_IN_PLACE, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    RESIZES("urealloc", 1), RESIZES("rezalloc", 1),
    RESIZES("realloc_aligned", 1), RESIZES("realloc_aligned_at", 1),
    RESIZES("rezalloc_aligned", 1), RESIZES("rezalloc_aligned_at", 1),
    RESIZES_ARRAY("reallocn", 1), RESIZES_ARRAY("recalloc", 1),
    RESIZES_ARRAY("recalloc_aligned", 1), RESIZES_ARRAY("recalloc_aligned_at", 1),
    RESIZES_ARRAY("aligned_recalloc", 1), RESIZES_ARRAY("aligned_offset_recalloc", 1),
    {"strdup", ALLOC_STRING, {[ALLOC_OLD] = 1}},
    {"mbsdup", ALLOC_STRING, {[ALLOC_OLD] = 1}},
    {"strndup", ALLOC_STRING, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    OPERATOR("new"), OPERATOR("new_nothrow"), OPERATOR("new_aligned"),
    OPERATOR("new_aligned_nothrow"),
    {"new_n", ALLOC_OPERATOR, {[ALLOC_COUNT] = 1, [ALLOC_SIZE] = 2}},
    RESIZES("new_realloc", 1), RESIZES_ARRAY("new_reallocn", 1),

    ALLOCATES("heap_malloc", 2), ALLOCATES("heap_malloc_small", 2), ALLOCATES("heap_zalloc", 2),
    ALLOCATES("heap_zalloc_small", 2),
    ALLOCATES("heap_malloc_aligned", 2), ALLOCATES("heap_malloc_aligned_at", 2),
    ALLOCATES("heap_zalloc_aligned", 2), ALLOCATES("heap_zalloc_aligned_at", 2),
    ARRAY("heap_mallocn", 2), ARRAY("heap_calloc", 2),
    ARRAY("heap_calloc_aligned", 2), ARRAY("heap_calloc_aligned_at", 2),
    RESIZES("heap_realloc", 2), RESIZES("heap_rezalloc", 2),
    RESIZES("heap_realloc_aligned", 2), RESIZES("heap_realloc_aligned_at", 2),
    RESIZES("heap_rezalloc_aligned", 2), RESIZES("heap_rezalloc_aligned_at", 2),
    RESIZES_ARRAY("heap_reallocn", 2), RESIZES_ARRAY("heap_recalloc", 2),
    RESIZES_ARRAY("heap_recalloc_aligned", 2), RESIZES_ARRAY("heap_recalloc_aligned_at", 2),
    {"heap_reallocf", ALLOC_OR_FREE, {[ALLOC_OLD] = 2, [ALLOC_SIZE] = 3}},
    {"heap_strdup", ALLOC_STRING, {[ALLOC_OLD] = 2}},
    {"heap_strndup", ALLOC_STRING, {[ALLOC_OLD] = 2, [ALLOC_SIZE] = 3}},
    {"heap_alloc_new", ALLOC_OPERATOR, {[ALLOC_SIZE] = 2}},
    {"heap_try_new", ALLOC_OPERATOR, {[ALLOC_SIZE] = 2}},
    {"heap_alloc_new_n", ALLOC_OPERATOR, {[ALLOC_COUNT] = 2, [ALLOC_SIZE] = 3}},
    {"heap_destroy", ALLOC_UNTRACKABLE, {0}},
    {"subproc_destroy", ALLOC_UNTRACKABLE, {0}},

    ALLOCATES("theap_malloc", 2), ALLOCATES("theap_malloc_small", 2),
    ALLOCATES("theap_malloc_aligned", 2), ALLOCATES("theap_zalloc", 2),
    ALLOCATES("theap_zalloc_small", 2), ALLOCATES("theap_zalloc_aligned", 2),
    ARRAY("theap_calloc", 2), RESIZES("theap_realloc", 2), RESIZES("theap_rezalloc", 2),
    {"theap_alloc_new", ALLOC_OPERATOR, {[ALLOC_SIZE] = 2}},
    {"theap_alloc_new_nothrow", ALLOC_OPERATOR, {[ALLOC_SIZE] = 2}},
    {"theap_alloc_new_n", ALLOC_OPERATOR, {[ALLOC_COUNT] = 2, [ALLOC_SIZE] = 3}},
    {0},
};
// clang-format on

static const struct allocator_naming namings[] = {
    {"mi_free", "mi_", NULL}, {"*mi_free", "mi_", "mi_malloc_aligned"}, {0}};

const struct allocator mimalloc_allocator = {
    .name = "mimalloc",
    .namings = namings,
    .own = own,
    /* These make and end heaps and profilers; the last passes its call on. */
    .harmless = NAMES("*heap_new*", "*heap_delete_", "_subproc_*", "*profiler*", "_wcsdup_"),
    .library = "libmimalloc",
    .signature = "mimalloc: warning: ",
    .stripped = "a mimalloc without symbols",
    .traits.names[ALLOCATOR_MODULE] = NAMES("libmimalloc*"),
    .traits.names[WRAPPER_FUNCTION] =
        NAMES("mi_heap_*", "mi_malloc*", "mi_new*", "mi_theap_*", "mi_zalloc*"),
};
