/* Joins a file's symbol tables and its DWARF into frames. */
#include "nmtbpf/symbolize/symbolize.h"

#include "debug_files.h"
#include "debug_info.h"
#include "functions.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <limits.h>
#include <pthread.h>

struct resolved {
    size_t count;
    struct frame frames[];
};

struct symbolizer {
    struct elf_file *file;
    struct debug_files debug;
    char *module;

    pthread_mutex_t lock; /* for all that follows */
    bool loaded;
    struct elf_file *embedded;
    struct function_list list;
    struct debug_info *info;
    struct demangler *demangler;
    struct table names;    /* of functions, by their start */
    struct table resolved; /* by return address */
    struct string_pool strings;
    struct arena arena;
};

static void cut_suffix(char *text, const char *suffix)
{
    size_t length = strlen(text), cut = strlen(suffix);

    if (length > cut && strcmp(text + length - cut, suffix) == 0)
        text[length - cut] = '\0';
}

static char *module_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    char *name = mem_strdup(slash ? slash + 1 : path);

    cut_suffix(name, " (deleted)");
    for (char *at = name; (at = strstr(at, ".so")); at++) {
        if (at > name && (at[3] == '\0' || at[3] == '.' || at[3] == '-')) {
            *at = '\0';
            break;
        }
    }
    return text_clean(name);
}

struct symbolizer *symbolizer_create(struct elf_file *file, const char *path,
                                     const struct target *target)
{
    struct symbolizer *symbolizer = mem_alloc(1, sizeof(*symbolizer));

    symbolizer->file = file;
    symbolizer->module = module_name(path);
    symbolizer->debug = debug_files_find(file, path, target);
    pthread_mutex_init(&symbolizer->lock, NULL);
    return symbolizer;
}

void symbolizer_destroy(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    debug_info_close(symbolizer->info);
    elf_file_close(symbolizer->embedded);
    elf_file_close(symbolizer->debug.separate);
    elf_file_close(symbolizer->debug.shared);
    vec_free(&symbolizer->list.functions);
    table_release(&symbolizer->names);
    table_release(&symbolizer->resolved);
    pool_release(&symbolizer->strings);
    arena_release(&symbolizer->arena);
    pthread_mutex_destroy(&symbolizer->lock);
    free(symbolizer->demangler);
    free(symbolizer->module);
    free(symbolizer);
}

const char *symbolizer_module(const struct symbolizer *symbolizer)
{
    return symbolizer->module;
}

static void load(struct symbolizer *symbolizer)
{
    struct elf_file *file = symbolizer->file, *separate = symbolizer->debug.separate;

    if (symbolizer->loaded)
        return;
    symbolizer->loaded = true;
    symbolizer->demangler = mem_alloc(1, sizeof(*symbolizer->demangler));
    symbolizer->embedded = separate ? NULL : debug_files_open_embedded(file);
    function_list_add(&symbolizer->list, file);
    function_list_add(&symbolizer->list, separate);
    function_list_add(&symbolizer->list, symbolizer->embedded);
    function_list_finish(&symbolizer->list);
    /* Every stack passes through the C library, whose DWARF would double nmtbpf's memory for the
     * lines of frames that are folded away. */
    if (!module_is_runtime(symbolizer->module))
        symbolizer->info =
            debug_info_open(file, separate ? separate : file, symbolizer->debug.shared);
}

static const char *symbol_name_at(struct symbolizer *symbolizer, uint64_t vaddr)
{
    const struct function *function = function_list_find(&symbolizer->list, vaddr);

    if (!function)
        return NULL;

    const char *name = table_get(&symbolizer->names, function->start);

    if (!name) {
        name = pool_intern(&symbolizer->strings, demangle(symbolizer->demangler, function->symbol));
        table_put(&symbolizer->names, function->start, (void *)name);
    }
    return name;
}

static const char *clean_path(struct symbolizer *symbolizer, const char *path)
{
    char copy[PATH_MAX];

    if (!path)
        return NULL;
    snprintf(copy, sizeof(copy), "%.*s", PATH_MAX - 1, path);
    return pool_intern(&symbolizer->strings, text_clean(copy));
}

static struct resolved *resolve(struct symbolizer *symbolizer, uint64_t return_vaddr)
{
    /* A call may be the last instruction of its function, or of its line. */
    uint64_t vaddr = return_vaddr - 1;
    struct source_place places[MAX_INLINE_DEPTH] = {0};
    size_t count = symbolizer->info ? debug_info_find(symbolizer->info, vaddr, places) : 0;

    count = MAX(count, 1);

    struct resolved *resolved =
        arena_alloc(&symbolizer->arena, 1, sizeof(*resolved) + count * sizeof(struct frame));

    resolved->count = count;
    for (size_t i = 0; i < count; i++) {
        bool inlined = i + 1 < count;
        const char *name = inlined ? NULL : symbol_name_at(symbolizer, vaddr);

        if (!name && places[i].entry)
            name = debug_info_name(symbolizer->info, places[i].entry, symbolizer->demangler);
        resolved->frames[i] = (struct frame){
            .function = name,
            .module = symbolizer->module,
            .file = clean_path(symbolizer, places[i].file),
            .offset = return_vaddr,
            .line = places[i].line,
            .inlined = inlined,
        };
    }
    return resolved;
}

size_t symbolizer_resolve(struct symbolizer *symbolizer, uint64_t return_vaddr,
                          const struct frame **frames)
{
    pthread_mutex_lock(&symbolizer->lock);

    struct resolved *resolved = table_get(&symbolizer->resolved, return_vaddr);

    if (!resolved) {
        load(symbolizer);
        resolved = resolve(symbolizer, return_vaddr);
        table_put(&symbolizer->resolved, return_vaddr, resolved);
    }
    pthread_mutex_unlock(&symbolizer->lock);
    *frames = resolved->frames;
    return resolved->count;
}

struct listing {
    struct symbolizer *symbolizer;
    void (*visit)(const struct function_range *range, void *context);
    void *context;
};

static void list_scope(const struct scope *scope, void *context)
{
    const struct listing *listing = context;
    struct symbolizer *symbolizer = listing->symbolizer;

    if (scope->depth == 0 && function_list_find(&symbolizer->list, scope->start))
        return;

    const char *name = debug_info_name(symbolizer->info, scope->entry, symbolizer->demangler);

    if (name)
        listing->visit(&(struct function_range){name, scope->start, scope->end, scope->depth},
                       listing->context);
}

void symbolizer_for_each_function(struct symbolizer *symbolizer,
                                  void (*visit)(const struct function_range *range, void *context),
                                  void *context)
{
    pthread_mutex_lock(&symbolizer->lock);
    load(symbolizer);
    vec_for_each (function, &symbolizer->list.functions) {
        const char *name = demangle(symbolizer->demangler, function->symbol);

        visit(&(struct function_range){name, function->start, function->start + function->size, 0},
              context);
    }
    if (symbolizer->info)
        debug_info_for_each_scope(symbolizer->info, list_scope,
                                  &(struct listing){symbolizer, visit, context});
    pthread_mutex_unlock(&symbolizer->lock);
}
