#include "nmtbpf/heap/allocators.h"

#include "calls.h"
#include "walk.h"

#include "nmtbpf/model/folding.h"

#define SIGNATURE_CHUNK_BYTES (256 * 1024)
#define SIGNATURE_OVERLAP 64
#define MAX_SIGNATURE_SCAN_BYTES (512 << 20)
/* In one file. Nothing that is shipped has more than two. */
#define MAX_COPIES 8
#define MAX_NAME_BYTES 128

/* The C libraries come last, so that a static program is named for the allocator that it adds. */
// clang-format off
#define ALLOCATORS(each) \
    each(jemalloc_allocator) \
    each(mimalloc_allocator) \
    each(tcmalloc_allocator) \
    each(glibc_allocator) \
    each(musl_allocator)

#define DECLARE(name) extern const struct allocator name;
#define ADDRESS_OF(name) &(name),
#define TRAITS_OF(name) &(name).traits,

ALLOCATORS(DECLARE)

static const struct allocator *const allocators[] = {ALLOCATORS(ADDRESS_OF) NULL};
const struct traits *const allocator_traits[] = {ALLOCATORS(TRAITS_OF) NULL};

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
    for (const struct entry_point *point = points; point && point->name; point++) {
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

static bool defines(struct elf_file *file, const char *name)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(file, name, &symbol);
}

/* `allocator` is NULL for a malloc of the file's own. */
static bool is_exempt(struct elf_file *file, const char *allocator)
{
    traits_for_each (traits) {
        const char *name = (*traits)->exempt.allocator, *marker = (*traits)->exempt.marker;
        bool covered =
            allocator ? name && !strcmp(name, allocator) && !defines(file, "malloc") : !name;

        if (covered && marker && defines(file, marker))
            return true;
    }
    return false;
}

static void request_malloc(struct elf_file *file, const char *module,
                           const struct allocator *allocator, const char *prefix,
                           struct file_allocators *found)
{
    /* The C++ library's own operators just call malloc and free. */
    if (!allocator->is_c_library)
        request_all(file, ALLOC_FAMILY, "", operators, found);
    request_all(file, ALLOC_FAMILY, "", standard, found);
    request_all(file, ALLOC_FAMILY, prefix, standard, found);
    request_all(file, ALLOC_FAMILY, prefix, allocator->own, found);
    /* Without a prefix, any other file's names may be its own. */
    if (*prefix || allocator->is_c_library ||
        (allocator->library && starts_with(module, allocator->library)))
        find_unlisted(file, allocator, prefix, found);
}

/* The copies of an allocator that a file holds under one naming, each by its whole prefix. */
struct copies {
    struct elf_file *file;
    const struct allocator_naming *naming;
    size_t count;
    char prefixes[MAX_COPIES][MAX_NAME_BYTES];
};

static void add_copy(struct copies *copies, const char *name, int length)
{
    const struct allocator_naming *naming = copies->naming;
    AUTO_FREE char *witness = mem_printf("%.*s%s", length, name, naming->witness ?: "");
    char *prefix = copies->prefixes[copies->count];

    snprintf(prefix, MAX_NAME_BYTES, "%.*s%s", length, name, naming->prefix);
    for (size_t i = 0; i < copies->count; i++) {
        if (strcmp(copies->prefixes[i], prefix) == 0)
            return;
    }
    copies->count += !naming->witness || defines(copies->file, witness);
}

static bool add_if_marker(const struct elf_symbol *symbol, void *context)
{
    struct copies *copies = context;
    const char *ending = copies->naming->marker + 1;
    size_t length = strnlen(symbol->name, MAX_NAME_BYTES), tail = strlen(ending);

    if (length >= tail && length < MAX_NAME_BYTES && !strcmp(symbol->name + length - tail, ending))
        add_copy(copies, symbol->name, (int)(length - tail));
    return copies->count < MAX_COPIES;
}

static struct copies find_copies(struct elf_file *file, const struct allocator_naming *naming)
{
    struct copies copies = {.file = file, .naming = naming};

    if (naming->marker[0] == '*')
        elf_file_for_each_symbol(file, add_if_marker, &copies);
    else if (defines(file, naming->marker))
        add_copy(&copies, "", 0);
    return copies;
}

/* Returns the first allocator that the file holds, or NULL. */
static const struct allocator *find_by_symbols(struct elf_file *file, const char *module,
                                               bool with_malloc, struct file_allocators *found)
{
    const struct allocator *first = NULL;
    bool break_is_fixed = false;

    for (const struct allocator *const *allocator = allocators; *allocator; allocator++) {
        size_t listed = 0; /* several namings may show the same copies */

        for (const struct allocator_naming *naming = (*allocator)->namings; naming->marker;
             naming++) {
            struct copies copies = find_copies(file, naming);

            if (!copies.count || is_exempt(file, (*allocator)->name))
                continue;
            first = first ?: *allocator;
            break_is_fixed |= (*allocator)->break_is_fixed;
            for (; listed < copies.count; listed++)
                allocator_list_add(
                    &found->copies,
                    (struct probed_allocator){(*allocator)->name, (*allocator)->is_c_library});
            for (size_t i = 0; with_malloc && i < copies.count; i++)
                request_malloc(file, module, *allocator, copies.prefixes[i], found);
        }
    }
    if (first) {
        request_all(file, MAPPING_FAMILY, "", mapping_calls, found);
        request_all(file, MAPPING_FAMILY, "__", mapping_calls, found);
    }
    if (first && with_malloc && !break_is_fixed) {
        request_all(file, MAPPING_FAMILY, "", break_calls, found);
        request_all(file, MAPPING_FAMILY, "__", break_calls, found);
    }
    return first;
}

static const struct allocator *find_by_signature(const struct elf_file *file)
{
    AUTO_FREE char *chunk = mem_buffer(SIGNATURE_CHUNK_BYTES);

    for (off_t at = 0; at < MAX_SIGNATURE_SCAN_BYTES;
         at += SIGNATURE_CHUNK_BYTES - SIGNATURE_OVERLAP) {
        ssize_t got = target_file_read(elf_file_source(file), at, chunk, SIGNATURE_CHUNK_BYTES);

        for (const struct allocator *const *each = allocators; got > 0 && *each; each++) {
            const char *text = (*each)->signature;

            if (text && memmem(chunk, got, text, strlen(text)))
                return *each;
        }
        if (got < SIGNATURE_CHUNK_BYTES)
            break;
    }
    return NULL;
}

static bool is_allocator_library(const char *module)
{
    for (const struct allocator *const *allocator = allocators; *allocator; allocator++) {
        if ((*allocator)->library && starts_with(module, (*allocator)->library))
            return true;
    }
    return false;
}

static const char *find_untraced(struct elf_file *file, bool is_program,
                                 const struct file_allocators *found)
{
    struct elf_symbol symbol;

    if ((found->name && !found->is_c_library) || is_exempt(file, NULL))
        return NULL;
    /* A loader has a small malloc of its own, for the time before the C library is ready. */
    if (!found->name && !found->is_loader && elf_file_find_symbol(file, "malloc", &symbol) &&
        symbol.function && (symbol.exported || is_program))
        return "a malloc of its own";

    const struct allocator *hidden = is_program ? find_by_signature(file) : NULL;

    return hidden && !is_exempt(file, hidden->name) ? hidden->stripped : NULL;
}

bool allocators_name_stripped(struct elf_file *file, uint64_t malloc_vaddr, uint64_t free_vaddr)
{
    for (const struct allocator *const *allocator = allocators; *allocator; allocator++) {
        struct stripped_functions found = {0};

        if (!(*allocator)->find_stripped ||
            !(*allocator)->find_stripped(file, malloc_vaddr, free_vaddr, &found))
            continue;
        for (size_t i = 0; i < FOUND_FUNCTIONS; i++) {
            if (found.items[i].name)
                elf_file_add_symbol(file, &found.items[i]);
        }
        return true;
    }
    return false;
}

void allocators_find(struct elf_file *file, const char *module, bool is_program, bool with_malloc,
                     struct file_allocators *found)
{
    const struct allocator *first = find_by_symbols(file, module, with_malloc, found);

    found->name = first ? first->name : NULL;
    found->is_c_library = first && first->is_c_library;
    found->is_private =
        first && !is_program && !is_allocator_library(module) && !defines(file, "malloc");
    found->is_loader = defines(file, LOADER_HOOK);
    found->untraced = with_malloc ? find_untraced(file, is_program, found) : NULL;
    if (is_program)
        return;
    if (module_is_runtime(module) || is_allocator_library(module) || found->is_loader ||
        found->is_c_library)
        found->code_flags |= CODE_RUNTIME;
    if (is_allocator_library(module) || (first && first->maps_only_heap))
        found->code_flags |= CODE_ALLOCATOR;
}

const struct memory_owner *allocators_owner(size_t index)
{
    for (const struct allocator *const *allocator = allocators; *allocator; allocator++) {
        if ((*allocator)->owner && index-- == 0)
            return (*allocator)->owner;
    }
    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++) {
        if ((*walker)->owner && index-- == 0)
            return (*walker)->owner;
    }
    return NULL;
}
