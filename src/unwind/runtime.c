/* Rules for start-up code and trampolines, which often lack CFI. They are found by their
 * instructions, as the file may be stripped. */
#include "internal.h"

#define MAX_ENTRY_BYTES 64
#define MAX_SCANNED_BYTES (1 << 28)
#define SCAN_CHUNK_BYTES 65536
#define SCAN_OVERLAP_BYTES 32

static struct unwind_table table_of_range(uint64_t start, uint64_t end, enum unwind_kind kind)
{
    struct unwind_table table = {0};

    if (end <= UINT32_MAX && start < end) {
        unwind_table_append(&table, start, (struct unwind_row){.kind = kind});
        unwind_table_append(&table, end, (struct unwind_row){.kind = UNWIND_NONE});
    }
    return table;
}

static void override(struct unwind_table *table, uint64_t start, uint64_t end,
                     enum unwind_kind kind)
{
    struct unwind_table patch = table_of_range(start, end, kind);

    if (patch.rows.count) {
        unwind_table_fill(&patch, table);
        *table = patch;
    }
}

/* The code around the entry point. */
static struct elf_range find_text(const struct elf_file *file)
{
    struct elf_range text = {0};

    if (!elf_file_section_range(file, ".text", &text) &&
        elf_file_is_code(file, elf_file_entry(file)))
        text = (struct elf_range){elf_file_entry(file), MAX_SCANNED_BYTES};
    text.size = MIN(MIN(text.size, MAX_SCANNED_BYTES), elf_file_bytes_at(file, text.vaddr));
    return text;
}

static void add_landmarks(const struct elf_file *file, struct unwind_table *table)
{
    AUTO_FREE char *chunk = mem_alloc(1, SCAN_CHUNK_BYTES);
    struct elf_range text = find_text(file);
    bool found[MAX_LANDMARKS] = {false};

    for (uint64_t done = 0; done < text.size; done += SCAN_CHUNK_BYTES - SCAN_OVERLAP_BYTES) {
        size_t size =
            elf_file_read(file, text.vaddr + done, chunk, MIN(SCAN_CHUNK_BYTES, text.size - done));

        for (size_t i = 0; i < MAX_LANDMARKS && unwind_landmarks[i].code; i++) {
            const struct landmark *landmark = &unwind_landmarks[i];
            const char *at = found[i] ? NULL : memmem(chunk, size, landmark->code, landmark->size);

            if (!at)
                continue;

            uint64_t vaddr = text.vaddr + done + (at - chunk);

            override(table, vaddr - landmark->lead, vaddr + landmark->size, landmark->kind);
            found[i] = true;
        }
    }
}

/* Nothing calls the entry point. */
static struct unwind_table entry_rules(const struct elf_file *file,
                                       const struct unwind_table *table)
{
    uint64_t entry = elf_file_entry(file), end = entry;

    while (entry && end - entry < MAX_ENTRY_BYTES && elf_file_is_code(file, end) &&
           unwind_table_find(table, end).kind == UNWIND_NONE)
        end++;
    return table_of_range(entry, end, UNWIND_END);
}

static bool holds_c_library(struct elf_file *file)
{
    struct elf_symbol symbol;

    return elf_file_is_static(file) || elf_file_find_symbol(file, "__libc_start_main", &symbol);
}

static void end_stacks_at(struct elf_file *file, const char *const *names,
                          struct unwind_table *table)
{
    struct elf_symbol symbol;

    while (names && *names && !elf_file_find_symbol(file, *names, &symbol))
        names++;
    if (names && *names)
        override(table, symbol.vaddr, symbol.vaddr + symbol.size, UNWIND_END);
}

void unwind_add_runtime_rules(struct elf_file *file, struct unwind_table *table)
{
    struct unwind_table entry = entry_rules(file, table);

    unwind_infer_gaps(file, find_text(file), table);
    unwind_table_fill(table, &entry);
    if (holds_c_library(file))
        add_landmarks(file, table);
    traits_for_each (traits)
        end_stacks_at(file, (*traits)->unwind.outermost, table);
}
