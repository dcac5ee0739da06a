#include "nmtbpf/symbolize/data_names.h"

#include "data_index.h"
#include "debug_files.h"
#include "nmtbpf/base/search.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/symbolize/demangle.h"

#include <dwarf.h>

struct variable {
    uint64_t start, size;
    const char *symbol;
    const char *name; /* once it has been asked for */
};

struct data_names {
    struct elf_file *file, *more_symbols;
    VEC(struct variable) variables; /* by start */
    struct data_index index;
    struct demangler demangler;
    struct string_pool strings;
};

static bool add_symbol(const struct elf_symbol *symbol, void *context)
{
    struct data_names *names = context;

    if (!symbol->function && symbol->size)
        vec_push(&names->variables,
                 (struct variable){symbol->vaddr, symbol->size, symbol->name, NULL});
    return true;
}

/* Of aliases, the last is found: the largest, and then the one that callers know. */
static int by_start(const void *left, const void *right)
{
    const struct variable *a = left, *b = right;

    return COMPARE(a->start, b->start)
               ?: COMPARE(a->size, b->size)
                      ?: COMPARE(strspn(b->symbol, "_"), strspn(a->symbol, "_"));
}

struct data_names *data_names_open(struct elf_file *file, const char *path,
                                   const struct target *target, size_t most_bytes)
{
    struct data_names *names = mem_alloc(1, sizeof(*names));
    struct debug_files debug = debug_files_find(file, path, target);
    struct elf_file *separate = NULL, *shared = NULL;

    if (debug.separate)
        elf_file_open(debug.separate, ELF_NAMES, &separate);
    if (debug.shared)
        elf_file_open(debug.shared, ELF_HEADERS, &shared);
    names->file = file;
    names->more_symbols = separate ?: debug_files_open_embedded(file);
    elf_file_for_each_symbol(file, add_symbol, names);
    if (names->more_symbols)
        elf_file_for_each_symbol(names->more_symbols, add_symbol, names);
    vec_sort(&names->variables, by_start);
    if (debug.dwarf_bytes && debug.dwarf_bytes <= most_bytes)
        data_index_load(&names->index, separate ?: file, shared);
    elf_file_close(shared);
    if (names->more_symbols)
        target_file_let_go(elf_file_source(names->more_symbols));
    return names;
}

void data_names_close(struct data_names *names)
{
    if (!names)
        return;
    data_index_release(&names->index);
    elf_file_close(names->more_symbols);
    vec_free(&names->variables);
    pool_release(&names->strings);
    free(names);
}

/* C's compilers number the static variables of functions: "cache.3". C++'s tag those that have a
 * string: "names[abi:cxx11]". */
static const char *show_symbol(struct data_names *names, const char *symbol)
{
    AUTO_FREE char *name = mem_strdup(demangle(&names->demangler, symbol));
    char *dot = strrchr(name, '.');

    if (dot && dot > name && dot[1 + strspn(dot + 1, "0123456789")] == '\0')
        *dot = '\0';
    for (char *tag, *end; (tag = strstr(name, "[abi:")) && (end = strchr(tag, ']'));)
        memmove(tag, end + 1, strlen(end + 1) + 1);
    return pool_intern(&names->strings, name);
}

struct data_variable data_variable_at(struct data_names *names, uint64_t vaddr)
{
    size_t after = count_starts_up_to(names->variables.items, names->variables.count,
                                      sizeof(struct variable), vaddr);
    struct variable *variable = after ? &names->variables.items[after - 1] : NULL;

    if (!variable || vaddr - variable->start >= variable->size)
        return (struct data_variable){0};
    if (!variable->name)
        variable->name = show_symbol(names, variable->symbol);
    return (struct data_variable){variable->name, vaddr - variable->start,
                                  table_get(&names->index.variables, variable->start)};
}

struct data_variable data_thread_variable_at(struct data_names *names, int64_t offset)
{
    struct elf_symbol symbol;
    uint64_t within;

    if (!elf_file_find_thread_variable(names->file, offset, &symbol, &within) &&
        !(names->more_symbols &&
          elf_file_find_thread_variable(names->more_symbols, offset, &symbol, &within)))
        return (struct data_variable){0};
    return (struct data_variable){show_symbol(names, symbol.name), within,
                                  table_get(&names->index.variables, ~symbol.vaddr)};
}

/* DWARF names a class without the scopes around it. */
const struct data_type *data_class_named(struct data_names *names, const char *name)
{
    const char *bare = name;
    int depth = 0;

    for (const char *at = name; *at; at++) {
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        if (!depth && starts_with(at, "::"))
            bare = at + 2;
    }
    return data_index_structure(&names->index, bare);
}

const char *data_type_name(struct data_names *names, const struct data_type *type)
{
    Dwarf_Die die, unit;

    if (!data_index_die(&names->index, type, &die) || !die_is_structure(&die) ||
        !dwarf_diename(&die) || die_is_library_type(&die))
        return NULL;

    int language = dwarf_diecu(&die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
    bool is_c = language == DW_LANG_C89 || language == DW_LANG_C99 || language == DW_LANG_C11;
    AUTO_FREE char *name =
        mem_printf("%s%.*s", is_c ? "struct " : "", MAX_NAME_BYTES, dwarf_diename(&die));

    return pool_intern(&names->strings, text_clean(name));
}

uint64_t data_type_size(struct data_names *names, const struct data_type *type)
{
    Dwarf_Word size;
    Dwarf_Die die;

    return data_index_die(&names->index, type, &die) && dwarf_aggregate_size(&die, &size) == 0
               ? size
               : 0;
}

struct data_member data_member_at(struct data_names *names, const struct data_type *type,
                                  uint64_t offset)
{
    return data_index_member(&names->index, type, offset);
}
