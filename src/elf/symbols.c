/* .dynsym and .symtab, loaded on first use and indexed by name. */
#include "internal.h"

#include "nmtbpf/base/table.h"

/* Any number of symbols may share one endless name, so only so much of it is hashed. */
#define MAX_HASHED_BYTES 128
#define VERSION_HIDDEN 0x8000

static bool is_usable(const struct symbol_table *table, const Elf64_Sym *symbol)
{
    int type = ELF64_ST_TYPE(symbol->st_info);

    return (type == STT_FUNC || type == STT_OBJECT) && symbol->st_shndx != SHN_UNDEF &&
           symbol->st_shndx != SHN_ABS && symbol->st_name < table->names_size &&
           table->names[symbol->st_name];
}

static uint32_t *bucket_of(const struct symbol_table *table, const char *name)
{
    uint64_t hash = hash_bytes(0, name, strnlen(name, MAX_HASHED_BYTES));

    return &table->buckets[hash % table->bucket_count];
}

static void release_table(struct symbol_table *table)
{
    free(table->symbols);
    free(table->names);
    free(table->versions);
    free(table->buckets);
    free(table->next);
    *table = (struct symbol_table){0};
}

static void index_table(struct symbol_table *table)
{
    if (!table->symbols || !table->names) {
        release_table(table);
        return;
    }
    table->bucket_count = table->count / 2 + 1;
    table->buckets = mem_alloc(table->bucket_count, sizeof(*table->buckets));
    table->next = mem_alloc(table->count + 1, sizeof(*table->next));
    for (size_t i = 1; i < table->count; i++) {
        if (!is_usable(table, &table->symbols[i]))
            continue;

        uint32_t *bucket = bucket_of(table, table->names + table->symbols[i].st_name);

        table->next[i] = *bucket;
        *bucket = i;
    }
}

static void *load_at_vaddr(const struct elf_file *file, uint64_t vaddr, uint64_t size)
{
    uint64_t offset;

    return vaddr && elf_file_offset_of(file, vaddr, &offset) ? elf_load_at(file, offset, size)
                                                             : NULL;
}

static void load_dynamic_table(struct elf_file *file)
{
    struct dynamic_info info = elf_read_dynamic(file);
    struct symbol_table *table = &file->dynamic;

    table->count = elf_count_dynamic_symbols(file, &info);
    table->symbols = load_at_vaddr(file, info.symbols, table->count * sizeof(Elf64_Sym));
    table->versions = load_at_vaddr(file, info.versions, table->count * sizeof(uint16_t));
    table->names = load_at_vaddr(file, info.names, info.names_size);
    table->names_size = info.names_size;
    index_table(table);
}

/* In .symtab, a versioned name reads "memcpy@@GLIBC_2.14". */
static void cut_versions(char *names, size_t size)
{
    for (char *at = names; (at = memchr(at, '@', names + size - at));)
        *at = '\0';
}

static void load_full_table(struct elf_file *file)
{
    const Elf64_Shdr *section = elf_find_section_of_type(file, SHT_SYMTAB);
    struct symbol_table *table = &file->full;

    if (!section || section->sh_link >= file->section_count)
        return;

    const Elf64_Shdr *names = &file->sections[section->sh_link];

    table->count = section->sh_size / sizeof(Elf64_Sym);
    table->symbols = elf_load_at(file, section->sh_offset, section->sh_size);
    table->names = elf_load_at(file, names->sh_offset, names->sh_size);
    table->names_size = names->sh_size;
    if (table->names)
        cut_versions(table->names, table->names_size);
    index_table(table);
}

static void load_symbols(struct elf_file *file)
{
    pthread_mutex_lock(&file->lock);
    if (!file->symbols_loaded) {
        load_dynamic_table(file);
        load_full_table(file);
        file->symbols_loaded = true;
    }
    pthread_mutex_unlock(&file->lock);
}

void elf_release_symbols(struct elf_file *file)
{
    release_table(&file->dynamic);
    release_table(&file->full);
    vec_free(&file->slots);
}

static struct elf_symbol describe(const struct elf_file *file, const struct symbol_table *table,
                                  size_t index)
{
    const Elf64_Sym *symbol = &table->symbols[index];

    return (struct elf_symbol){
        .name = table->names + symbol->st_name,
        .vaddr = symbol->st_value,
        .size = symbol->st_size,
        .function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC,
        .exported = table == &file->dynamic,
        .local = ELF64_ST_BIND(symbol->st_info) == STB_LOCAL,
        .weak = ELF64_ST_BIND(symbol->st_info) == STB_WEAK,
    };
}

static bool find_in(const struct elf_file *file, const struct symbol_table *table, const char *name,
                    struct elf_symbol *found)
{
    int best = 0;

    for (uint32_t i = table->count ? *bucket_of(table, name) : 0; i; i = table->next[i]) {
        struct elf_symbol symbol = describe(file, table, i);
        bool old_version = table->versions && (table->versions[i] & VERSION_HIDDEN);
        int rank = symbol.local ? 1 : old_version ? 2 : 3;

        if (rank >= best && strcmp(symbol.name, name) == 0) {
            best = rank;
            *found = symbol;
        }
    }
    return best > 0;
}

bool elf_file_find_symbol(struct elf_file *file, const char *name, struct elf_symbol *symbol)
{
    load_symbols(file);
    return find_in(file, &file->dynamic, name, symbol) || find_in(file, &file->full, name, symbol);
}

uint64_t elf_file_find_label(struct elf_file *file, const char *name)
{
    const struct symbol_table *table = &file->dynamic;

    load_symbols(file);
    for (size_t i = 1; i < table->count; i++) {
        const Elf64_Sym *symbol = &table->symbols[i];

        if (ELF64_ST_TYPE(symbol->st_info) == STT_NOTYPE && symbol->st_shndx != SHN_UNDEF &&
            symbol->st_name < table->names_size && !strcmp(table->names + symbol->st_name, name))
            return elf_file_is_code(file, symbol->st_value) ? symbol->st_value : 0;
    }
    return 0;
}

void elf_file_for_each_symbol(struct elf_file *file, elf_symbol_visitor visit, void *context)
{
    const struct symbol_table *tables[] = {&file->dynamic, &file->full};

    load_symbols(file);
    for (size_t t = 0; t < ARRAY_SIZE(tables); t++) {
        for (size_t i = 1; i < tables[t]->count; i++) {
            if (!is_usable(tables[t], &tables[t]->symbols[i]))
                continue;

            struct elf_symbol symbol = describe(file, tables[t], i);

            if (!visit(&symbol, context))
                return;
        }
    }
}

static int by_vaddr(const void *left, const void *right)
{
    const struct got_slot *a = left, *b = right;

    return COMPARE(a->vaddr, b->vaddr);
}

static const char *indirect_function_at(const struct symbol_table *table, uint64_t resolver)
{
    for (size_t i = 1; i < table->count; i++) {
        const Elf64_Sym *symbol = &table->symbols[i];

        if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC && symbol->st_value == resolver &&
            symbol->st_name < table->names_size && table->names[symbol->st_name] != '_')
            return table->names + symbol->st_name;
    }
    return NULL;
}

const char *elf_file_slot_symbol(struct elf_file *file, uint64_t vaddr)
{
    load_symbols(file);
    pthread_mutex_lock(&file->lock);
    if (!file->slots_loaded) {
        elf_load_slots(file);
        vec_sort(&file->slots, by_vaddr);
        file->slots_loaded = true;
    }
    pthread_mutex_unlock(&file->lock);
    if (!file->slots.count)
        return NULL;

    const struct symbol_table *table = &file->dynamic;
    const struct got_slot key = {.vaddr = vaddr};
    const struct got_slot *slot =
        bsearch(&key, file->slots.items, file->slots.count, sizeof(key), by_vaddr);

    if (slot && !slot->symbol) {
        const char *name = indirect_function_at(table, slot->resolver);

        return name ? name : indirect_function_at(&file->full, slot->resolver);
    }
    if (!slot || slot->symbol >= table->count ||
        table->symbols[slot->symbol].st_name >= table->names_size)
        return NULL;
    return table->names + table->symbols[slot->symbol].st_name;
}
