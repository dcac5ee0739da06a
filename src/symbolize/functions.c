#include "functions.h"

#include "nmtbpf/base/search.h"

/* Assembly may put entry points inside a function. This many are looked past. */
#define MAX_NESTED 8
#define MAX_RANKED_LENGTH 255

/* The name that callers know: "strdup" rather than "__strdup" or "__GI___strdup". */
static uint32_t rank_of(const struct elf_symbol *symbol)
{
    uint32_t underscores = (symbol->name[0] == '_') + starts_with(symbol->name, "__");

    return symbol->local << 16 | underscores << 12 | symbol->weak << 8 |
           strnlen(symbol->name, MAX_RANKED_LENGTH);
}

static bool add_symbol(const struct elf_symbol *symbol, void *context)
{
    struct function_list *list = context;

    if (symbol->function && symbol->size && symbol->size <= UINT32_MAX)
        vec_push(&list->functions,
                 (struct function){symbol->vaddr, symbol->name, symbol->size, rank_of(symbol)});
    return true;
}

void function_list_add(struct function_list *list, struct elf_file *source)
{
    if (source)
        elf_file_for_each_symbol(source, add_symbol, list);
}

static int by_start_then_rank(const void *left, const void *right)
{
    const struct function *a = left, *b = right;

    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    if (a->size != b->size)
        return COMPARE(b->size, a->size);
    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return strncmp(a->symbol, b->symbol, MAX_RANKED_LENGTH);
}

void function_list_finish(struct function_list *list)
{
    struct function *functions = list->functions.items;
    size_t kept = 0;

    vec_sort(&list->functions, by_start_then_rank);
    for (size_t i = 0; i < list->functions.count; i++) {
        if (kept == 0 || functions[i].start != functions[kept - 1].start)
            functions[kept++] = functions[i];
    }
    list->functions.count = kept;
}

const struct function *function_list_find(const struct function_list *list, uint64_t vaddr)
{
    const struct function *functions = list->functions.items;
    size_t after = count_starts_up_to(functions, list->functions.count, sizeof(*functions), vaddr);

    for (size_t back = 1; back <= MIN(after, MAX_NESTED); back++) {
        if (vaddr - functions[after - back].start < functions[after - back].size)
            return &functions[after - back];
    }
    return NULL;
}
