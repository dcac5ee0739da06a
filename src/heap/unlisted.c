/* Allocators gain functions from release to release. One that no table has is known by its name. */
#include "calls.h"

#include "nmtbpf/heap/allocators.h"

#include <fnmatch.h>

/* Each is tried on a name that has been put between underscores. */
static const char *const allocating[] = {"*alloc_*",  "*alloc[nxf]_*", "*memalign_*",
                                         "*_free_*",  "*_?free_*",     "*_new*",
                                         "*_delete*", "*dup_*",        NULL};
static const char *const asking[] = {"*alloc_size_", "*_usable_*",   "*_good_*",      "*_stats_*",
                                     "*_info_*",     "*_trim_*",     "*_mode_*",      "*_hook*",
                                     "*_state_*",    "*_register_*", "*_[ns]allocx_", NULL};
/* A C library has many other functions that make or free something. */
static const char *const of_c_library[] = {"_malloc_*", "_calloc_*",        "_realloc_*",
                                           "_free_*",   "_aligned_alloc_*", NULL};

struct unlisted_search {
    const struct allocator *allocator;
    const char *prefix;
    struct file_allocators *found;
};

static bool matches(const char *const *patterns, const char *words)
{
    while (patterns && *patterns && fnmatch(*patterns, words, 0) != 0)
        patterns++;
    return patterns && *patterns;
}

static bool seems_to_allocate(const struct allocator *allocator, const char *name)
{
    char words[128];

    snprintf(words, sizeof(words), "_%s_", name);
    return matches(allocator->is_c_library ? of_c_library : allocating, words) &&
           !matches(asking, words) && !matches(allocator->harmless, words);
}

static bool note_if_unlisted(const struct elf_symbol *symbol, void *context)
{
    const struct unlisted_search *search = context;
    struct file_allocators *found = search->found;

    if (!symbol->exported || !symbol->function || !starts_with(symbol->name, search->prefix) ||
        starts_with(symbol->name, "_Z") ||
        !seems_to_allocate(search->allocator, symbol->name + strlen(search->prefix)))
        return true;
    vec_for_each (request, &found->requests) {
        if (request->vaddr == symbol->vaddr)
            return true;
    }
    for (size_t i = 0; i < found->unlisted_count; i++) {
        if (strcmp(found->unlisted[i], symbol->name) == 0)
            return true;
    }
    if (found->unlisted_count < ARRAY_SIZE(found->unlisted))
        found->unlisted[found->unlisted_count++] = symbol->name;
    return true;
}

void find_unlisted(struct elf_file *file, const struct allocator *allocator, const char *prefix,
                   struct file_allocators *found)
{
    elf_file_for_each_symbol(file, note_if_unlisted,
                             &(struct unlisted_search){allocator, prefix, found});
}
