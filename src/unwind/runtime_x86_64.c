/* Rules for start-up code and trampolines, which often lack CFI, and for musl, which is built
 * without any. They are found by their instructions, as the file may be stripped. */
#include "internal.h"

#define MAX_ENTRY_BYTES 64
#define MAX_SCANNED_BYTES (1 << 28)
#define MAX_INFERRED_BYTES (1 << 20)
#define SCAN_CHUNK_BYTES 65536
#define SCAN_OVERLAP_BYTES 32
#define ENDBR_BYTES 4

struct landmark {
    const char *code;
    size_t size;
    size_t lead; /* the rule begins this far before the code */
    enum unwind_kind kind;
};

#define CODE(bytes) bytes, sizeof(bytes) - 1

static const struct landmark landmarks[] = {
    /* The return from a signal handler: mov $15, %rax; syscall */
    {CODE("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"), 1, UNWIND_SIGNAL},
    /* A new thread in musl's __clone: xor %ebp, %ebp; pop %rdi; call *%r9 */
    {CODE("\x31\xed\x5f\x41\xff\xd1"), 0, UNWIND_END},
    /* Where a fibre of glibc's makecontext returns to: mov %rbx, %rsp; mov (%rsp), %rdi; test */
    {CODE("\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"), 1, UNWIND_END},
    {CODE("\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"), 1, UNWIND_END},
};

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
    bool found[ARRAY_SIZE(landmarks)] = {false};

    for (uint64_t done = 0; done < text.size; done += SCAN_CHUNK_BYTES - SCAN_OVERLAP_BYTES) {
        size_t size =
            elf_file_read(file, text.vaddr + done, chunk, MIN(SCAN_CHUNK_BYTES, text.size - done));

        for (size_t i = 0; i < ARRAY_SIZE(landmarks); i++) {
            const struct landmark *landmark = &landmarks[i];
            const char *at = found[i] ? NULL : memmem(chunk, size, landmark->code, landmark->size);

            if (!at)
                continue;

            uint64_t vaddr = text.vaddr + done + (at - chunk);

            override(table, vaddr - landmark->lead, vaddr + landmark->size, landmark->kind);
            found[i] = true;
        }
    }
}

/* Programs, and the loader, start with: xor %rbp, %rbp; mov %rsp, %rdi; lea _DYNAMIC(%rip), %rsi */
static bool is_built_with_musl(const struct elf_file *file)
{
    static const char start[] = "\x48\x31\xed\x48\x89\xe7\x48\x8d\x35";
    char code[sizeof(start) - 1 + ENDBR_BYTES];

    return elf_file_read(file, elf_file_entry(file), code, sizeof(code)) == sizeof(code) &&
           memmem(code, sizeof(code), start, sizeof(start) - 1);
}

static void infer_gaps(struct elf_file *file, struct unwind_table *table)
{
    VEC(struct elf_range) gaps = {0};
    struct unwind_table inferred = {0};
    struct elf_range text = find_text(file);
    uint64_t budget = MAX_INFERRED_BYTES;

    for (size_t i = 0; i <= table->rows.count; i++) {
        const struct unwind_row *rows = table->rows.items;
        uint64_t start = MAX(i ? rows[i - 1].vaddr : 0, text.vaddr);
        uint64_t end =
            MIN(i < table->rows.count ? rows[i].vaddr : UINT32_MAX, text.vaddr + text.size);

        if ((i == 0 || rows[i - 1].kind == UNWIND_NONE) && start < end && end - start <= budget) {
            vec_push(&gaps, (struct elf_range){start, end - start});
            budget -= end - start;
        }
    }
    unwind_infer(file, gaps.items, gaps.count, &inferred);
    unwind_table_fill(table, &inferred);
    vec_free(&gaps);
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

void unwind_add_runtime_rules(struct elf_file *file, struct unwind_table *table)
{
    struct unwind_table entry = entry_rules(file, table);
    struct elf_symbol symbol;

    if (is_built_with_musl(file))
        infer_gaps(file, table);
    unwind_table_fill(table, &entry);
    if (holds_c_library(file))
        add_landmarks(file, table);
    /* Every goroutine appears to have been called from here. */
    if (elf_file_find_symbol(file, "runtime.goexit.abi0", &symbol) ||
        elf_file_find_symbol(file, "runtime.goexit", &symbol))
        override(table, symbol.vaddr, symbol.vaddr + symbol.size, UNWIND_END);
}
