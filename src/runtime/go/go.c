/* Go's heap is made of arenas. One of the runtime's variables points to an index with a word for
 * each arena of the address space. That leads to the arena's record, and the record to the spans
 * in the arena, which give their address: so the chain can be checked without symbols.
 *
 * The records, and the lists of chunks that hold the spans and their mark bits, are outside the
 * heap. They count under the program, as they do when it is seen to map them. */
#include "nmtbpf/base/table.h"
#include "nmtbpf/runtime/runtime.h"

#define GO_SECTION ".go.buildinfo"
#define CATEGORY_GO_HEAP "Go Heap"
#define ARENA_BYTES (64ULL << 20)
#define INDEX_ENTRIES (1ULL << 22)
#define INDEX_BYTES (INDEX_ENTRIES * sizeof(uint64_t))
#define MAX_ARENAS 65536
#define SPAN_TABLE_BYTES (64 << 10)
#define SPANS_TO_TRY 64
#define PAGE_BITMAPS_BYTES (3 << 10) /* after the table of spans */
#define MAX_CHUNKS (1 << 20)

/* Of the table of spans in an arena's record: from 1.22, in 1.20 and 1.21, and before. */
static const uint64_t span_table_offsets[] = {0, (1 << 20) + (16 << 10), 2 << 20};

enum span_word {
    SPAN_ADDRESS = 3,
    SPAN_PAGES,
    SPAN_WORDS = 12,
};

#define GO_PAGE_BYTES 8192

struct chunk_list {
    uint64_t chunk_bytes;
    size_t link_word;
};

static const struct chunk_list chunk_lists[] = {
    {256 << 10, 0}, /* persistentalloc's */
    {64 << 10, 1},  /* of mark bits */
};

struct go_search {
    struct inquiry *inquiry;
    struct table known_pages; /* that hold a span, or something that a span points to */
};

static void note_page(struct go_search *search, uint64_t address)
{
    table_put(&search->known_pages, align_down(address, OWNER_PAGE_BYTES), search);
}

/* x86-64 numbers the arenas from the bottom of the kernel's half of the address space. */
static uint64_t arena_address(const struct inquiry *inquiry, uint64_t number)
{
    uint64_t address = number * ARENA_BYTES;

    return vma_list_find(inquiry->vmas, address) ? address
                                                 : address - INDEX_ENTRIES / 2 * ARENA_BYTES;
}

/* Whether some entry of the table is of a span that holds that entry's page. */
static bool is_span_table(struct go_search *search, uint64_t table, uint64_t arena)
{
    struct inquiry *inquiry = search->inquiry;
    struct slots spans = inquiry_slots(inquiry, table, table + SPAN_TABLE_BYTES, SIZE_MAX);
    bool found = false;

    for (size_t i = 0; i < spans.slots.count; i += MAX(spans.slots.count / SPANS_TO_TRY, 1)) {
        struct slot span = spans.slots.items[i];
        uint64_t words[SPAN_WORDS], page = arena + (span.address - table) / 8 * GO_PAGE_BYTES;

        if (!inquiry_read(inquiry, span.value, words, SPAN_WORDS) ||
            words[SPAN_ADDRESS] % GO_PAGE_BYTES || words[SPAN_PAGES] >> 32 ||
            page - words[SPAN_ADDRESS] >= words[SPAN_PAGES] * GO_PAGE_BYTES ||
            !inquiry_is_anonymous(inquiry, words[SPAN_ADDRESS], words[SPAN_PAGES] * GO_PAGE_BYTES))
            continue;
        found = true;
        note_page(search, span.value);
        for (size_t word = SPAN_PAGES + 1; word < SPAN_WORDS; word++)
            note_page(search, words[word]);
    }
    vec_free(&spans.slots);
    return found;
}

static void add_own(struct inquiry *inquiry, uint64_t start, uint64_t size)
{
    inquiry_add(
        inquiry,
        (struct claim){.start = start, .end = start + size, .category = inquiry->module->name});
}

static bool add_arena(struct go_search *search, uint64_t number, uint64_t record)
{
    uint64_t arena = arena_address(search->inquiry, number);

    if (!vma_list_find(search->inquiry->vmas, arena) || record - arena < ARENA_BYTES)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(span_table_offsets); i++) {
        uint64_t size = span_table_offsets[i] + SPAN_TABLE_BYTES + PAGE_BITMAPS_BYTES;

        if (record % OWNER_PAGE_BYTES || !inquiry_is_anonymous(search->inquiry, record, size) ||
            !is_span_table(search, record + span_table_offsets[i], arena))
            continue;
        inquiry_add(search->inquiry, (struct claim){arena, arena + ARENA_BYTES, CATEGORY_GO_HEAP,
                                                    CLAIM_ANONYMOUS, CLAIM_STANDING});
        add_own(search->inquiry, record, size);
        return true;
    }
    return false;
}

/* Most candidates are pointers into the heap, which their first word rules out. */
static bool may_be_index(struct inquiry *inquiry, uint64_t index)
{
    if (index % OWNER_PAGE_BYTES || !inquiry_is_anonymous(inquiry, index, INDEX_BYTES))
        return false;

    struct slots first = inquiry_slots(inquiry, index, index + INDEX_BYTES, 1);
    bool fits = false;

    vec_for_each (entry, &first.slots)
        fits = vma_list_find(inquiry->vmas,
                             arena_address(inquiry, (entry->address - index) / sizeof(uint64_t)));
    vec_free(&first.slots);
    return fits;
}

static bool add_index(struct go_search *search, uint64_t index)
{
    if (!may_be_index(search->inquiry, index))
        return false;

    struct slots entries = inquiry_slots(search->inquiry, index, index + INDEX_BYTES, MAX_ARENAS);
    bool found = false;

    vec_for_each (entry, &entries.slots)
        found |= add_arena(search, (entry->address - index) / sizeof(uint64_t), entry->value);
    vec_free(&entries.slots);
    if (found)
        add_own(search->inquiry, index, INDEX_BYTES);
    return found;
}

/* A list is believed if it ends properly and has a chunk that a span is known to use. */
static void add_list(struct go_search *search, const struct chunk_list *list, uint64_t at)
{
    struct table chunks = {0};
    uint64_t header[2];
    bool known = false;

    while (at && at % OWNER_PAGE_BYTES == 0 && chunks.count < MAX_CHUNKS &&
           !table_get(&chunks, at) &&
           inquiry_is_anonymous(search->inquiry, at, list->chunk_bytes) &&
           inquiry_read(search->inquiry, at, header, ARRAY_SIZE(header)) &&
           (!list->link_word || header[0] - 1 < 2 * list->chunk_bytes)) {
        table_put(&chunks, at, search);
        for (uint64_t page = at; page < at + list->chunk_bytes && !known; page += OWNER_PAGE_BYTES)
            known = table_get(&search->known_pages, page);
        at = header[list->link_word];
    }
    table_for_each (chunk, &chunks) {
        if (known && !at)
            add_own(search->inquiry, chunk->key, list->chunk_bytes);
    }
    table_release(&chunks);
}

static void find_go(struct inquiry *inquiry)
{
    struct go_search search = {.inquiry = inquiry};
    struct slots roots = inquiry_roots(inquiry);
    bool found = false;

    for (size_t i = 0; i < roots.slots.count && !found; i++)
        found = add_index(&search, roots.slots.items[i].value);
    vec_for_each (root, &roots.slots) {
        for (size_t i = 0; found && i < ARRAY_SIZE(chunk_lists); i++)
            add_list(&search, &chunk_lists[i], root->value);
    }
    table_release(&search.known_pages);
    vec_free(&roots.slots);
}

static bool holds_go(const struct loaded_code *module)
{
    return elf_file_has_section(module->file, GO_SECTION);
}

static const struct memory_owner owner = {.lives_in = holds_go, .claim = find_go};

const struct runtime_ops go_ops = {
    .name = "go",
    .owner = &owner,
    /* Its CFI omits the frame pointer, which alone leads from C code back to the goroutine. */
    .traits.own_heap = {CATEGORY_GO_HEAP,
                        "Compare two heap profiles with `go tool pprof -diff_base`; "
                        "net/http/pprof serves them."},
    .traits.unwind.no_debug_frame_with = GO_SECTION,
    /* Every goroutine appears to have been called from here. */
    .traits.unwind.outermost = NAMES("runtime.goexit.abi0", "runtime.goexit"),
    .traits.names[WRAPPER_FUNCTION] = NAMES("x_cgo_mmap"),
    .traits.names[PLATFORM_FUNCTION] = NAMES("runtime.*"),
    /* What cgo generates lies in the application's own packages. */
    .traits.names[PLATFORM_MARK] = NAMES("._C2func_", "._Cfunc_", "/pkg/mod/", "_cgo_"),
    .makes_own_calls = true,
};
