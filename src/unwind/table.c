/* Builds a file's table from its sources of rules, the most trusted first. */
#include "internal.h"

#include <elf.h>

static bool same_rule(const struct unwind_row *a, const struct unwind_row *b)
{
    return a->kind == b->kind && a->cfa_offset == b->cfa_offset && a->fp_offset == b->fp_offset &&
           a->category == b->category;
}

void unwind_table_append(struct unwind_table *table, uint64_t vaddr, struct unwind_row rule)
{
    const struct unwind_row none = {.kind = UNWIND_NONE};

    if (vaddr > UINT32_MAX || (table->rows.count && vaddr < vec_last(&table->rows)->vaddr))
        return;
    if (table->rows.count && vaddr == vec_last(&table->rows)->vaddr)
        table->rows.count--;
    if (table->rows.count >= UNWIND_MAX_ROWS)
        rule = none;
    if (same_rule(table->rows.count ? vec_last(&table->rows) : &none, &rule))
        return;
    rule.vaddr = vaddr;
    vec_push(&table->rows, rule);
}

static uint64_t vaddr_of_row(const struct unwind_table *table, size_t index)
{
    return index < table->rows.count ? table->rows.items[index].vaddr : UINT64_MAX;
}

void unwind_table_fill(struct unwind_table *table, struct unwind_table *fallback)
{
    struct unwind_table merged = {0};
    struct unwind_row first = {0}, second = {0};

    if (!table->rows.count) {
        vec_free(&table->rows);
        *table = *fallback;
        *fallback = merged;
    }
    if (!fallback->rows.count) {
        vec_free(&fallback->rows);
        return;
    }
    for (size_t i = 0, j = 0; i < table->rows.count || j < fallback->rows.count;) {
        uint64_t vaddr = MIN(vaddr_of_row(table, i), vaddr_of_row(fallback, j));

        if (vaddr_of_row(table, i) == vaddr)
            first = table->rows.items[i++];
        if (vaddr_of_row(fallback, j) == vaddr)
            second = fallback->rows.items[j++];
        unwind_table_append(&merged, vaddr, first.kind == UNWIND_NONE ? second : first);
    }
    vec_free(&table->rows);
    vec_free(&fallback->rows);
    *table = merged;
}

struct unwind_row unwind_table_find(const struct unwind_table *table, uint64_t vaddr)
{
    size_t low = 0, high = table->rows.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (table->rows.items[middle].vaddr <= vaddr)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? table->rows.items[low - 1] : (struct unwind_row){.kind = UNWIND_NONE};
}

/* .eh_frame_hdr gives the start, and a terminator marks the end. */
static bool find_as_loaded(const struct elf_file *file, struct elf_range *range)
{
    uint8_t bytes[12];
    struct cfi_section header = {.data = bytes};

    if (!elf_file_segment_range(file, PT_GNU_EH_FRAME, range))
        return false;
    header.vaddr = range->vaddr;
    header.size = elf_file_read(file, range->vaddr, bytes, sizeof(bytes));

    struct cursor cursor = {bytes, bytes + header.size, false};
    uint8_t version = cursor_byte(&cursor), encoding = cursor_byte(&cursor);

    cursor_take(&cursor, 2);
    *range = (struct elf_range){cfi_read_pointer(&cursor, encoding, &header), UINT64_MAX};
    return version == 1 && !cursor.failed;
}

static bool is_terminated(const struct elf_file *file, struct elf_range range)
{
    uint32_t last = 1;

    if (range.size >= sizeof(last))
        elf_file_read(file, range.vaddr + range.size - sizeof(last), &last, sizeof(last));
    return last == 0;
}

/* A program runs with damaged section headers, so they count only where they agree. */
static bool find_eh_frame(const struct elf_file *file, struct elf_range *range)
{
    struct elf_range loaded;
    bool has_section = elf_file_section_range(file, ".eh_frame", range);

    if (!find_as_loaded(file, &loaded))
        return has_section;
    if (!has_section || range->vaddr != loaded.vaddr || !is_terminated(file, *range))
        *range = loaded;
    return true;
}

static void read_eh_frame(const struct elf_file *file, uint64_t end, struct unwind_table *table)
{
    struct elf_range range;

    if (!find_eh_frame(file, &range))
        return;

    uint64_t size = MIN(range.size, elf_file_bytes_at(file, range.vaddr));

    if (size > ELF_MAX_SECTION_BYTES)
        return;

    AUTO_FREE uint8_t *data = mem_alloc(1, size + 1);
    struct cfi_section section = {data, elf_file_read(file, range.vaddr, data, size), range.vaddr,
                                  true};

    cfi_read_section(&section, end, table);
}

static void read_debug_frame(const struct elf_file *file, uint64_t end, struct unwind_table *table)
{
    size_t size;
    AUTO_FREE uint8_t *data = elf_file_load_section(file, ".debug_frame", &size);

    if (data)
        cfi_read_section(&(struct cfi_section){.data = data, .size = size}, end, table);
}

static bool debug_frame_misleads(const struct elf_file *file)
{
    traits_for_each (traits) {
        const char *section = (*traits)->unwind.no_debug_frame_with;

        if (section && elf_file_has_section(file, section))
            return true;
    }
    return false;
}

void unwind_table_build(struct elf_file *file, struct unwind_table *table)
{
    struct unwind_table loaded = {0}, debug = {0};
    uint64_t start, end;

    elf_file_extent(file, &start, &end);
    end = MIN(end, UINT32_MAX);
    read_eh_frame(file, end, &loaded);
    unwind_table_fill(table, &loaded);
    if (!debug_frame_misleads(file))
        read_debug_frame(file, end, &debug);
    unwind_table_fill(table, &debug);
    unwind_add_runtime_rules(file, table);
}
