/* .dynsym and .symtab, indexed by name. */
#include "internal.h"

#include "nmtbpf/base/table.h"

/* Any number of symbols may share one endless name, so only so much of it is hashed. */
#define MAX_HASHED_BYTES 128
#define VERSION_HIDDEN 0x8000

static const char *name_of(const struct symbol_table *table, const Elf64_Sym *symbol)
{
    return elf_string_at(table->names, symbol->st_name);
}

static bool is_usable(const struct symbol_table *table, const Elf64_Sym *symbol)
{
    int type = ELF64_ST_TYPE(symbol->st_info);

    return (type == STT_FUNC || type == STT_OBJECT) && symbol->st_shndx != SHN_UNDEF &&
           symbol->st_shndx != SHN_ABS && *name_of(table, symbol);
}

static uint32_t *bucket_of(const struct symbol_table *table, const char *name)
{
    uint64_t hash = hash_bytes(0, name, strnlen(name, MAX_HASHED_BYTES));

    return &table->buckets[hash % table->bucket_count];
}

static void index_table(struct symbol_table *table, const Elf_Data *symbols, Elf_Data *names)
{
    if (!symbols || !names)
        return;
    table->symbols = symbols->d_buf;
    table->count = symbols->d_size / sizeof(Elf64_Sym);
    table->names = elf_strings(names);
    table->bucket_count = table->count / 2 + 1;
    table->buckets = mem_alloc(table->bucket_count + table->count, sizeof(*table->buckets));
    table->next = table->buckets + table->bucket_count;
    for (size_t i = 1; i < table->count; i++) {
        if (!is_usable(table, &table->symbols[i]))
            continue;

        uint32_t *bucket = bucket_of(table, name_of(table, &table->symbols[i]));

        table->next[i] = *bucket;
        *bucket = i;
    }
}

static Elf_Data *load_at_vaddr(const struct elf_file *file, const struct elf_view *view,
                               uint64_t vaddr, uint64_t size, Elf_Type type)
{
    uint64_t offset;

    return vaddr && elf_file_offset_of(file, vaddr, &offset)
               ? elf_view_range(view, offset, size, type)
               : NULL;
}

static void load_dynamic_table(struct elf_file *file, const struct elf_view *view)
{
    const struct dynamic_info *info = &file->dynamic_info;
    size_t count = elf_count_dynamic_symbols(file);
    Elf_Data *versions =
        load_at_vaddr(file, view, info->versions, count * sizeof(Elf64_Half), ELF_T_HALF);

    file->dynamic.versions = versions ? versions->d_buf : NULL;
    index_table(&file->dynamic,
                load_at_vaddr(file, view, info->symbols, count * sizeof(Elf64_Sym), ELF_T_SYM),
                load_at_vaddr(file, view, info->names, info->names_size, ELF_T_BYTE));
}

/* In .symtab, a versioned name reads "memcpy@@GLIBC_2.14". */
static void cut_versions(char *names, size_t size)
{
    for (char *at = names; (at = memchr(at, '@', names + size - at));)
        *at = '\0';
}

void elf_load_symbols(struct elf_file *file, const struct elf_view *view)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_next_section_of_type(file, &(size_t){0}, SHT_SYMTAB, &header);
    Elf_Data *names =
        section ? elf_view_section(view, elf_getscn(file->elf, header.sh_link)) : NULL;

    load_dynamic_table(file, view);
    if (names) {
        cut_versions(names->d_buf, names->d_size);
        index_table(&file->full, elf_view_section(view, section), names);
    }
}

static struct elf_symbol describe(const struct elf_file *file, const struct symbol_table *table,
                                  size_t index)
{
    const Elf64_Sym *symbol = &table->symbols[index];

    return (struct elf_symbol){
        .name = name_of(table, symbol),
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
    vec_for_each (added, &file->added) {
        if (strcmp(added->name, name) == 0) {
            *symbol = *added;
            return true;
        }
    }
    return find_in(file, &file->dynamic, name, symbol) || find_in(file, &file->full, name, symbol);
}

void elf_file_add_symbol(struct elf_file *file, const struct elf_symbol *symbol)
{
    vec_push(&file->added, *symbol);
}

bool elf_file_find_thread_variable(const struct elf_file *file, int64_t offset,
                                   struct elf_symbol *symbol, uint64_t *within)
{
    const Elf64_Phdr *segment = elf_find_segment(file, PT_TLS);
    const struct symbol_table *table = file->full.count ? &file->full : &file->dynamic;
    uint64_t place = segment ? (uint64_t)offset - elf_thread_block_offset(segment) : 0;

    for (size_t i = 1; segment && place < segment->p_memsz && i < table->count; i++) {
        const Elf64_Sym *entry = &table->symbols[i];

        *within = place - entry->st_value;
        if (ELF64_ST_TYPE(entry->st_info) == STT_TLS && *within < entry->st_size) {
            *symbol = describe(file, table, i);
            return true;
        }
    }
    return false;
}

uint64_t elf_file_find_label(struct elf_file *file, const char *name)
{
    const struct symbol_table *table = &file->dynamic;

    for (size_t i = 1; i < table->count; i++) {
        const Elf64_Sym *symbol = &table->symbols[i];

        if (ELF64_ST_TYPE(symbol->st_info) == STT_NOTYPE && symbol->st_shndx != SHN_UNDEF &&
            strcmp(name_of(table, symbol), name) == 0)
            return elf_file_is_code(file, symbol->st_value) ? symbol->st_value : 0;
    }
    return 0;
}

void elf_file_for_each_symbol(struct elf_file *file, elf_symbol_visitor visit, void *context)
{
    const struct symbol_table *tables[] = {&file->dynamic, &file->full};

    vec_for_each (added, &file->added) {
        if (!visit(added, context))
            return;
    }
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
            *name_of(table, symbol) != '_')
            return name_of(table, symbol);
    }
    return NULL;
}

const char *elf_file_slot_symbol(struct elf_file *file, uint64_t vaddr)
{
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
    return slot && slot->symbol < table->count ? name_of(table, &table->symbols[slot->symbol])
                                               : NULL;
}
