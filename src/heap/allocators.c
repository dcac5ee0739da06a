#include "nmtbpf/heap/allocators.h"

#include "nmtbpf/model/folding.h"

#define SIGNATURE_CHUNK_BYTES (256 * 1024)
#define SIGNATURE_OVERLAP 64
#define MAX_SIGNATURE_SCAN_BYTES (512 << 20)

/* The numbers say which argument, from 1, is each operand. */
struct entry_point {
    const char *name;
    uint8_t op;
    uint8_t arguments[COOKIE_OPERANDS];
};

// clang-format off
#define FREES(name) {name, ALLOC_FREE, {[ALLOC_OLD] = 1}}
#define ALLOCATES(name, size) {name, ALLOC_NEW_BLOCK, {[ALLOC_SIZE] = (size)}}
#define ARRAY(name, count) {name, ALLOC_NEW_BLOCK, {[ALLOC_COUNT] = (count), [ALLOC_SIZE] = (count) + 1}}
#define RESIZES(name, old) {name, ALLOC_NEW_BLOCK, {[ALLOC_OLD] = (old), [ALLOC_SIZE] = (old) + 1}}
#define RESIZES_ARRAY(name, old) {name, ALLOC_NEW_BLOCK, {[ALLOC_OLD] = (old), [ALLOC_COUNT] = (old) + 1, [ALLOC_SIZE] = (old) + 2}}
#define OPERATOR(name) {name, ALLOC_OPERATOR, {[ALLOC_SIZE] = 1}}

/* Frees come first in each table, so that they are live before the allocations are. */

static const struct entry_point standard[] = {
    FREES("free"), FREES("cfree"), FREES("free_sized"), FREES("free_aligned_sized"),
    ALLOCATES("malloc", 1), ALLOCATES("valloc", 1), ALLOCATES("pvalloc", 1),
    ALLOCATES("memalign", 2), ALLOCATES("aligned_alloc", 2), ARRAY("calloc", 1),
    RESIZES("realloc", 1), RESIZES_ARRAY("reallocarray", 1),
    {"reallocf", ALLOC_OR_FREE, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    {"posix_memalign", ALLOC_NEW_BLOCK, {[ALLOC_OUT] = 1, [ALLOC_SIZE] = 3}},
    {0},
};

static const struct entry_point operators[] = {
    FREES("_ZdlPv"), FREES("_ZdlPvm"), FREES("_ZdlPvRKSt9nothrow_t"),
    FREES("_ZdlPvSt11align_val_t"), FREES("_ZdlPvmSt11align_val_t"),
    FREES("_ZdlPvSt11align_val_tRKSt9nothrow_t"),
    FREES("_ZdaPv"), FREES("_ZdaPvm"), FREES("_ZdaPvRKSt9nothrow_t"),
    FREES("_ZdaPvSt11align_val_t"), FREES("_ZdaPvmSt11align_val_t"),
    FREES("_ZdaPvSt11align_val_tRKSt9nothrow_t"),
    OPERATOR("_Znwm"), OPERATOR("_ZnwmRKSt9nothrow_t"), OPERATOR("_ZnwmSt11align_val_t"),
    OPERATOR("_ZnwmSt11align_val_tRKSt9nothrow_t"),
    OPERATOR("_Znam"), OPERATOR("_ZnamRKSt9nothrow_t"), OPERATOR("_ZnamSt11align_val_t"),
    OPERATOR("_ZnamSt11align_val_tRKSt9nothrow_t"),
    {0},
};

static const struct entry_point jemalloc[] = {
    FREES("dallocx"), FREES("sdallocx"), ALLOCATES("mallocx", 1), RESIZES("rallocx", 1),
    {"xallocx", ALLOC_XALLOCX, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    {0},
};

static const struct entry_point mimalloc[] = {
    FREES("free_size"), FREES("free_aligned"), FREES("free_size_aligned"),
    ALLOCATES("zalloc", 1), ALLOCATES("malloc_small", 1), ALLOCATES("zalloc_small", 1),
    ALLOCATES("malloc_aligned", 1), ALLOCATES("malloc_aligned_at", 1),
    ALLOCATES("zalloc_aligned", 1), ALLOCATES("zalloc_aligned_at", 1),
    ARRAY("mallocn", 1), ARRAY("calloc_aligned", 1), ARRAY("calloc_aligned_at", 1),
    RESIZES("expand", 1), RESIZES("rezalloc", 1),
    RESIZES("realloc_aligned", 1), RESIZES("realloc_aligned_at", 1),
    RESIZES("rezalloc_aligned", 1), RESIZES("rezalloc_aligned_at", 1),
    RESIZES_ARRAY("reallocn", 1), RESIZES_ARRAY("recalloc", 1),
    RESIZES_ARRAY("recalloc_aligned", 1), RESIZES_ARRAY("recalloc_aligned_at", 1),
    RESIZES_ARRAY("aligned_recalloc", 1), RESIZES_ARRAY("aligned_offset_recalloc", 1),
    {"strdup", ALLOC_STRING, {[ALLOC_OLD] = 1}},
    {"strndup", ALLOC_STRING, {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2}},
    OPERATOR("new"), OPERATOR("new_nothrow"), OPERATOR("new_aligned"),
    OPERATOR("new_aligned_nothrow"),
    {"new_n", ALLOC_OPERATOR, {[ALLOC_COUNT] = 1, [ALLOC_SIZE] = 2}},

    ALLOCATES("heap_malloc", 2), ALLOCATES("heap_malloc_small", 2), ALLOCATES("heap_zalloc", 2),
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
    {"heap_alloc_new_n", ALLOC_OPERATOR, {[ALLOC_COUNT] = 2, [ALLOC_SIZE] = 3}},
    {"heap_destroy", ALLOC_UNTRACKABLE, {0}},
    {0},
};

static const struct entry_point tcmalloc[] = {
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

/* madvise is not here. It changes only what is resident, which is measured. */
static const struct entry_point mapping_calls[] = {
    {"munmap", MAPPING_MUNMAP, {[MAPPING_ADDRESS] = 1, [MAPPING_LENGTH] = 2}},
    {"mprotect", MAPPING_MPROTECT, {[MAPPING_ADDRESS] = 1, [MAPPING_LENGTH] = 2, [MAPPING_PROT] = 3}},
    {"mmap", MAPPING_MMAP, {[MAPPING_LENGTH] = 2, [MAPPING_PROT] = 3, [MAPPING_FLAGS] = 4, [MAPPING_FD] = 5}},
    {"mmap64", MAPPING_MMAP, {[MAPPING_LENGTH] = 2, [MAPPING_PROT] = 3, [MAPPING_FLAGS] = 4, [MAPPING_FD] = 5}},
    {"mremap", MAPPING_MREMAP, {[MAPPING_ADDRESS] = 1, [MAPPING_LENGTH] = 2, [MAPPING_NEW_LENGTH] = 3, [MAPPING_FLAGS] = 4}},
    {0},
};

/* malloc can move the break thousands of times a second, so these are probed only where it is.
 * Otherwise scans follow the break, and count it as the allocator's. */
static const struct entry_point break_calls[] = {
    {"sbrk", MAPPING_BRK, {0}},
    {"brk", MAPPING_BRK, {0}},
    {0},
};
// clang-format on

static const struct entry_point loader_calls[] = {{"_dl_debug_state", 0, {0}}, {0}};

struct allocator {
    const char *name;
    const char *marker; /* a symbol that only it defines */
    const char *prefix; /* of its own copy of the standard names, and of `own` */
    const struct entry_point *own;
};

/* The C libraries come last, so that a static program is named for the allocator that it adds. */
static const struct allocator allocators[] = {
    {"jemalloc", "mallocx", "", jemalloc},
    {"jemalloc", "mallctl", "", jemalloc},
    {"jemalloc", "je_mallocx", "je_", jemalloc},
    {"jemalloc", "_rjem_mallocx", "_rjem_", jemalloc},
    {"jemalloc", "_rjem_malloc", "_rjem_", jemalloc},
    {"jemalloc", "_rjem_sdallocx", "_rjem_", jemalloc},
    {"mimalloc", "mi_free", "mi_", mimalloc},
    {"tcmalloc", "tc_malloc", "tc_", tcmalloc},
    {"glibc", "gnu_get_libc_version", "", NULL},
    {"glibc", "_int_malloc", "__", NULL},
    {"musl", "__dls3", "", NULL},
    {"musl", "__init_libc", "", NULL},
};

/* Text that gives away an allocator in a stripped program. */
static const struct {
    const char *text, *allocator;
} signatures[] = {
    {"<jemalloc>: Error in ", "a jemalloc without symbols"},
    {"mimalloc: warning: ", "a mimalloc without symbols"},
    {"tcmalloc: large alloc", "a tcmalloc without symbols"},
};

static enum probe_result result_of(const char *family, const struct entry_point *point)
{
    if (strcmp(family, ALLOC_FAMILY) != 0)
        return strcmp(family, MAPPING_FAMILY) == 0 ? RESULT_OF_SYSTEM_CALL : RESULT_UNUSED;
    if (point->op == ALLOC_FREE || point->op == ALLOC_UNTRACKABLE)
        return RESULT_UNUSED;
    return point->arguments[ALLOC_OUT] ? RESULT_STORED : RESULT_RETURNED;
}

static void request_all(struct elf_file *file, const char *family, const char *prefix,
                        const struct entry_point *points, struct file_allocators *found)
{
    for (const struct entry_point *point = points; point->name; point++) {
        AUTO_FREE char *name = mem_printf("%s%s", prefix, point->name);
        struct elf_symbol symbol;

        if (!elf_file_find_symbol(file, name, &symbol) || !symbol.function)
            continue;

        struct probe_request request = {
            .family = family,
            .name = symbol.name,
            .vaddr = symbol.vaddr,
            .size = symbol.size,
            .op = point->op,
            .result = result_of(family, point),
        };

        memcpy(request.arguments, point->arguments, sizeof(request.arguments));
        vec_push(&found->requests, request);
    }
}

static void request_malloc(struct elf_file *file, const struct allocator *allocator,
                           struct file_allocators *found)
{
    /* The C++ library's own operators just call malloc and free. */
    if (allocator->own)
        request_all(file, ALLOC_FAMILY, "", operators, found);
    request_all(file, ALLOC_FAMILY, "", standard, found);
    request_all(file, ALLOC_FAMILY, allocator->prefix, standard, found);
    if (allocator->own)
        request_all(file, ALLOC_FAMILY, allocator->prefix, allocator->own, found);
}

static const char *find_signature(const struct elf_file *file)
{
    AUTO_FREE char *chunk = mem_alloc(1, SIGNATURE_CHUNK_BYTES);

    for (off_t at = 0; at < MAX_SIGNATURE_SCAN_BYTES;
         at += SIGNATURE_CHUNK_BYTES - SIGNATURE_OVERLAP) {
        ssize_t got = target_file_read(elf_file_source(file), at, chunk, SIGNATURE_CHUNK_BYTES);

        for (size_t i = 0; got > 0 && i < ARRAY_SIZE(signatures); i++) {
            if (memmem(chunk, got, signatures[i].text, strlen(signatures[i].text)))
                return signatures[i].allocator;
        }
        if (got < SIGNATURE_CHUNK_BYTES)
            break;
    }
    return NULL;
}

static bool defines(struct elf_file *file, const char *name)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(file, name, &symbol);
}

static bool is_allocator_library(const char *module)
{
    return starts_with(module, "libjemalloc") || starts_with(module, "libmimalloc") ||
           starts_with(module, "libtcmalloc");
}

/* From 3.13, CPython carries a mimalloc for its objects, mostly unused. Like its other arenas, that
 * memory counts as its module's mappings. */
static bool is_pythons_own(struct elf_file *file, const char *allocator)
{
    return allocator && strstr(allocator, "mimalloc") && defines(file, "PyObject_Malloc") &&
           !defines(file, "malloc");
}

static const char *find_untraced(struct elf_file *file, bool is_program,
                                 const struct file_allocators *found)
{
    struct elf_symbol symbol;

    if (found->name && !found->is_c_library)
        return NULL;
    /* box64's malloc passes its calls on to the C library's. */
    if (is_program && defines(file, "my___libc_start_main"))
        return NULL;
    /* A loader has a small malloc of its own, for the time before the C library is ready. */
    if (!found->name && !found->is_loader && elf_file_find_symbol(file, "malloc", &symbol) &&
        symbol.function && (symbol.exported || is_program))
        return "a malloc of its own";

    const char *hidden = is_program ? find_signature(file) : NULL;

    return is_pythons_own(file, hidden) ? NULL : hidden;
}

void allocators_find(struct elf_file *file, const char *module, bool is_program, bool with_malloc,
                     struct file_allocators *found)
{
    for (size_t i = 0; i < ARRAY_SIZE(allocators); i++) {
        if (!defines(file, allocators[i].marker) || is_pythons_own(file, allocators[i].name))
            continue;
        if (!found->name) {
            found->name = allocators[i].name;
            found->is_c_library = !allocators[i].own;
        }
        if (with_malloc)
            request_malloc(file, &allocators[i], found);
    }
    if (found->name) {
        request_all(file, MAPPING_FAMILY, "", mapping_calls, found);
        request_all(file, MAPPING_FAMILY, "__", mapping_calls, found);
    }
    if (found->name && with_malloc) {
        request_all(file, MAPPING_FAMILY, "", break_calls, found);
        request_all(file, MAPPING_FAMILY, "__", break_calls, found);
    }
    found->is_loader = defines(file, loader_calls[0].name);
    request_all(file, LOADER_FAMILY, "", loader_calls, found);
    found->untraced = with_malloc ? find_untraced(file, is_program, found) : NULL;
    if (is_program)
        return;
    if (module_is_runtime(module) || is_allocator_library(module) || found->is_loader ||
        found->is_c_library)
        found->code_flags |= CODE_RUNTIME;
    /* musl maps thread stacks like any other memory, so its mappings are not all the heap's. */
    if (is_allocator_library(module) || (found->name && strcmp(found->name, "glibc") == 0))
        found->code_flags |= CODE_ALLOCATOR;
}
