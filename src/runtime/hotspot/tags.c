#include "tags.h"

#include "nmtbpf/base/text.h"

#include <elf.h>

#define MAX_TAG_NAME 64
#define MAX_TABLE_WORDS (2 * RUNTIME_MAX_TAGS)

enum nmt_level {
    NMT_SUMMARY = 2,
    NMT_DETAIL = 3,
};

/* A mangled name is `before`, the tag's type, and `after`. Each may call libc itself. */
static const struct {
    const char *before, *after;
    uint8_t arguments[COOKIE_OPERANDS];
    bool optional; /* some versions lack it */
} wrappers[] = {
    {"_ZN2os6mallocEm", "", {[ALLOC_SIZE] = 1, [ALLOC_TAG_NUMBER] = 2}, false},
    {"_ZN2os6mallocEm", "RK15NativeCallStack", {[ALLOC_SIZE] = 1, [ALLOC_TAG_NUMBER] = 2}, false},
    {"_ZN2os7reallocEPvm",
     "RK15NativeCallStack",
     {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2, [ALLOC_TAG_NUMBER] = 3},
     false},
    {"_ZN2os7reallocEPvm", "", {[ALLOC_OLD] = 1, [ALLOC_SIZE] = 2, [ALLOC_TAG_NUMBER] = 3}, false},
    {"_ZN2os6strdupEPKc", "", {[ALLOC_OLD] = 1, [ALLOC_TAG_NUMBER] = 2}, false},
    {"_ZN2os16strdup_check_oomEPKc", "", {[ALLOC_OLD] = 1, [ALLOC_TAG_NUMBER] = 2}, true},
};

_Static_assert(ARRAY_SIZE(wrappers) <= RUNTIME_MAX_PROBES, "room for each");

static bool find_wrapper(struct elf_file *file, size_t index, struct elf_symbol *symbol)
{
    static const char *const types[] = {"6MemTag", "8MEMFLAGS", "10MemoryType"};

    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        AUTO_FREE char *name =
            mem_printf("%s%s%s", wrappers[index].before, types[i], wrappers[index].after);

        if (elf_file_find_symbol(file, name, symbol) && symbol->function)
            return true;
    }
    return false;
}

size_t runtime_find_tag_probes(struct elf_file *file,
                               struct probe_request probes[RUNTIME_MAX_PROBES])
{
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_SIZE(wrappers); i++) {
        struct elf_symbol symbol;

        if (find_wrapper(file, i, &symbol)) {
            probes[count] = (struct probe_request){.family = ALLOC_FAMILY,
                                                   .name = symbol.name,
                                                   .vaddr = symbol.vaddr,
                                                   .size = symbol.size,
                                                   .op = ALLOC_TAG};
            memcpy(probes[count++].arguments, wrappers[i].arguments, sizeof(probes->arguments));
        } else if (!wrappers[i].optional) {
            /* With only some, the categories would look complete and be too small. */
            return 0;
        }
    }
    return count;
}

/* An array of pointers as the loader will fill it in, less the bias. */
static bool read_pointers(const struct elf_file *file, const struct elf_symbol *array,
                          uint64_t words[MAX_TABLE_WORDS])
{
    size_t size = 0;

    if (array->size > MAX_TABLE_WORDS * sizeof(*words) ||
        elf_file_read(file, array->vaddr, words, array->size) != array->size)
        return false;

    /* Packed relocations leave the value in place. With the others, a linker need not. */
    AUTO_FREE Elf64_Rela *relocations = elf_file_load_section(file, ".rela.dyn", &size);

    for (size_t i = 0; relocations && i < size / sizeof(*relocations); i++) {
        uint64_t offset = relocations[i].r_offset - array->vaddr;

        if (offset < array->size && !ELF64_R_SYM(relocations[i].r_info))
            words[offset / sizeof(*words)] = relocations[i].r_addend;
    }
    return true;
}

static const char *read_name(const struct elf_file *file, uint64_t vaddr,
                             struct string_pool *strings)
{
    char text[MAX_TAG_NAME] = "";
    size_t got = vaddr ? elf_file_read(file, vaddr, text, sizeof(text)) : 0;

    if (!memchr(text, '\0', got) || !text[0])
        return NULL;
    return pool_intern(strings, text_clean(text));
}

static size_t read_names(struct elf_file *file, struct string_pool *strings, const char **names)
{
    uint64_t words[MAX_TABLE_WORDS] = {0};
    struct elf_symbol table;
    /* The newer table has pairs: the name in the source, and the one to show. */
    size_t stride = elf_file_find_symbol(file, "_ZN7NMTUtil8_stringsE", &table)              ? 2
                    : elf_file_find_symbol(file, "_ZN7NMTUtil18_memory_type_namesE", &table) ? 1
                                                                                             : 0;
    size_t count = stride ? table.size / sizeof(*words) / stride : 0;

    if (!count || count > RUNTIME_MAX_TAGS || !read_pointers(file, &table, words))
        return 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = read_name(file, words[(i + 1) * stride - 1], strings);
        if (!names[i])
            return 0;
    }
    return count;
}

void hotspot_read_tags(const struct runtime_module *module, struct string_pool *strings,
                       struct hotspot_tags *tags)
{
    struct probe_request probes[RUNTIME_MAX_PROBES];
    struct elf_symbol counters;

    if (runtime_find_tag_probes(module->file, probes))
        tags->count = read_names(module->file, strings, tags->names);
    if (elf_file_find_symbol(module->file, "_ZN19MallocMemorySummary9_snapshotE", &counters))
        tags->nmt = (struct nmt_symbols){
            .level = adapter_symbol(module, "_ZN10MemTracker15_tracking_levelE"),
            .counters = module->bias + counters.vaddr,
            .counters_size = counters.size,
        };
}

/* A tag has two counters, for blocks and for arenas, and one more counter follows the last tag.
 * Each begins with a count and a size, which most builds follow with their peaks. */
static uint64_t bytes_per_tag(const struct hotspot_tags *tags)
{
    uint64_t counter = tags->nmt.counters_size / (2 * tags->count + 1);

    return (counter == 16 || counter == 32) && tags->nmt.counters_size % counter == 0 ? 2 * counter
                                                                                      : 0;
}

void hotspot_add_counts(struct remote *remote, const struct hotspot_tags *tags,
                        struct owner_answer *answer)
{
    uint32_t level = remote_u32(remote, tags->nmt.level);
    uint64_t stride = bytes_per_tag(tags);
    size_t first = answer->blocks.count;

    if (!stride || (level != NMT_SUMMARY && level != NMT_DETAIL))
        return;
    for (size_t i = 0; i < tags->count; i++) {
        uint64_t count = remote_u64(remote, tags->nmt.counters + i * stride);
        uint64_t bytes = remote_u64(remote, tags->nmt.counters + i * stride + sizeof(count));

        /* More than an address space holds: these are no counters. */
        if ((count | bytes) >> 48) {
            answer->blocks.count = first;
            return;
        }
        if (bytes)
            vec_push(&answer->blocks,
                     (struct owned_blocks){tags->names[i], (int64_t)bytes, (int64_t)count});
    }
}
