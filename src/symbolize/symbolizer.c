/* Joins a file's symbol tables and its DWARF into frames. */
#include "nmtbpf/symbolize/symbolize.h"

#include "debug_info.h"
#include "download.h"
#include "downloader.h"
#include "functions.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"

#include <limits.h>
#include <pthread.h>

/* A file that can be found again gets no more than this part of what may be kept. */
#define ON_DISK_SHARE 16

struct resolved {
    size_t count;
    struct frame frames[];
};

struct symbolizer {
    struct elf_file *file;
    char *module;
    bool is_split;             /* it has a separate debug file */
    struct download *download; /* or NULL */
    struct code_names *own;    /* likewise */
    /* With the downloaded file. The frames that were given before that came must last. */
    struct symbolizer *_Atomic successor;
    _Atomic bool gave_no_name;

    pthread_mutex_t lock;     /* for all that follows */
    struct debug_files debug; /* each until it has been read */
    bool symbols_read, loaded;
    struct elf_file *more_symbols; /* the separate debug file, or MiniDebugInfo */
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

char *symbolizer_module_name(const char *path)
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

/* Takes `module` and `debug`. */
static struct symbolizer *create(struct elf_file *file, char *module, struct debug_files debug)
{
    struct symbolizer *symbolizer = mem_alloc(1, sizeof(*symbolizer));

    symbolizer->file = file;
    symbolizer->module = module;
    symbolizer->debug = debug;
    symbolizer->is_split = symbolizer->debug.separate != NULL;
    /* Every stack passes through the C library, whose DWARF would double nmtbpf's memory for the
     * lines of frames that are folded away. */
    if (module_is_runtime(symbolizer->module))
        symbolizer->debug.dwarf_bytes = 0;
    pthread_mutex_init(&symbolizer->lock, NULL);
    return symbolizer;
}

struct symbolizer *symbolizer_create(struct elf_file *file, const char *path,
                                     const struct target *target)
{
    return create(file, symbolizer_module_name(path), debug_files_find(file, path, target));
}

void symbolizer_set_names(struct symbolizer *symbolizer, struct code_names *names)
{
    symbolizer->own = names;
}

static void destroy(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    debug_info_close(symbolizer->info);
    elf_file_close(symbolizer->more_symbols);
    target_file_close(symbolizer->debug.separate);
    target_file_close(symbolizer->debug.shared);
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

void symbolizer_destroy(struct symbolizer *symbolizer)
{
    if (symbolizer && symbolizer->own)
        symbolizer->own->destroy(symbolizer->own);
    destroy(symbolizer ? symbolizer->successor : NULL);
    destroy(symbolizer);
}

const char *symbolizer_module(const struct symbolizer *symbolizer)
{
    return symbolizer->module;
}

/* Takes `*source`, which may be NULL. */
static struct elf_file *open_debug_file(struct target_file **source, enum elf_use use)
{
    struct elf_file *file = NULL;

    if (*source)
        elf_file_open(*source, use, &file);
    *source = NULL;
    return file;
}

static void read_symbols(struct symbolizer *symbolizer)
{
    if (symbolizer->symbols_read)
        return;
    symbolizer->symbols_read = true;
    symbolizer->more_symbols = symbolizer->is_split
                                   ? open_debug_file(&symbolizer->debug.separate, ELF_NAMES)
                                   : debug_files_open_embedded(symbolizer->file);
}

static void let_go_of_debug_files(struct symbolizer *symbolizer)
{
    if (symbolizer->more_symbols)
        target_file_let_go(elf_file_source(symbolizer->more_symbols));
    target_file_let_go(symbolizer->debug.shared);
}

/* The file that has the DWARF, if any has. */
static const struct elf_file *dwarf_source(const struct symbolizer *symbolizer)
{
    const struct elf_file *more = symbolizer->more_symbols;

    return symbolizer->is_split && more ? more : symbolizer->file;
}

static void load(struct symbolizer *symbolizer)
{
    if (symbolizer->loaded)
        return;
    symbolizer->loaded = true;
    symbolizer->demangler = mem_alloc(1, sizeof(*symbolizer->demangler));
    read_symbols(symbolizer);
    function_list_add(&symbolizer->list, symbolizer->file);
    function_list_add(&symbolizer->list, symbolizer->more_symbols);
    function_list_finish(&symbolizer->list);
    if (symbolizer->debug.dwarf_bytes) {
        struct elf_file *shared = open_debug_file(&symbolizer->debug.shared, ELF_HEADERS);

        symbolizer->info = debug_info_open(symbolizer->file, dwarf_source(symbolizer), shared);
        elf_file_close(shared);
    }
    let_go_of_debug_files(symbolizer);
}

void symbolizer_let_go(struct symbolizer *symbolizer, size_t *budget)
{
    pthread_mutex_lock(&symbolizer->lock);
    read_symbols(symbolizer);

    size_t bytes = symbolizer->loaded ? 0 : symbolizer->debug.dwarf_bytes;

    if (bytes && bytes <= *budget &&
        (bytes <= *budget / ON_DISK_SHARE ||
         !target_file_is_on_disk(elf_file_source(dwarf_source(symbolizer))))) {
        *budget -= bytes;
        load(symbolizer);
    }
    let_go_of_debug_files(symbolizer);
    target_file_let_go(elf_file_source(symbolizer->file));
    pthread_mutex_unlock(&symbolizer->lock);
}

const char *symbolizer_missing_build_id(const struct symbolizer *symbolizer)
{
    return symbolizer->is_split || elf_file_has_section(symbolizer->file, ".debug_info")
               ? NULL
               : elf_file_build_id(symbolizer->file);
}

void symbolizer_expect(struct symbolizer *symbolizer, struct download *download)
{
    symbolizer->download = download;
}

void symbolizer_receive(struct symbolizer *symbolizer, struct debug_files files, bool read_now)
{
    struct symbolizer *successor = create(symbolizer->file, mem_strdup(symbolizer->module), files);

    successor->own = symbolizer->own;
    if (read_now)
        load(successor);
    /* They can be found again in the cache. */
    target_file_let_go(successor->debug.separate);
    target_file_let_go(successor->debug.shared);
    symbolizer->successor = successor;
}

bool symbolizer_is_waiting(const struct symbolizer *symbolizer)
{
    return symbolizer->download && download_status(symbolizer->download) == -EINPROGRESS;
}

const char *symbolizer_download_trouble(const struct symbolizer *symbolizer)
{
    int rc = symbolizer->download && symbolizer->gave_no_name
                 ? download_status(symbolizer->download)
                 : 0;

    if (rc == -EINPROGRESS)
        return "the download has not finished";
    return rc ? downloader_strerror(rc) : NULL;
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

static struct resolved *new_resolved(struct symbolizer *symbolizer, size_t count)
{
    struct resolved *resolved =
        arena_alloc(&symbolizer->arena, 1, sizeof(*resolved) + count * sizeof(struct frame));

    resolved->count = count;
    return resolved;
}

/* NULL if the file's own tables do not cover it. */
static struct resolved *resolve_by_own(struct symbolizer *symbolizer, uint64_t return_vaddr)
{
    const struct code_names *own = symbolizer->own;
    struct frame frames[MAX_CODE_NAME_FRAMES];
    size_t count = own ? own->find(own, return_vaddr, &symbolizer->strings, frames) : 0;
    struct resolved *resolved = count ? new_resolved(symbolizer, count) : NULL;

    for (size_t i = 0; i < count; i++) {
        resolved->frames[i] = frames[i];
        resolved->frames[i].module = symbolizer->module;
        resolved->frames[i].offset = return_vaddr;
        resolved->frames[i].inlined = i + 1 < count;
    }
    return resolved;
}

static struct resolved *resolve(struct symbolizer *symbolizer, uint64_t return_vaddr)
{
    load(symbolizer);

    /* A call may be the last instruction of its function, or of its line. */
    uint64_t vaddr = return_vaddr - 1;
    struct source_place places[MAX_INLINE_DEPTH] = {0};
    size_t count = symbolizer->info ? debug_info_find(symbolizer->info, vaddr, places) : 0;

    count = MAX(count, 1);

    struct resolved *resolved = new_resolved(symbolizer, count);

    for (size_t i = 0; i < count; i++) {
        bool inlined = i + 1 < count;
        const char *name = inlined ? NULL : symbol_name_at(symbolizer, vaddr);

        if (!name && places[i].entry)
            name = debug_info_name(symbolizer->info, places[i].entry, symbolizer->demangler);
        if (!name)
            symbolizer->gave_no_name = true;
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
    if (symbolizer->successor)
        symbolizer = symbolizer->successor;
    else if (symbolizer->download)
        download_hurry(symbolizer->download);
    pthread_mutex_lock(&symbolizer->lock);

    struct resolved *resolved = table_get(&symbolizer->resolved, return_vaddr);

    if (!resolved) {
        resolved = resolve_by_own(symbolizer, return_vaddr) ?: resolve(symbolizer, return_vaddr);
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
    if (symbolizer->own)
        symbolizer->own->for_each(symbolizer->own, visit, context);
    if (symbolizer->info)
        debug_info_for_each_scope(symbolizer->info, list_scope,
                                  &(struct listing){symbolizer, visit, context});
    pthread_mutex_unlock(&symbolizer->lock);
}
